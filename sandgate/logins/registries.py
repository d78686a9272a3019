"""Private registries: package managers are pointed at them, and their downloads get the user's token."""

import base64
import os
import re
import time
import urllib.parse
from collections.abc import Callable

from sandgate.base import safefs
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.locks import KeyedLocks
from sandgate.config.host import HostSettings, Registry
from sandgate.logins.service import Caller, Credential, HttpRequest, Origin
from sandgate.network import rules
from sandgate.policy import Policy

# Only these pass. Others can override the method or the path, or bring back a session cookie.
_ASKED = re.compile(r"accept|user-agent|cache-control|range|if-[a-z-]+")
_LEAVES_ITS_FOLDER = re.compile(r"/\.\.|\\|%(?i:2e|2f|5c|25)|^//")
_COMMAND_SECONDS, _TOKEN_SECONDS = 120, 60
_printed: dict[tuple[str, ...], tuple[float, str]] = {}
_printing = KeyedLocks()


class Registries:
    name = "registry"

    def __init__(self, policy: Callable[[], Policy]) -> None:
        self._policy = policy
        self._origins: frozenset[Origin] = frozenset()

    def prepare(self, command: Caller) -> None:
        host = command.policy.config.host
        self._origins = frozenset(Origin.of(one.url) for one in enabled(host).values())
        point(command.env, host)

    def origins(self) -> frozenset[Origin]:
        return self._origins

    def decide(self, request: HttpRequest) -> Credential | None:
        policy, path = self._policy(), urllib.parse.unquote(request.path)
        registries = enabled(policy.config.host)
        here = [name for name, one in registries.items() if Origin.of(one.url) == request.origin]
        name = max(here, key=lambda name: _depth(registries[name], path), default=None)
        if name is None:
            return None
        if not _depth(registries[name], path):
            cause = (
                f"{path} is not within the registry {name}. "
                f"The user can add its folder to host.registries.{name}.paths"
            )
        elif request.method not in ("GET", "HEAD"):
            cause = f"{name} is open to GET and HEAD only. Publish with: sandgate host --cmd COMMAND"
        else:
            return _credential(name, registries[name], policy)
        if rules.may_resolve(policy.config.network, request.origin.host, request.origin.port):
            return None
        raise Refused(cause)


def enabled(host: HostSettings) -> dict[str, Registry]:
    return {name: one for name, one in host.registries.items() if name not in host.disable}


def variable(name: str) -> str:
    return f"SANDGATE_REGISTRY_{name.upper().replace('-', '_')}"


def point(env: dict[str, str], host: HostSettings) -> None:
    for registry in host.registries.values():
        env.pop(registry.token_env, None)
    extra_indexes = []
    for name, registry in enabled(host).items():
        url = env[variable(name)] = registry.url.rstrip("/") + "/"
        if registry.kind == "pip":  # As the user spelt it, which is how uv's lock file has it.
            env |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), registry.url)
        elif registry.kind == "pip-extra":
            extra_indexes.append(registry.url)
        elif registry.kind == "npm":
            for key in [f"{scope}:registry" for scope in registry.scopes] or ["registry"]:
                _set(env, f"npm_config_{key}", url)
        if registry.kind.startswith("pip") and url.startswith("http:"):  # pip would pass it over.
            env["PIP_TRUSTED_HOST"] = f"{env.get('PIP_TRUSTED_HOST', '')} {Origin.of(url).authority}".lstrip()
    if extra_indexes:
        env |= dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), " ".join(extra_indexes))


def _set(env: dict[str, str], name: str, value: str) -> None:
    """npm reads its variables in any case."""
    for other in [other for other in env if other.lower() == name.lower()]:
        del env[other]
    env[name] = value


def _depth(registry: Registry, path: str) -> int:
    """The length of the registry's longest folder that holds `path`, or 0."""
    if _LEAVES_ITS_FOLDER.search(path) or (registry.scopes and not {*registry.scopes} & {*path.split("/")}):
        return 0
    tops = (urllib.parse.urlsplit(registry.url).path, *registry.paths)
    folders = [urllib.parse.unquote(top).rstrip("/") + "/" for top in tops]
    return max((len(folder) for folder in folders if f"{path}/".startswith(folder)), default=0)


def _credential(name: str, registry: Registry, policy: Policy) -> Credential:
    def answered(status: int) -> None:
        if status == 401:
            _printed.pop(registry.token_command, None)
            raise Refused(f"the registry {name} rejected the token. The user can renew it")

    token = _token(name, registry, policy)
    pair = base64.b64encode(f"{registry.username}:{token}".encode()).decode()
    headers = {"Authorization": f"Basic {pair}" if registry.username else f"Bearer {token}"}
    return Credential(f"read the registry {name}", headers, [token], _ASKED.fullmatch, answered)


def _token(name: str, registry: Registry, policy: Policy) -> str:
    """Read for each request, so that a new token takes effect; a command's is kept for a minute."""
    from sandgate.logins import programs

    if registry.token_env:
        token, source = policy.env.get(registry.token_env, ""), f"${registry.token_env}"
    elif registry.token_file:
        source = programs.fixed(registry.token_file, policy)
        try:
            token = safefs.read(os.path.realpath(source)).decode(errors="replace")
        except OSError:
            token = ""
    else:
        source = f"`{registry.token_command[0]}`"
        with _printing[registry.token_command]:
            until, token = _printed.get(registry.token_command, (0, ""))
            if time.monotonic() >= until:
                argv = [programs.fixed(word, policy) for word in registry.token_command]
                answer = programs.run(argv, policy, _COMMAND_SECONDS)
                token = "" if answer.status else answer.stdout.decode(errors="replace")
                _printed[registry.token_command] = time.monotonic() + _TOKEN_SECONDS * bool(token), token
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise SandgateError(f"{source} gives no token for the registry {name}. The user can set it")
    return token
