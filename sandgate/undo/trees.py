"""What one history covers, as one snapshot: the workspace, and its git folder if that is elsewhere."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator

from sandgate.base.folders import Folders, within
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.undo import databases, gaps
from sandgate.undo.limits import Limits
from sandgate.undo.store import Store
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Change, Coverage, FileState
from sandgate.workspace.tracker import Tracker

_MOST_UNCOVERED = 20
_FEW_WATCHES = (
    "Sandgate takes at most half of your inotify watches, and has to check the other folders at each "
    "command, which is slower. Raise fs.inotify.max_user_watches with sysctl"
)
_DISCARDED = Change(FileState("left out", 0, 1), None)
"""For a path within a left-out folder, of which no more is known than that it is gone."""


def outer_git(workspace: Workspace) -> str:
    """The git folder of a linked worktree or a submodule, else ""."""
    common = workspace.common_dir
    return "" if common is None or within(common, workspace.root) else str(common)


class Trees:
    def __init__(
        self, folders: Folders, workspace: Workspace, settings: Undo, store: Store, watchers: Watchers
    ) -> None:
        self.root, self.git = workspace.root, outer_git(workspace)
        self.settings = settings
        self._store = store
        store.clear_if_unused()
        tops = {"": workspace.root} | ({self.git: workspace.common_dir} if self.git else {})
        self._trackers: dict[str, Tracker] = {}
        self._limits: dict[str, Limits] = {}
        for prefix, top in tops.items():
            known = ((self.split(path), entry) for path, entry in store.entries())
            tracker = self._trackers[prefix] = Tracker(
                top or workspace.root,
                Coverage(),
                watchers,
                entries=((inner, entry) for (at, inner), entry in known if at == prefix and inner[:1] != "/"),
                read=store.blobs.add,
                unlock=True,
                only=workspace.only,
            )
            tracker.reporting = "" in tracker.entries
            self._limits[prefix] = Limits(folders, tracker, None if prefix else workspace, settings, store)
        self.limits = self._limits[""]
        self._first = {prefix for prefix, tracker in self._trackers.items() if not tracker.reporting}
        """The trees of which the store has no snapshot yet."""
        self._unsaved: dict[str, FileState | None] = {}
        self._warnings = gaps.load_warnings(store.database)
        self._warnings_saved = True
        self._tried: object = None
        self.stored_bytes = self.history_after_pruning = 0
        """What the snapshot and the earlier versions took in the store when it was last pruned."""
        self.uncovered: list[str] = []
        """The left-out folders within which the last refresh saw a change."""
        self.must_save = False
        """The snapshot differs from the stored one."""

    def wake_on_change(self, wake: Callable[[], object]) -> None:
        for tracker in self._trackers.values():
            tracker.wake_on_change(wake)

    @property
    def polled(self) -> bool:
        """Whether some folders have no watch, so that a change there wakes nobody."""
        return any(tracker.polled for tracker in self._trackers.values())

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()
        with contextlib.suppress(OSError, sqlite3.Error):
            self._store.clear_if_unused()

    def split(self, path: str) -> tuple[str, str]:
        """The tree's prefix, and the path within it."""
        if self.git and path.startswith("/") and within(path, self.git):
            return self.git, path[len(self.git) + 1 :]
        return "", path

    def get(self, path: str) -> FileState | None:
        prefix, inner = self.split(path)
        return self._trackers[prefix].entries.find(inner)

    def below(self, path: str) -> Iterator[str]:
        prefix, inner = self.split(path)
        return (_whole(prefix, found) for found in self._trackers[prefix].below(inner))

    def count(self) -> int:
        return sum(len(tracker.entries) for tracker in self._trackers.values())

    def bytes(self) -> int:
        return sum(tracker.bytes for tracker in self._trackers.values())

    def refusal(self) -> str:
        """Why the user's own files are not all covered, with the fix; else ""."""
        return next((limits.refusal for limits in self._limits.values() if limits.refusal), "")

    def retry(self, *, only_note: bool = False) -> bool:
        """Have the next refresh try the files that found no room, unless nothing has changed for them."""
        free = self.limits.free()[0] if any(one.disk_shortfall for one in self._limits.values()) else 0
        scans = sum(tracker.scans for tracker in self._trackers.values())
        tried, self._tried = self._tried, (self.settings, scans, free >> 16)
        if only_note or tried == self._tried:
            return False
        for prefix, tracker in self._trackers.items():
            self._limits[prefix].disk_shortfall = 0
            tracker.mark_dirty(tracker.unkept)
        return True

    def warn(self, topic: str, text: str, *, note: bool = True) -> bool:
        """Set what `doctor` says on a topic, or clear it with "". Returns whether that must be saved."""
        if text == self._warnings.get(topic, ""):
            return False
        if text and note and topic not in self._warnings:
            self.limits.notes.append(text)
        self._warnings = {name: one for name, one in (self._warnings | {topic: text}).items() if one}
        self._warnings_saved, self.must_save = False, True
        return True

    def take_notes(self) -> list[str]:
        notes, self.limits.notes = self.limits.notes, []
        return notes

    def postponed(self) -> list[str]:
        in_git = self._trackers[self.git].postponed if self.git else []
        return self._trackers[""].postponed + [_whole(self.git, path) for path in in_git]

    def take_suspicion(self) -> bool:
        """Whether a file could have been written under a name that is gone, since this was last asked."""
        found = any(tracker.passing_names for tracker in self._trackers.values())
        for tracker in self._trackers.values():
            tracker.passing_names = False
        return found

    def configure(self, settings: Undo) -> None:
        if settings is not self.settings and settings != self.settings:
            self.history_after_pruning = 0
            for prefix, tracker in self._trackers.items():
                self._limits[prefix].configure(settings)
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
            changes = self._noted(
                prefix, tracker.refresh(postpone_over=postpone_over if tracker.reporting else None)
            )
            crowded = tracker.files + len(tracker.postponed) > self.settings.max_files
            if tracker.postponed and (crowded or any(_uncovers(*one) for one in changes.items())):
                changes |= self._noted(prefix, tracker.catch_up())
            found |= self._take(prefix, changes)
            for top, paths in tracker.left_out_changes.items():
                self.uncovered.append(top)
                found |= {path: _DISCARDED for path in paths if not path.endswith(("/__pycache__", ".pyc"))}
        self.warn("watches", _FEW_WATCHES if self._trackers[""].polled else "")
        return found

    def catch_up(self) -> dict[str, Change]:
        found: dict[str, Change] = {}
        for prefix, tracker in self._trackers.items():
            found |= self._take(prefix, self._noted(prefix, tracker.catch_up()))
        return found

    def save(self) -> None:
        """Within a transaction of the store."""
        self._store.set_entries(self._unsaved)
        for prefix in list(self._first):
            tracker = self._trackers[prefix]
            if tracker.reporting:
                self._store.add_entries(
                    (_whole(prefix, path), entry) for path, entry in tracker.entries.pairs()
                )
                self._first.remove(prefix)
        self.limits.save()
        if not self._warnings_saved:
            gaps.save_warnings(self._store.database, self._warnings)
        self._unsaved, self.must_save, self._warnings_saved = {}, False, True

    def _noted(self, prefix: str, changes: dict[str, Change]) -> dict[str, Change]:
        """Mark what the tracker has just done for saving."""
        tracker = self._trackers[prefix]
        if not (tracker.reporting or tracker.unkept):
            tracker.reporting = self.must_save = True
        self.must_save |= bool(changes or tracker.restamped or self._limits[prefix].unsaved)
        for path in (*changes, *tracker.restamped) if prefix not in self._first else ():
            self._unsaved[_whole(prefix, path)] = tracker.entries.find(path)
        self.warn("refusal", self.refusal(), note=False)
        return changes

    def _without_shed(self, changes: dict[str, Change]) -> dict[str, Change]:
        """Only the loss of a shed path still counts as a change."""
        limits, kept, uncovered = self.limits, {}, set()
        for path, (before, after) in changes.items():
            top = gaps.covering(limits.dropped, path, was_file=bool(before and before.kind == "file"))
            journal = databases.main_file(path, limits.gaps) != path
            if top or (path in limits.gaps and (journal or (after and after.kind == "large"))):
                uncovered.add((top or path).rstrip("/"))
            else:
                kept[path] = changes[path]
        self.uncovered += sorted(uncovered)[:_MOST_UNCOVERED]
        if any(path.endswith((".gitignore", "/info/exclude")) for path in kept):
            limits.review()
        return kept

    def _take(self, prefix: str, changes: dict[str, Change]) -> dict[str, Change]:
        tracker = self._trackers[prefix]
        if changes and not prefix and (self.limits.gaps or self.limits.dropped):
            changes = self._without_shed(changes)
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
