"""Says which files are only of use together: a SQLite database's, a data folder's and a git folder's.

A group is named by its top: the main file or the folder. It is recognised by the snapshot and by the earlier
versions that the caller hands in, since a command may have deleted the very files that show what it is.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sandgate.undo import gitfiles
from sandgate.undo.blobs import Blobs, Damaged
from sandgate.undo.databases import DATA_FOLDERS, SQLITE_HEADER, SQLITE_SUFFIXES
from sandgate.undo.trees import Trees
from sandgate.workspace.snapshot import FileState, same

PID_FILE = "postmaster.pid"
"""In the data folder of a PostgreSQL that is running."""
_SETTINGS = (".conf", ".cnf")
"""People edit these in a data folder, and the data does not depend on such an edit."""


class FileGroup(NamedTuple):
    kind: Literal["sqlite", "data folder", "git"]
    top: str


class FileGroups:
    def __init__(self, trees: Trees, blobs: Blobs, versions: Iterable[tuple[str, FileState | None]]) -> None:
        self._trees, self._blobs = trees, blobs
        self._versions: dict[str, list[FileState]] = {}
        self._made_or_removed: set[str] = set()
        for path, version in versions:
            if version is None:
                self._made_or_removed.add(path)
            else:
                self._versions.setdefault(path, []).append(version)
        self._data_folders: dict[str, FileGroup | None] = {}

    def of(self, path: str) -> FileGroup | None:
        if (top := gitfiles.folder_of(path, self._trees.git)) is not None:
            return FileGroup("git", top)
        if path.startswith("/"):
            return None
        is_folder = any(version.kind == "folder" for version in self._known(path))
        if group := self._data_folder(path if is_folder else path.rpartition("/")[0]):
            only_edited = path.endswith(_SETTINGS) and path not in self._made_or_removed
            return None if only_edited else group
        main = path.rpartition("-")[0] if path.endswith(SQLITE_SUFFIXES) else path
        # Without a journal, a database is a file like any other.
        journals = [main + suffix for suffix in SQLITE_SUFFIXES if self._known(main + suffix)]
        if journals and (len(journals) > 1 or any(map(self._may_be_sqlite, self._known(main)))):
            return FileGroup("sqlite", main)
        return None

    def members(self, group: FileGroup) -> Iterator[str]:
        """Those that exist now."""
        if group.kind == "sqlite":
            paths: Iterable[str] = (group.top + suffix for suffix in ("", *SQLITE_SUFFIXES))
        else:
            paths = (group.top, *self._trees.below(group.top))
        return (path for path in paths if self._trees.get(path) and self.of(path) == group)

    def _known(self, path: str) -> list[FileState]:
        now = self._trees.get(path)
        return self._versions.get(path, []) + ([now] if now else [])

    def _data_folder(self, folder: str) -> FileGroup | None:
        """The outermost that is, or holds, `folder`: PostgreSQL marks its inner folders too."""
        missing = [folder]
        while missing[-1] and missing[-1] not in self._data_folders:
            missing.append(missing[-1].rpartition("/")[0])
        found = self._data_folders.get(missing[-1])
        for one in reversed(missing):
            if one not in self._data_folders:
                prefix = f"{one}/" if one else ""
                if not found and any(all(self._known(prefix + name) for name in row) for row in DATA_FOLDERS):
                    found = FileGroup("data folder", one)
                self._data_folders[one] = found
        return found

    def _may_be_sqlite(self, version: FileState) -> bool:
        if version.kind != "file":
            return version.kind in ("large", "unreadable")
        try:
            start = next(self._blobs.pieces(version.content), b"")
        except Damaged:
            return True
        return not start or start.startswith(SQLITE_HEADER)


def alike(group: FileGroup, path: str, one: FileState | None, other: FileState | None) -> bool:
    """Whether a member may be `one` where it was `other`.

    Merely reading a SQLite database makes or removes files, and neither a process id nor a folder that is
    left over is data.
    """
    empty = not any(version and version.size for version in (one, other))
    if group.kind == "sqlite" and path != group.top and (empty or path.endswith("-shm")):
        return True
    if group.kind == "data folder" and path.rpartition("/")[2] == PID_FILE:
        return True
    only_folders = all(version is None or version.kind == "folder" for version in (one, other))
    return same(one, other) or (only_folders and other is None)
