"""A snapshot in memory, which remembers what was changed in it. It touches no file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sandgate.workspace import snapshot
from sandgate.workspace.snapshot import Change, Coverage, FileState


class SnapshotListing:
    def __init__(self, coverage: Coverage, entries: Iterable[tuple[str, FileState]]) -> None:
        self.coverage = coverage
        self.entries: dict[str, FileState] = {}
        """By path from the root, which is "". Sockets, FIFOs and devices have none."""
        self.bytes = 0
        self.overfull = False
        """The last refresh met one of the coverage's limits, and ignored the new paths beyond it."""
        self.restamped: set[str] = set()
        """What the last refresh read again and found the same."""
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._before: dict[str, FileState | None] = {}
        self._linked: set[str] = set()
        """Files that have more than one name."""
        for path, entry in entries:
            self._put(path, entry)
        self._before.clear()

    def below(self, folder: str) -> Iterator[str]:
        """Every known path under `folder`, parents first."""
        pending = [folder]
        while pending:
            children = self._children.get(pending.pop(), ())
            yield from children
            pending += children

    def _changes(self) -> dict[str, Change]:
        before, self._before = self._before, {}
        changes = {path: Change(old, self.entries.get(path)) for path, old in before.items()}
        self.restamped = {path for path, change in changes.items() if snapshot.same(*change)}
        return {path: change for path, change in changes.items() if path not in self.restamped}

    def _full(self, size: int) -> bool:
        """Whether there is no room for a new path."""
        crowded = 0 < self.coverage.max_paths <= len(self.entries)
        self.overfull |= crowded
        return crowded or self._outgrows(size)

    def _outgrows(self, growth: int) -> bool:
        over = growth > 0 and 0 < self.coverage.max_bytes < self.bytes + growth
        self.overfull |= over
        return over

    def _put(self, path: str, entry: FileState) -> None:
        old = self.entries.get(path)
        if old == entry:
            return
        if old is None:
            if path:
                self._children[path.rpartition("/")[0]].add(path)
        else:
            self._forget(path, old)
            if entry.kind != "folder":
                for child in list(self._children.get(path, ())):
                    self._drop(child)
        self._before.setdefault(path, old)
        self.entries[path] = entry
        self.bytes += entry.size if entry.kind == "file" else 0

    def _drop(self, top: str) -> None:
        if top in self.entries:
            for path in [top, *self.below(top)]:
                self._before.setdefault(path, self.entries[path])
                self._forget(path, self.entries.pop(path))
                self._children.pop(path, None)
            self._children.get(top.rpartition("/")[0], set()).discard(top)

    def _forget(self, path: str, entry: FileState) -> None:
        self.bytes -= entry.size if entry.kind == "file" else 0
        self._linked.discard(path)
