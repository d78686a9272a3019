"""The user's logins to npm registries. A project's own `.npmrc` is never read, as a sandbox can write it."""

import contextlib
import os
import re
from collections.abc import Mapping

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.workspace import writable

_TOKEN = re.compile(r"""^[ \t]*(//[^\s=]+?)/?:_authToken[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)
_DESTINATION = re.compile(
    r"^[ \t]*((?:(?:@[\w.~-]+:)?registry|access|tag)[ \t]*=[ \t]*[^\s@]+)[ \t\r]*$", re.MULTILINE
)


def tokens(env: Mapping[str, str], folders: Folders) -> dict[str, str]:
    """By registry, as `//HOST[:PORT][/PATH]`."""
    found = {
        registry: re.sub(r"\$\{(\w+)\??\}", lambda name: env.get(name[1], ""), token)
        for registry, token in _TOKEN.findall(_text(env, folders))
    }
    return {registry: token for registry, token in found.items() if re.fullmatch(r"[!-~]+", token)}


def destinations(env: Mapping[str, str], folders: Folders) -> str:
    """The lines that say which registry a package goes to, and who may see it. None holds a password."""
    return "".join(f"{line}\n" for line in _DESTINATION.findall(_text(env, folders)))


def _text(env: Mapping[str, str], folders: Folders) -> str:
    named = env.get("NPM_CONFIG_USERCONFIG") or env.get("npm_config_userconfig") or f"{folders.home}/.npmrc"
    if os.path.isabs(named) and (path := writable.trusted(named, folders)):
        with contextlib.suppress(OSError):
            return safefs.read(path).decode(errors="replace")
    return ""
