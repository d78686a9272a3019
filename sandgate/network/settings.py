"""The company proxy and CA bundles, from the caller's environment and the user's pip and npm settings."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.workspace import writable

_SETTING = re.compile(r"""^[ \t]*([\w-]+)[ \t]*[=:][ \t]*["']?(.*?)["']?[ \t\r]*$""", re.M)
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_UNSET = ("", "false", "null")


def proxy(scheme: str, env: Mapping[str, str], folders: Folders) -> tuple[str, str]:
    """The upstream proxy's URL for `http` or `https`, and the hosts that bypass it. Either may be empty."""
    bypass = env.get("no_proxy") or env.get("NO_PROXY", "")
    for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if env.get(name):
            return env[name], bypass
    npm = _npm(env, folders)
    found = [_pip(env, folders).get("proxy", ""), npm.get(f"{scheme}-proxy", ""), npm.get("proxy", "")]
    return next((url for url in found if url not in _UNSET), ""), f"{bypass},{npm.get('noproxy', '')}"


def certificates(env: Mapping[str, str], folders: Folders) -> list[str]:
    """The CA bundles that pip and npm are told to use."""
    paths = [_pip(env, folders).get("cert", ""), _npm(env, folders).get("cafile", "")]
    paths = [f"{folders.home}{path[1:]}" if path.startswith("~/") else path for path in paths]
    return [path for path in paths if os.path.isabs(path)]


def read(path: str, folders: Folders) -> str:
    """A settings file's text; nothing if it is missing or a sandbox could have written it."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and (real := writable.trusted(path, folders)):
            return safefs.read(real).decode("utf-8-sig", "replace")
    return ""


def _pip(env: Mapping[str, str], folders: Folders) -> dict[str, str]:
    home = folders.home
    paths = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", f"{home}/.pip/pip.conf"]
    paths += [f"{home}/Library/Application Support/pip/pip.conf"] if sys.platform == "darwin" else []
    paths += [f"{env.get('XDG_CONFIG_HOME') or home / '.config'}/pip/pip.conf"]
    return _merged([*paths, env.get("PIP_CONFIG_FILE", "")], "pip_", env, folders)


def _npm(env: Mapping[str, str], folders: Folders) -> dict[str, str]:
    user = env.get("npm_config_userconfig") or env.get("NPM_CONFIG_USERCONFIG") or f"{folders.home}/.npmrc"
    found = _merged(
        ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", user], "npm_config_", env, folders
    )
    return {key: _REFERENCE.sub(lambda name: env.get(name[1], ""), value) for key, value in found.items()}


def _merged(paths: list[str], prefix: str, env: Mapping[str, str], folders: Folders) -> dict[str, str]:
    pairs = [pair for path in paths for pair in _SETTING.findall(read(path, folders))]
    pairs += [(name[len(prefix) :], value) for name, value in env.items() if name.lower().startswith(prefix)]
    return {key.lower().replace("_", "-"): value for key, value in pairs}
