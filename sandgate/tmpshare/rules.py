"""Which names in /tmp may cross between host and sandbox. Names are relative to /tmp."""

import os
import re

_CREDENTIALS = re.compile(r"krb5cc|xauth|serverauth|x509up|\.X|\.ICE|ssh-|gpg-|keyring-|tmux-|dbus-|systemd-")
# Programs on the host load code or settings from these without being told to.
_LOADED_FOLDER = re.compile(
    r"(?i).*cache.*|jest(_\w+)?|hsperfdata_.*|pytest-of-.*|go-build.*|(pip|npm|yarn|uv|tsx|ts-node|metro|haste)-.*"
    rf"|torch\w+|claude(-.*)?|code(buddy|x)(-.*)?|gemini(-.*)?|opencode(-.*)?|.*[-_]{os.geteuid()}"
)
_LOADED_ANYWHERE = re.compile(r"\..*|node_modules|__pycache__")
_SCRATCHPAD = re.compile(rf"claude(-{os.geteuid()})?/[^/]+/[^/]+/scratchpad(?=/|$)")


def may_enter(name: str) -> bool:
    return not _CREDENTIALS.match(name)


def may_leave(name: str, *, is_folder: bool) -> bool:
    top, *below = name.split("/")
    if any(_LOADED_ANYWHERE.fullmatch(part) for part in (top, *below)) or not may_enter(name):
        return False
    return bool(scratchpad(name)) or not ((is_folder or below) and _LOADED_FOLDER.fullmatch(top))


def scratchpad(name: str) -> str | None:
    """The folder around `name` that Claude Code made for its model's temporary files."""
    found = _SCRATCHPAD.match(name)
    return found[0] if found else None


def top(name: str) -> str:
    """The file or tree that `name` crosses as a part of."""
    return scratchpad(name) or name.partition("/")[0]
