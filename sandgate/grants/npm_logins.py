"""The user's logins to npm registries. A project's own `.npmrc` is never read, as a sandbox can write it."""

import contextlib
import os
import re
from collections.abc import Mapping

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.workspace import writable

_TOKEN = re.compile(r"""^[ \t]*(//[^\s=]+?)/?:_authToken[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)


def tokens(env: Mapping[str, str], folders: Folders) -> dict[str, str]:
    """By registry, as `//HOST[:PORT][/PATH]`."""
    named = env.get("NPM_CONFIG_USERCONFIG") or env.get("npm_config_userconfig") or f"{folders.home}/.npmrc"
    text = ""
    if os.path.isabs(named) and (path := writable.trusted(named, folders)):
        with contextlib.suppress(OSError):
            text = safefs.read(path).decode(errors="replace")
    found = {
        registry: re.sub(r"\$\{(\w+)\??\}", lambda name: env.get(name[1], ""), token)
        for registry, token in _TOKEN.findall(text)
    }
    return {registry: token for registry, token in found.items() if re.fullmatch(r"[!-~]+", token)}
