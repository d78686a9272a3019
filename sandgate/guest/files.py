"""The file tools. They run inside the sandbox as a command, so no path or link can lead them out of it."""

from __future__ import annotations

import collections
import errno
import json
import os
import stat
import sys

LARGEST = 100 << 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def main(action: str, path: str, *numbers: str) -> int:
    try:
        actions = {"read": _read, "write": _write, "list": _list}
        actions[action](os.path.expanduser(path), *map(int, numbers))  # type: ignore[operator]
    except OSError as error:
        sys.stderr.buffer.write(os.fsencode(f"cannot {action} {path}: {error.strerror}\n"))
        return 1
    return 0


def _require_regular(info: os.stat_result) -> None:
    if not stat.S_ISREG(info.st_mode):
        folder = stat.S_ISDIR(info.st_mode)
        raise OSError(errno.EINVAL, "it is a folder" if folder else "it is not a regular file")


def _read(path: str, offset: int, length: int) -> None:
    """Prints the file's size on a line, then its bytes. A negative length asks for all the rest."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    info = os.fstat(fd)
    _require_regular(info)
    if length < 0 and info.st_size - offset > LARGEST:
        raise OSError(errno.EFBIG, "it is over 100 MiB. Read it in parts, by offset and length")
    with open(fd, "rb") as file:
        if offset:
            file.seek(offset)
        left = LARGEST if length < 0 else length
        sys.stdout.buffer.write(b"%d\n" % info.st_size)
        while left and (data := file.read(min(left, 1 << 20))):
            sys.stdout.buffer.write(data)
            left -= len(data)


def _write(path: str, size: int) -> None:
    """The old content stays unless all of the new has arrived and been written."""
    data = sys.stdin.buffer.read(size)
    if len(data) != size:
        raise OSError(errno.EIO, "the content was cut short, so nothing was written")
    if path.endswith("/"):
        raise OSError(errno.EISDIR, "it names a folder")
    path, mode = os.path.realpath(path), None
    if os.path.lexists(path):
        info = os.stat(path)
        _require_regular(info)
        os.close(os.open(path, os.O_WRONLY))  # A rename would get past a read-only mode.
        mode = stat.S_IMODE(info.st_mode)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, "a file stands where its folder would be") from None
    draft = os.path.join(os.path.dirname(path), f".sandgate-{os.urandom(8).hex()}")
    with open(draft, "xb") as file:
        try:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.replace(draft, path)
        except BaseException:
            os.unlink(draft)
            raise


def _list(path: str, depth: int, limit: int) -> None:
    """Nearer entries come first, so that one large folder cannot crowd out the rest. No link is entered."""
    found: list[tuple[str, str, int]] = []
    pending = collections.deque([("", 1)])
    while pending and len(found) < limit:
        prefix, level = pending.popleft()
        try:
            names = sorted(os.listdir(os.path.join(path, prefix)))
        except OSError:
            if not prefix:
                raise
            continue
        for name in names[: limit - len(found)]:
            try:
                info = os.lstat(os.path.join(path, prefix, name))
            except OSError:
                continue
            kind = _KINDS.get(stat.S_IFMT(info.st_mode), "other")
            found.append((prefix + name, kind, info.st_size if kind == "file" else 0))
            if kind == "folder" and level < depth and name != ".git":
                pending.append((f"{prefix}{name}/", level + 1))
    json.dump(found, sys.stdout)
