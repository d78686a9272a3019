"""Reaches the user's own files and folders although a command took their permissions away."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sandgate.base import safefs

LIST = stat.S_IRUSR | stat.S_IXUSR
CHANGE = stat.S_IRWXU
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@contextlib.contextmanager
def folder(path: str, root: int, needs: int = LIST) -> Iterator[int]:
    """`safefs.folder`, with the permissions `needs` lent to the owner until the block ends."""
    try:
        fd = safefs.open_folder(path, root)
    except PermissionError:
        fd = os.dup(root)
        for name in filter(None, path.split("/")):
            with safefs.closing(fd) as holder, _lent(holder, LIST):
                fd = _open_locked(name, holder, _FILE | os.O_DIRECTORY)
    with safefs.closing(fd), _lent(fd, needs):
        yield fd


@contextlib.contextmanager
def top(path: str | os.PathLike[str]) -> Iterator[int]:
    """The top of a tree, by its absolute path. Only its own permissions are ever lent."""
    parent, name = os.path.split(path)
    try:
        fd = safefs.open_folder(os.fspath(path))
    except PermissionError:
        with safefs.folder(parent) as holder:
            fd = _open_locked(name, holder, _FILE | os.O_DIRECTORY)
    with safefs.closing(fd):
        yield fd


def open_file(name: str, holder: int, *, unlock: bool = True) -> int:
    """Open for reading, following no link and waiting on no FIFO. The caller checks what it got."""
    return _open_locked(name, holder, _FILE) if unlock else os.open(name, _FILE, dir_fd=holder)


def set_mode(name: str, holder: int, mode: int) -> None:
    try:
        os.chmod(name, mode, dir_fd=holder, follow_symlinks=False)
    except (ValueError, NotImplementedError):  # How Python says that it met a link.
        raise PermissionError(errno.EACCES, "cannot change its mode", name) from None


def _open_locked(name: str, holder: int, flags: int) -> int:
    try:
        return os.open(name, flags, dir_fd=holder)
    except PermissionError:
        mode = stat.S_IMODE(os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode)
    set_mode(name, holder, mode | stat.S_IRUSR)
    try:
        return os.open(name, flags, dir_fd=holder)
    finally:
        set_mode(name, holder, mode)


@contextlib.contextmanager
def _lent(fd: int, needs: int) -> Iterator[None]:
    info = os.fstat(fd)
    # Root needs no permissions, and another user's folder cannot be changed.
    if info.st_mode & needs == needs or info.st_uid != os.geteuid() or info.st_uid == 0:
        yield
        return
    os.fchmod(fd, stat.S_IMODE(info.st_mode) | needs)
    try:
        yield
    finally:
        os.fchmod(fd, stat.S_IMODE(info.st_mode))
