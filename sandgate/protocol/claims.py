"""A claim: a writer's word, given before it acts, that it may change a path.

Each history has a file of them, one JSON array a line. Whoever knows of a write appends to it under the
file's own lock, and needs neither the daemon's memory nor the timeline's lock. So claims outlast the daemon.
"""

import contextlib
import fcntl
import json
import os
import stat
import time
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

FILE = "claims-1.jsonl"
ANYWHERE = "?"
"""Stands for a path that could not be read."""
CLOSED = "closed"
"""Stands for the writer in a `closing`."""
GUARD = "guard"
"""The writer that takes what a sandbox wrote to a control file off the host again."""

Stamp = list[int]
"""Inode, mode, size, time of writing and time of change; empty for a path that does not exist."""


def stamp(info: os.stat_result) -> Stamp:
    """A folder's times and size follow what is in it, so they are left out."""
    if stat.S_ISDIR(info.st_mode):
        return [info.st_ino, info.st_mode, 0, 0, 0]
    return [info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns]


def stamp_at(path: str) -> Stamp:
    try:
        return stamp(os.lstat(path))
    except OSError:
        return []


def line(writer: str, path: str, found: Stamp | None, source: str = "", tree: bool = False) -> bytes:
    """`writer` is a record's token, `path` is absolute, and `found` is what was there, if that is known.

    `source` is what is being renamed to `path`. `tree` claims all below `path` too.
    """
    # The leading line end closes a line that a full disk cut short.
    # It is put together by hand because `json.dumps` takes several times as long, at each write of a sandbox.
    rest = f"{'null' if found is None else found},{_quote(source)},{'true' if tree else 'false'}"
    return f"\n[{_quote(writer)},{_quote(path)},{time.time_ns()},{rest}]".encode()


def closing(moment: int, left: dict[str, Stamp]) -> bytes:
    """Says that the earlier claims on these paths are over. It names the paths as the history does."""
    return b"\n" + json.dumps([CLOSED, "", moment, left, "", False], check_circular=False).encode()


def head(writer: str, folder: str) -> bytes:
    """What the `line` of `folder`, or of a path in it, starts with. short_way.c adds the rest."""
    return f"\n[{_quote(writer)},{_quote(folder)[:-1]}".encode()


def parse(data: bytes) -> list[tuple[str, str, int, Any, str, bool]]:
    """The whole lines, as writer, path, time, what was found or left, source and tree."""
    with contextlib.suppress(ValueError):
        return list(json.loads(b"[%b]" % data[1:].replace(b"\n", b",")))
    found = []
    for text in data.split(b"\n"):
        with contextlib.suppress(ValueError):
            found.append(json.loads(text))
    return [tuple(one) for one in found if isinstance(one, list) and len(one) == 6]


def append(fd: int, data: bytes) -> None:
    """Add lines to the file, which `fd` has open for appending."""
    fcntl.flock(fd, fcntl.LOCK_EX)
    try:
        os.write(fd, data)
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
