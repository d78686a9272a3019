"""Which paths of a folder tree may have changed. They are relative to the tree's root, which is ""."""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

from collections.abc import Iterable, Iterator

from sandgate.base import inotify

ARRIVED = inotify.CREATE | inotify.MOVED_TO
GONE = inotify.DELETE | inotify.MOVED_FROM


class Dirty:
    def __init__(self, trees: Iterable[str] = ()) -> None:
        self.names: dict[str, dict[str, int]] = {}
        """By folder, what was made, written, removed, renamed or given another mode, with all its events.

        A consumer can thus pass over a whole folder. A removed folder stands for all in it.
        """
        self.count = 0
        """Of those names."""
        self.trees = set(trees)
        """Folders in which anything may have changed: new or moved ones, and those that give no events."""

    def __bool__(self) -> bool:
        return bool(self.names or self.trees)

    def add(self, path: str, events: int = 0) -> None:
        folder, _, name = path.rpartition("/")
        self.add_names(folder, {name: events})

    def add_names(self, folder: str, names: dict[str, int]) -> None:
        known = self.names.setdefault(folder, {})
        self.count -= len(known)
        if known.keys().isdisjoint(names):
            known.update(names)
        else:
            for name, events in names.items():
                known[name] = known.get(name, 0) | events
        self.count += len(known)

    def update(self, other: Dirty) -> None:
        for folder, names in other.names.items():
            self.add_names(folder, names)
        self.trees |= other.trees

    def discarded(self) -> list[str]:
        """The topmost paths that were removed and not replaced: nothing else changed beside or above them.

        A package manager or a compiler that drops its old files also writes new ones there.
        """
        emptied = {folder for folder, names in self.names.items() if all(map(_removed, set(names.values())))}
        replaced = self.names.keys() - emptied

        def excuses(folder: str) -> bool:
            parent, _, name = folder.rpartition("/")
            return folder in replaced or _removed(self.names.get(parent, {}).get(name, 0))

        return sorted(
            join(folder, name)
            for folder in emptied
            if not excuses(folder) and not any(map(excuses, above(folder)))
            for name in self.names[folder]
        )


def _removed(events: int) -> bool:
    return bool(events & GONE) and not events & ARRIVED


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def above(path: str) -> Iterator[str]:
    """The folders that hold `path`, the nearest first."""
    while path:
        path = path.rpartition("/")[0]
        yield path
