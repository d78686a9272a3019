"""Takes entries out of a git config that git may be writing at the same moment.

Git copies the file to `config.lock` and renames that, and fails at once if the lock is taken. Replacing the
file would therefore lose a write, and taking the lock would fail one. So an entry is overwritten in place,
with a comment of its own length: a copy that git is making stays valid, and if it still has the entry, the
next check finds it again. `tidy` removes the comments once no sandbox runs.
"""

import contextlib
import os
import re
import time
from collections.abc import Sequence

from sandgate.base import safefs
from sandgate.git import gitconfig
from sandgate.git.gitconfig import ConfigEntry

_STRUCK = re.compile(rb"^[ \t]*#~+\n", re.MULTILINE)
_LOCK_POLLS = 50


def strike(name: str, holder: int, data: bytes, entries: Sequence[ConfigEntry], added: bytes) -> None:
    """Take `entries` out and append `added`, unless the file no longer holds `data`."""
    try:
        fd = safefs.open_regular(name, holder, os.O_RDWR)
    except PermissionError:
        mode = os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode
        safefs.write(name, holder, gitconfig.without(data, entries) + added, mode=mode & 0o777)
        return
    with safefs.closing(fd):
        if os.pread(fd, len(data) + 1, 0) != data:
            return
        end = len(data)
        if entries[-1].key == gitconfig.UNREADABLE:
            end, entries = entries[-1].start, entries[:-1]
            os.ftruncate(fd, end)
        if added:
            os.pwrite(fd, added, end)
            # A git that began before this would copy the comments, but not what was added.
            for _ in range(_LOCK_POLLS):
                if not os.access(f"{name}.lock", os.F_OK, dir_fd=holder, follow_symlinks=False):
                    break
                time.sleep(0.001)
        for entry in entries:
            length = len(data[entry.start : entry.end].removesuffix(b"\n"))
            os.pwrite(fd, b"#".ljust(length, b"~"), entry.start)


def tidy(path: str) -> None:
    """Remove the comments under git's own lock. They do no harm if that is taken."""
    parent, name = os.path.split(path)
    with contextlib.suppress(OSError), safefs.folder(parent) as holder:
        if not _STRUCK.search(safefs.read(name, holder)):
            return
        os.close(safefs.open_regular(f"{name}.lock", holder, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        try:
            data = safefs.read(name, holder)
            rest = _STRUCK.sub(b"", data)
            if [one[:2] for one in gitconfig.parse(rest)] == [one[:2] for one in gitconfig.parse(data)]:
                mode = os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode
                safefs.write(name, holder, rest, mode=mode & 0o777)
        finally:
            os.unlink(f"{name}.lock", dir_fd=holder)
