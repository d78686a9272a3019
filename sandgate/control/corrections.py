"""Claims the guard's own writes, so that undo does not take them for a second writer's."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.protocol import claims
from sandgate.workspace import journal


@contextlib.contextmanager
def claimed(folders: Folders, roots: Collection[str], path: str) -> Iterator[None]:
    """The block changes `path`, which the histories of `roots` may cover.

    Nothing keeps the first claim open meanwhile, so a second one follows.
    """
    _claim(folders, roots, claims.line(claims.GUARD, path, claims.stamp_at(path)))
    try:
        yield
    finally:
        _claim(folders, roots, claims.line(claims.GUARD, path, None))


def _claim(folders: Folders, roots: Collection[str], line: bytes) -> None:
    for root in roots:
        file = journal.location(folders, Path(root)) / claims.FILE
        with (
            contextlib.suppress(OSError),  # It has no history, or no room. The guard's work comes first.
            safefs.closing(safefs.open_regular(file, flags=os.O_WRONLY | os.O_APPEND)) as fd,
        ):
            claims.append(fd, line)
