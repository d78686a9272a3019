"""Commands that cannot travel through the agent's shell: the routed form then carries a reference.

Agents give the whole command to their shell as one argument, which the kernel holds to 128 KiB. And with
its own sandbox on, Claude Code exempts only short commands with no `$(`, backtick or the like, even quoted.
"""

import contextlib
import hashlib
import os
import re
import shlex
import time

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders

_REFERENCE = re.compile(r"sandgate-stored-command ([0-9a-f]{12}-[0-9a-f]{24}) # [\w ./-]*", re.ASCII)
_QUOTED = re.compile(rf"'{_REFERENCE.pattern}'", re.ASCII)
_PLAIN = re.compile(r"[\w ./:,&|;<>@+'-]{0,2000}", re.ASCII)
_MOST_BYTES = 48 << 10
_QUOTE_BYTES = 20
"""What one single quote grows to, once Sandgate and then the agent have quoted it."""
_LIFETIME_SECONDS = 24 * 3600


def too_long(command: str) -> bool:
    return len(command.encode()) + _QUOTE_BYTES * command.count("'") > _MOST_BYTES


def carry(folders: Folders, key: str, text: str, *, always: bool, unless_plain: bool) -> str:
    """What follows `-c` for `text`, in the session with this key."""
    # Text that looks like a reference is stored too, so that it is never read as one.
    if not (always or (unless_plain and not _PLAIN.fullmatch(text)) or _REFERENCE.fullmatch(text)):
        return text
    name = f"{key}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    with _folder(folders) as folder:
        safefs.write(name, folder.fd, text.encode(), sync=False)
    preview = " ".join(re.findall(r"[\w./-]+", text[:60], re.ASCII))
    return f"sandgate-stored-command {name} # {preview} ..."


def resolve(folders: Folders, text: str) -> str:
    """The command that `text` refers to, or else `text`."""
    match = _REFERENCE.fullmatch(text)
    return _read(folders, match[1]) if match else text


def expand(folders: Folders, command: str) -> str:
    """`command` with the text in place of the references in a routed form, so that it is routed afresh."""
    if " --routed " not in command:
        return command
    return _QUOTED.sub(lambda match: shlex.quote(_read(folders, match[1])), command, count=64)


def clear(folders: Folders, key: str) -> None:
    """Remove a session's, and any that an unfinished session left behind."""
    with _folder(folders) as folder:
        for name in folder.names():
            with contextlib.suppress(FileNotFoundError):
                age = time.time() - os.lstat(name, dir_fd=folder.fd).st_mtime
                if name.startswith(key) or age > _LIFETIME_SECONDS:
                    folder.remove(name)


def _read(folders: Folders, name: str) -> str:
    with _folder(folders) as folder:
        data = folder.read(name)
    if data is None or not hashlib.sha256(data).hexdigest().startswith(name.partition("-")[2]):
        raise SandgateError("that stored command is gone. Run the original again, without sandbox_exec")
    return data.decode()


def _folder(folders: Folders) -> safefs.PrivateFolder:
    return safefs.PrivateFolder(folders.state / "commands")
