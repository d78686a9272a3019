"""A folder that is kept in step. Both sides use this, and neither follows a link in it."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from typing import IO, NamedTuple

from sandgate import wire
from sandgate.base import safefs

FILE, FOLDER, LINK = "file", "folder", "link"
_SETTLED_NS = 50_000_000
"""A file this young could be written again with no change to its timestamps."""


class State(NamedTuple):
    kind: str
    mode: int
    content: str
    """A file's SHA-256, or a link's target."""


def folder_state(mode: int) -> State:
    # The owner always keeps access, or what is inside could not be kept in step.
    return State(FOLDER, mode & 0o777 | 0o700, "")


def is_plain(path: str) -> bool:
    """Whether `path` names something below a root, by the names alone."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def _signature(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


class Tree:
    def __init__(self, root: str) -> None:
        self.root = root
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    @contextlib.contextmanager
    def _holder(self, path: str, create: int | None = None) -> Iterator[tuple[int, str]]:
        parent, name = os.path.split(path)
        with safefs.folder(self.root) as root, safefs.folder(parent, root, create=create) as holder:
            yield holder, name

    def open(self, path: str) -> IO[bytes]:
        return open(safefs.open_regular(f"{self.root}/{path}"), "rb")

    def state(self, path: str, info: os.stat_result | None = None) -> State | None:
        """What is at `path` now. Sockets and devices count as nothing."""
        try:
            if info is None or stat.S_ISLNK(info.st_mode):
                with self._holder(path) as (holder, name):
                    info = os.stat(name, dir_fd=holder, follow_symlinks=False)
                    if stat.S_ISLNK(info.st_mode):
                        return State(LINK, 0, os.readlink(name, dir_fd=holder))
            if stat.S_ISREG(info.st_mode):
                return State(FILE, info.st_mode & 0o777, self._digest(path, info))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return folder_state(info.st_mode) if stat.S_ISDIR(info.st_mode) else None

    def put(self, path: str, state: State, content: IO[bytes], mtime_ns: int) -> None:
        """Make `path` so, in one step. A folder in the way must be empty."""
        with self._holder(path, 0o755) as (holder, name):
            in_the_way = None
            with contextlib.suppress(FileNotFoundError):
                in_the_way = stat.S_IFMT(os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode)
            if state.kind == FOLDER:
                if in_the_way not in (None, stat.S_IFDIR):
                    os.unlink(name, dir_fd=holder)
                with safefs.folder(name, holder, create=0o700) as made:
                    os.fchmod(made, state.mode)
                return
            if in_the_way == stat.S_IFDIR:
                os.rmdir(name, dir_fd=holder)
            draft = f".{os.urandom(8).hex()}.draft"
            try:
                if state.kind == LINK:
                    os.symlink(state.content, draft, dir_fd=holder)
                else:
                    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=holder)
                    with open(fd, "wb") as file:
                        shutil.copyfileobj(content, file)
                        file.flush()
                        os.fchmod(fd, state.mode)
                        os.utime(fd, ns=(mtime_ns, mtime_ns))
                os.replace(draft, name, src_dir_fd=holder, dst_dir_fd=holder)
            except BaseException:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=holder)
                raise
            info = os.stat(name, dir_fd=holder, follow_symlinks=False)
            # Any later write would move an old mtime, so there is no need to read this file again.
            if state.kind == FILE and time.time_ns() - mtime_ns > _SETTLED_NS:
                self._digests[path] = (_signature(info), state.content)

    def remove(self, path: str, *, whole: bool = False) -> bool:
        """Returns False for a folder that still holds something."""
        self._digests.pop(path, None)
        try:
            with self._holder(path) as (holder, name):
                if whole or not stat.S_ISDIR(os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode):
                    safefs.remove_tree(name, holder)
                else:
                    os.rmdir(name, dir_fd=holder)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True

    def _digest(self, path: str, info: os.stat_result) -> str:
        signature, known = _signature(info), self._digests.get(path)
        if known is not None and known[0] == signature:
            return known[1]
        settled = time.time_ns() - info.st_ctime_ns > _SETTLED_NS
        digest = hashlib.sha256()
        with self.open(path) as file:
            while data := file.read(wire.CHUNK):
                digest.update(data)
        if settled:
            self._digests[path] = (signature, digest.hexdigest())
        return digest.hexdigest()
