"""File access that a planted link, FIFO or swapped folder cannot redirect.

Everything goes through directory descriptors, and is checked after it is opened, never before.
"""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sandgate.base.errors import SandgateError

_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Passing through a folder takes only search permission, where the system can open it that way.
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)


def open_folder(path: str | Path, root: int | None = None, *, create: int | None = None) -> int:
    """Open a folder without following any link: below `root`, or else from `/`.

    `create` is the mode for missing folders. A link on the way raises NotADirectoryError.
    """
    names = [name for name in str(path).split("/") if name not in ("", ".")]
    if ".." in names:
        raise OSError(errno.EINVAL, "the path climbs out with '..'", str(path))
    if root is not None and names:
        fd = root
    else:
        fd = os.open("/" if root is None else ".", _PASSAGE if names else _FOLDER, dir_fd=root)
    for depth, name in enumerate(names, 1):
        flags = _FOLDER if depth == len(names) else _PASSAGE
        try:
            child = os.open(name, flags, dir_fd=fd)
        except FileNotFoundError:
            if create is None:
                raise
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, create, dir_fd=fd)
            child = os.open(name, flags, dir_fd=fd)
        finally:
            if fd != root:
                os.close(fd)
        fd = child
    return fd


@contextlib.contextmanager
def folder(path: str | Path, root: int | None = None, *, create: int | None = None) -> Iterator[int]:
    """`open_folder` for the length of a block."""
    fd = open_folder(path, root, create=create)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    """`contextlib.closing` for a descriptor."""
    try:
        yield fd
    finally:
        os.close(fd)


def open_regular(path: str | Path, root: int | None = None, flags: int = os.O_RDONLY) -> int:
    """Open a regular file without following any link or waiting on a FIFO. New files are private."""
    if root is None or "/" in str(path):
        parent, name = os.path.split(path)
        with folder(parent, root) as holder:
            fd = os.open(name, flags | _FILE, 0o600, dir_fd=holder)
    else:
        fd = os.open(path, flags | _FILE, 0o600, dir_fd=root)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return fd


def read(path: str | Path, root: int | None = None, *, limit: int = 1 << 20) -> bytes:
    """The bytes of a regular file that is reached without links and holds at most `limit`."""
    with open(open_regular(path, root), "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise OSError(errno.EFBIG, f"larger than {limit} bytes", str(path))
        return file.read(limit)


def write(
    name: str,
    holder: int,
    data: bytes,
    *,
    mode: int = 0o600,
    sync: bool = True,
    owner: tuple[int, int] | None = None,
) -> None:
    """Replace `name` in the folder `holder` in one step. A link of that name is replaced, not followed."""
    with replacing(name, holder, mode=mode, sync=sync, owner=owner) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(
    name: str,
    holder: int,
    *,
    mode: int = 0o600,
    sync: bool = True,
    owner: tuple[int, int] | None = None,
    overwrite: bool = True,
) -> Iterator[BinaryIO]:
    """`write` for a stream: the file takes its name when the block ends. FileExistsError if it may not."""
    draft = f".{os.urandom(8).hex()}.draft"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=holder)
    try:
        with open(fd, "wb") as file:
            yield file
            file.flush()
            if owner is not None:
                os.fchown(fd, *owner)
            os.fchmod(fd, mode)
            if sync:
                os.fsync(fd)
        if overwrite:
            os.replace(draft, name, src_dir_fd=holder, dst_dir_fd=holder)
        else:
            os.link(draft, name, src_dir_fd=holder, dst_dir_fd=holder, follow_symlinks=False)
            os.unlink(draft, dir_fd=holder)
    except BaseException:
        os.unlink(draft, dir_fd=holder)
        raise


def remove_tree(name: str, holder: int) -> None:
    """Remove whatever `name` is, with folders that a sandbox locked or nested deeply, following no link."""
    if not _remove_unless_folder(name, holder):
        return
    with folder(name, holder) as top:
        while children := os.listdir(top):
            for child in children:
                if _remove_unless_folder(child, top):
                    # Its folders move up to wait their turn, so depth costs neither stack nor descriptors.
                    with folder(child, top) as fd:
                        for inner in os.listdir(fd):
                            if _remove_unless_folder(inner, fd):
                                os.rename(inner, os.urandom(8).hex(), src_dir_fd=fd, dst_dir_fd=top)
                    os.rmdir(child, dir_fd=top)
    os.rmdir(name, dir_fd=holder)


def _remove_unless_folder(name: str, holder: int) -> bool:
    """Whether it is a folder, which is then unlocked."""
    try:
        if not stat.S_ISDIR(os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode):
            os.unlink(name, dir_fd=holder)
            return False
    except FileNotFoundError:
        return False
    # Where the system cannot change a mode without following a link, it refuses the link.
    with contextlib.suppress(OSError, ValueError, NotImplementedError):
        os.chmod(name, 0o700, dir_fd=holder, follow_symlinks=False)
    return True


class PrivateFolder:
    """A 0700 folder of this user's, holding only regular, private, singly linked files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.fd = open_folder(path, create=0o700)
        except OSError as error:
            cause = "it is, or lies behind, a link or a file" if error.errno == errno.ENOTDIR else None
            raise SandgateError(f"cannot use {path}: {cause or error.strerror}. Move it away") from None
        info = os.fstat(self.fd)
        if info.st_uid != os.geteuid():
            self.close()
            raise SandgateError(f"{path} belongs to another user. Move it away")
        if info.st_mode & 0o077:
            self.close()
            raise SandgateError(f"other users can enter {path}. Give it mode 700 with chmod")

    def __enter__(self) -> PrivateFolder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.fd)

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Open one file. Raises FileNotFoundError if it is missing, and refuses one that was planted."""
        try:
            fd = open_regular(name, self.fd, flags)
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EISDIR, errno.EACCES):
                raise
        else:
            info = os.fstat(fd)
            if info.st_uid == os.geteuid() and not info.st_mode & 0o077 and info.st_nlink <= 1:
                return fd
            os.close(fd)
        raise SandgateError(f"refusing {self.path / name}: not a private, regular file of yours. Remove it")

    def read(self, name: str) -> bytes | None:
        try:
            fd = self.open(name)
        except FileNotFoundError:
            return None
        with open(fd, "rb", buffering=0) as file:
            return file.readall()

    def write(self, name: str, data: bytes) -> None:
        write(name, self.fd, data)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def names(self) -> list[str]:
        with folder(".", self.fd) as fd:
            return sorted(name for name in os.listdir(fd) if not name.startswith("."))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out every other thread and process that asks for this folder's lock."""
        with folder(".", self.fd) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
