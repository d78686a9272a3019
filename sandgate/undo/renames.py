"""Gives a project that was renamed the history that it had under its old name.

A history is filed under its workspace's path. Renaming a folder keeps the inodes and change times of the
files in it, which no copy does. So a history belongs to a folder if files of its snapshot are found there
with the same stamps, and none is left at the old path.

The history is copied, its packs by hard links, and then removed: the daemon may still have it open, and takes
a removed history for a new start. The index gets its name last, so a copy that is cut short is made again.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.undo import heartbeat, packs, schema
from sandgate.workspace import journal, snapshot

_DRAFT = "index.draft"
_SAMPLE = """SELECT path, stamp FROM entries
    WHERE kind IN ('file', 'large') AND stamp AND substr(path, 1, 1) != x'2f' ORDER BY path {} LIMIT 100"""


def former_history(folders: Folders, root: Path) -> Path | None:
    """The latest, if the folder has had several names."""
    found = {}
    for place in journal.location(folders, root).parent.glob("*"):
        if (old := heartbeat.read(place)) and old.workspace.root != root and not old.workspace.root.is_file():
            with contextlib.suppress(sqlite3.Error), schema.reading(place) as index:
                files = [row for order in ("ASC", "DESC") for row in index.execute(_SAMPLE.format(order))]
                if _holds_any(root, files) and not _holds_any(old.workspace.root, files):
                    found[old.time] = place
    return found[max(found)] if found else None


def follow(folders: Folders, root: Path) -> None:
    """If `root` has no history yet, give it its former one. The caller holds the new one's lock."""
    place = journal.location(folders, root)
    if os.path.lexists(place / schema.FILE) or not (former := former_history(folders, root)):
        return
    try:
        with safefs.PrivateFolder(former) as source, safefs.PrivateFolder(place) as target:
            _copy(source, target)
        with contextlib.suppress(OSError), safefs.folder(former.parent) as holder:
            safefs.remove_tree(former.name, holder)
    except (OSError, sqlite3.Error) as error:
        raise SandgateError(
            f"cannot move the project's history from {former}: {error}. Free some room, or remove that folder"
        ) from None


def _holds_any(root: Path, files: list[tuple[bytes, int]]) -> bool:
    for path, stamp in files:
        with contextlib.suppress(OSError):
            if snapshot.stamp_of(os.lstat(os.fsencode(root) + b"/" + path)) == stamp:
                return True
    return False


def _copy(source: safefs.PrivateFolder, target: safefs.PrivateFolder) -> None:
    for line in journal.parse(source.read(journal.FILE) or b""):
        journal.append(target, line)
    for suffix in ("", "-journal", "-wal", "-shm"):
        target.remove(_DRAFT + suffix)
    os.close(target.open(_DRAFT, os.O_RDWR | os.O_CREAT))
    with schema.reading(source.path) as old, contextlib.closing(sqlite3.connect(target.path / _DRAFT)) as new:
        old.backup(new)
    for name in source.names():
        if name.endswith(packs.SUFFIX):
            with contextlib.suppress(FileExistsError):
                os.link(name, name, src_dir_fd=source.fd, dst_dir_fd=target.fd)
    os.rename(_DRAFT, schema.FILE, src_dir_fd=target.fd, dst_dir_fd=target.fd)
    os.fsync(target.fd)
