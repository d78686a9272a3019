"""Points a command's package managers at the relays of the user's private registries."""

import functools
import re
import urllib.parse
import zlib
from collections.abc import Mapping

from sandgate.base import safefs, secrets
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config.host import HostSettings, Registry
from sandgate.guest.line import RELAY_ADDRESS
from sandgate.network.sources import User
from sandgate.policy import Policy

_FIRST_PORT, _PORTS = 62_000, 3000
_UV = re.compile(r"(?<![\w.-])uv(?:[ \t]+|(?=x\s))([\w-]+)")
_NPM_REGISTRY = re.compile(r"""^\s*registry\s*=\s*["']?(https?://[^\s"']+)""", re.M)


def usual_port(registry: Registry) -> int:
    """The same in every sandbox, since package caches go by address."""
    return _FIRST_PORT + zlib.crc32(registry.url.encode()) % _PORTS


def point(env: dict[str, str], policy: Policy, ports: Mapping[str, int], command: str) -> None:
    host = policy.config.host
    # uv's other commands would write the relay's address into the project's files.
    uses = _UV.findall(command) if ports else []
    for_uv = bool(uses) and set(uses) <= {"x", "pip", "tool", "venv"}
    for registry in host.registries.values():
        env.pop(registry.token_env, None)
    extra_indexes = []
    for name, port in ports.items():
        registry = host.registries[name]
        upstream = urllib.parse.urlsplit(registry.url)
        url = f"http://{RELAY_ADDRESS}:{port}{upstream.path.rstrip('/')}/"
        env[f"SANDGATE_REGISTRY_{name.upper().replace('-', '_')}"] = url
        if registry.kind == "pip":
            env |= dict.fromkeys(["PIP_INDEX_URL", *["UV_DEFAULT_INDEX"] * for_uv], url)
        elif registry.kind == "pip-extra":
            extra_indexes.append(url)
        for scope in registry.scopes:
            _set(env, f"npm_config_{scope}:registry", url)
        if name == npm_default(host):
            # npm sends this host's downloads to its default registry, so lock files keep the real addresses.
            _set(env, "npm_config_registry", url)
            _set(env, "npm_config_replace_registry_host", upstream.hostname or "")
    if extra_indexes:
        env |= dict.fromkeys(["PIP_EXTRA_INDEX_URL", *["UV_INDEX"] * for_uv], " ".join(extra_indexes))
    if ports:
        for name in ("no_proxy", "NO_PROXY", "npm_config_noproxy"):
            env[name] = ",".join(filter(None, (env.get(name), RELAY_ADDRESS)))


def npm_default(host: HostSettings) -> str | None:
    """The registry whose relay is npm's default: one for every package, else the first for some scopes."""
    names = [name for name, one in host.registries.items() if one.kind == "npm" and name not in host.disable]
    return min(names, key=lambda name: bool(host.registries[name].scopes), default=None)


def npm_public(policy: Policy) -> str:
    """Where npm would go without the relay. The sandbox follows this itself, under its own rules."""
    found = [value for name, value in policy.env.items() if name.lower() == "npm_config_registry"]
    for folder in (policy.workspace.root, policy.folders.home):
        try:
            found += _NPM_REGISTRY.findall(safefs.read(folder / ".npmrc").decode(errors="replace"))[-1:]
        except OSError:
            continue
    url = found[0] if found else _npm_default(policy.folders, policy.env.get("PATH", ""))
    return secrets.without_logins(url).rstrip("/")


@functools.lru_cache(maxsize=8)
def _npm_default(folders: Folders, path: str) -> str:
    answer = User(folders, {"HOME": str(folders.home), "PATH": path}).ask("npm", "config", "get", "registry")
    if not answer.startswith(("https://", "http://")):
        raise SandgateError("cannot tell which public registry npm uses. Set `registry` in ~/.npmrc")
    return answer.split()[0]


def _set(env: dict[str, str], name: str, value: str) -> None:
    """npm reads its variables in any case."""
    for other in [other for other in env if other.lower() == name.lower()]:
        del env[other]
    env[name] = value
