"""What a snapshot holds about each path, and which paths it covers."""

import fnmatch
import hashlib
import os
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sandgate.base.polling import is_fresh

Kind = Literal["file", "link", "folder", "large", "unreadable", "left out"]
"""The last three are noted, but not their content: a file over a limit, another user's, a skipped folder."""
COVERED = ("file", "link", "folder")


class FileState(NamedTuple):
    kind: Kind
    mode: int
    """The permission bits."""
    size: int = 0
    """Of a file. For a folder that is left out, 1 unless it is empty."""
    content: bytes = b""
    """A file's SHA-256, or a link's target."""
    inode: int = 0
    stamp: int = 0
    """While a file's `stamp_of` equals this, it need not be read again. 0 matches nothing."""


class Change(NamedTuple):
    """None stands for a path that does not exist."""

    before: FileState | None
    after: FileState | None


def same(one: FileState | None, other: FileState | None) -> bool:
    return one is other if one is None or other is None else one[:4] == other[:4]


def grew(change: Change) -> bool:
    """Whether a file was changed in place, and is no shorter for it."""
    old, new = change
    return bool(
        old and new and new.kind in ("file", "large") and old.inode == new.inode and old.size <= new.size
    )


def stamp_of(info: os.stat_result) -> int:
    """0 for a file so fresh that another write could still get the same time."""
    if is_fresh(info):
        return 0
    return hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_mode))


def digest(fd: int, size: int) -> tuple[bytes, int]:
    """The SHA-256 and the length of an open file's first `size` bytes."""
    hasher, length = hashlib.sha256(), 0
    while length < size and (piece := os.pread(fd, min(size - length, 1 << 20), length)):
        hasher.update(piece)
        length += len(piece)
    return hasher.digest(), length


@dataclass(frozen=True)
class Coverage:
    """By default, everything. No rule but `ignores` applies inside a `.git`, and 0 means no limit."""

    skip: tuple[str, ...] = ()
    """Folders to leave out, as glob patterns for the name or the path."""
    markers: tuple[str, ...] = ()
    """A folder that holds a file of such a name when it is first seen is left out."""
    keep: tuple[str, ...] = ()
    """Folders to cover all the same."""
    max_file_bytes: int = 0
    shed: Container[str] = ()
    """Further paths to leave out, however long they were covered. A folder's ends with `/`."""
    ignores: Callable[[str], bool] | None = None
    """Paths that get no entry at all. A folder's ends with `/`."""

    def leaves_out(self, folder: str, names: Collection[str]) -> bool:
        marked = any(marker in names for marker in self.markers) or _matches(folder, self.skip)
        return marked and bool(folder) and not in_git(folder) and not self.keeps(folder)

    def keeps(self, folder: str) -> bool:
        return _matches(folder, self.keep)


def in_git(path: str) -> bool:
    return "/.git/" in f"/{path}/"


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    name = path.rpartition("/")[2]
    return any(
        fnmatch.fnmatchcase(path if "/" in one.rstrip("/") else name, one.strip("/")) for one in patterns
    )
