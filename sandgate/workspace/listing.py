"""A snapshot in memory, which remembers what was changed in it. It touches no file."""

import struct
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping

from sandgate.workspace import snapshot
from sandgate.workspace.snapshot import Change, FileState, Kind

_KINDS: tuple[Kind, ...] = typing.get_args(Kind)
_FIELDS = struct.Struct("=QqQHB")


class Entries(Mapping[str, FileState]):
    """By path from the root, which is "". Packed by folder, a path takes some 200 bytes instead of 500."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, bytes]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        for folder, names in self._folders.items():
            yield from (f"{folder}/{name}" for name in names) if folder else names

    def __contains__(self, path: object) -> bool:
        folder, _, name = str(path).rpartition("/")
        return name in self._folders.get(folder, ())

    def __getitem__(self, path: str) -> FileState:
        if (entry := self.find(path)) is None:
            raise KeyError(path)
        return entry

    def find(self, path: str) -> FileState | None:
        """`get`, without the cost of an exception."""
        folder, _, name = path.rpartition("/")
        names = self._folders.get(folder)
        packed = names and names.get(name)
        return _unpack(packed) if packed else None

    def pairs(self) -> Iterator[tuple[str, FileState]]:
        """`items`, without looking each path up."""
        for folder, names in self._folders.items():
            for name, packed in names.items():
                yield f"{folder}/{name}" if folder else name, _unpack(packed)

    def children(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" if folder else name for name in self._folders.get(folder, ()) if name]

    def folders(self) -> list[str]:
        """Those that hold anything."""
        return list(self._folders)

    def with_inodes(self, inodes: Collection[int]) -> list[str]:
        wanted = {struct.pack("=Q", inode) for inode in inodes}
        return [
            f"{folder}/{name}" if folder else name
            for folder, names in self._folders.items()
            for name, packed in names.items()
            if packed[:8] in wanted
        ]

    def put(self, path: str, entry: FileState) -> None:
        folder, _, name = path.rpartition("/")
        kind, mode, size, content, inode, stamp = entry
        names = self._folders.setdefault(folder, {})
        self._count += name not in names
        names[name] = _FIELDS.pack(inode, stamp, size, mode, _KINDS.index(kind)) + content

    def remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        del self._folders[folder][name]
        self._count -= 1
        if not self._folders[folder]:
            del self._folders[folder]


def _unpack(packed: bytes) -> FileState:
    inode, stamp, size, mode, kind = _FIELDS.unpack_from(packed)
    return FileState(_KINDS[kind], mode, size, packed[_FIELDS.size :], inode, stamp)


class SnapshotListing:
    def __init__(self, entries: Iterable[tuple[str, FileState]]) -> None:
        self.entries = Entries()
        """Sockets, FIFOs and devices have none."""
        self.bytes = self.files = 0
        """Of the files whose content is covered."""
        self.restamped: set[str] = set()
        """What the last refresh read again and found the same."""
        self.unkept: set[str] = set()
        """Files that were noted as large only because there was no room for them."""
        self.reporting = True
        """While false, nothing is reported as changed, which saves much memory in a first snapshot."""
        self._before: dict[str, FileState | None] = {}
        self._linked: set[str] = set()
        """Files that have more than one name."""
        for path, entry in entries:
            self.entries.put(path, entry)
            self._count(entry, 1)

    def below(self, folder: str) -> Iterator[str]:
        """Every known path under `folder`, parents first."""
        pending = [folder]
        while pending:
            children = self.entries.children(pending.pop())
            yield from children
            pending += children

    def _changes(self) -> dict[str, Change]:
        before, self._before = self._before, {}
        changes = {path: Change(old, self.entries.find(path)) for path, old in before.items()}
        self.restamped = {path for path, change in changes.items() if snapshot.same(*change)}
        return {path: change for path, change in changes.items() if path not in self.restamped}

    def _put(self, path: str, entry: FileState) -> None:
        old = self.entries.find(path)
        if old == entry:
            return
        if old is not None:
            self._forget(path, old)
            if entry.kind != "folder":
                for child in self.entries.children(path):
                    self._drop(child)
        if self.reporting:
            self._before.setdefault(path, old)
        self.entries.put(path, entry)
        self._count(entry, 1)

    def _drop(self, top: str) -> None:
        if top in self.entries:
            for path in [top, *self.below(top)]:
                old = self.entries[path]
                if self.reporting:
                    self._before.setdefault(path, old)
                self._forget(path, old)
                self.entries.remove(path)

    def _forget(self, path: str, entry: FileState) -> None:
        self._count(entry, -1)
        self._linked.discard(path)
        self.unkept.discard(path)

    def _count(self, entry: FileState, sign: int) -> None:
        if entry.kind == "file":
            self.files += sign
            self.bytes += sign * entry.size
