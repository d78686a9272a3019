"""What one history covers, as one snapshot: the workspace, and its git folder if that is elsewhere."""

import os
from collections.abc import Iterable, Iterator

from sandgate.base.folders import within
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.undo.store import Store
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Change, Coverage, FileState
from sandgate.workspace.tracker import Tracker

MB = 1 << 20
_DISCARDED = Change(FileState("left out", 0, 1), None)
"""For a path within a left-out folder, of which no more is known than that it is gone."""


def coverage(settings: Undo) -> Coverage:
    return Coverage(
        settings.skip,
        settings.markers,
        settings.keep,
        int(settings.max_file_mb * MB),
        settings.max_files,
        int(settings.max_workspace_mb * MB),
    )


def outer_git(workspace: Workspace) -> str:
    """The git folder of a linked worktree or a submodule, else ""."""
    common = workspace.common_dir
    return "" if common is None or within(common, workspace.root) else str(common)


class Trees:
    def __init__(self, workspace: Workspace, settings: Undo, store: Store, watchers: Watchers) -> None:
        self.root, self.git = workspace.root, outer_git(workspace)
        self.settings = settings
        self._store = store
        tops = {"": workspace.root} | ({self.git: workspace.common_dir} if self.git else {})
        self._trackers: dict[str, Tracker] = {}
        for prefix, top in tops.items():
            known = ((self.split(path), entry) for path, entry in store.entries())
            self._trackers[prefix] = Tracker(
                top or workspace.root,
                coverage(settings),
                watchers,
                entries=((inner, entry) for (at, inner), entry in known if at == prefix and inner[:1] != "/"),
                read=store.blobs.add,
                unlock=True,
            )
        self._unsaved: dict[str, FileState | None] = {}
        self.uncovered: list[str] = []
        """The left-out folders within which the last refresh saw a change."""
        self.must_save = False
        """The snapshot differs from the stored one in more than file times."""

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()

    def split(self, path: str) -> tuple[str, str]:
        """The tree's prefix, and the path within it."""
        if self.git and path.startswith("/") and within(path, self.git):
            return self.git, path[len(self.git) + 1 :]
        return "", path

    def get(self, path: str) -> FileState | None:
        prefix, inner = self.split(path)
        return self._trackers[prefix].entries.get(inner)

    def below(self, path: str) -> Iterator[str]:
        prefix, inner = self.split(path)
        return (_whole(prefix, found) for found in self._trackers[prefix].below(inner))

    def count(self) -> int:
        return sum(len(tracker.entries) for tracker in self._trackers.values())

    def bytes(self) -> int:
        return sum(tracker.bytes for tracker in self._trackers.values())

    def overfull(self) -> bool:
        return any(tracker.overfull for tracker in self._trackers.values())

    def postponed(self) -> list[str]:
        return [_whole(at, path) for at, tracker in self._trackers.items() for path in tracker.postponed]

    def take_suspicion(self) -> bool:
        """Whether a file could have been written under a name that is gone, since this was last asked."""
        found = any(tracker.passing_names for tracker in self._trackers.values())
        for tracker in self._trackers.values():
            tracker.passing_names = False
        return found

    def configure(self, settings: Undo) -> None:
        if settings is not self.settings and settings != self.settings:
            for tracker in self._trackers.values():
                tracker.coverage = coverage(settings)
                tracker.mark_dirty(trees=[""])
        self.settings = settings

    def mark_dirty(self, paths: Iterable[str]) -> None:
        """`paths` may be absolute."""
        top = f"{self.root}/"
        for path in paths:
            prefix, inner = self.split(path.removeprefix(top))
            if not inner.startswith("/"):
                self._trackers[prefix].mark_dirty([inner])

    def stale(self) -> list[str]:
        return [_whole(at, path) for at, tracker in self._trackers.items() for path in tracker.stale()]

    def changed_at(self, path: str) -> float:
        """When it was last touched, or 0."""
        try:
            return os.lstat(self.root / path).st_ctime
        except OSError:
            return 0

    def refresh(self, *, postpone_over: int | None = None) -> dict[str, Change]:
        found: dict[str, Change] = {}
        self.uncovered = []
        for prefix, tracker in self._trackers.items():
            changes = tracker.refresh(postpone_over=postpone_over)
            if tracker.postponed and any(_uncovers(path, change) for path, change in changes.items()):
                changes |= tracker.catch_up()
            found |= self._take(prefix, changes)
            for top, paths in tracker.left_out_changes.items():
                self.uncovered.append(top)
                found |= {path: _DISCARDED for path in paths if not path.endswith(("/__pycache__", ".pyc"))}
        return found

    def catch_up(self) -> dict[str, Change]:
        found: dict[str, Change] = {}
        for prefix, tracker in self._trackers.items():
            found |= self._take(prefix, tracker.catch_up())
        return found

    def save(self) -> None:
        """Within a transaction of the store."""
        self._store.set_entries(self._unsaved)
        self._unsaved, self.must_save = {}, False

    def _take(self, prefix: str, changes: dict[str, Change]) -> dict[str, Change]:
        tracker = self._trackers[prefix]
        for path in (*changes, *tracker.restamped):
            self._unsaved[_whole(prefix, path)] = tracker.entries.get(path)
        self.must_save |= bool(changes)
        # What a folder held when it came to be covered is not known to be new.
        for path in [path for path, change in changes.items() if _uncovers(path, change)]:
            if not path:
                return {}
            for inner in tracker.below(path):
                changes.pop(inner, None)
        return {_whole(prefix, path): change for path, change in changes.items()} if prefix else changes


def _uncovers(path: str, change: Change) -> bool:
    """Whether a folder is being looked into for the first time."""
    before, after = change
    was_closed = before.kind in ("left out", "unreadable") if before else not path
    return was_closed and after is not None and after.kind == "folder"


def _whole(prefix: str, path: str) -> str:
    return f"{prefix}/{path}" if prefix and path else prefix or path
