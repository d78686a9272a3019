"""Keeps one timeline open for each workspace in use.

A timeline is open from its first `hold` until some minutes after its last `release`. Each history has a
lock here, which covers opening, counting holders, closing and removing. Its holder never waits for the
timeline's own lock, and no lock covers two workspaces.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sandgate.base.folders import Folders
from sandgate.base.locks import KeyedLocks
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.workspace.locate import Workspace

if TYPE_CHECKING:
    from sandgate.undo.timeline import ActiveRun, Timeline
    from sandgate.undo.upkeep import Upkeep


class OpenTimelines:
    def __init__(self, watchers: Watchers) -> None:
        self.locks = KeyedLocks()
        """By the name of the history's folder, which is the workspace's key."""
        self._watchers = watchers
        self._open: dict[Path, Upkeep] = {}
        self._all_runs: dict[str, tuple[Timeline, ActiveRun]] = {}

    def hold(self, folders: Folders, workspace: Workspace, settings: Undo) -> "Timeline":
        """The workspace's timeline, until `release`."""
        # A daemon that has only answered hooks does without SQLite and the tracker.
        from sandgate.undo import renames
        from sandgate.undo.timeline import Timeline
        from sandgate.undo.trees import outer_git
        from sandgate.undo.upkeep import Upkeep

        if workspace.git_dir is None and workspace.root.is_file():
            workspace = Workspace(workspace.root.parent, only=workspace.root.name)
        with (lock := self.locks[workspace.key]):
            renames.follow(folders, workspace.place)
            upkeep = self._open.get(workspace.place)
            moved = upkeep and outer_git(workspace) not in ("", outer_git(upkeep.timeline.workspace))
            if upkeep is None or (moved and not upkeep.holders and upkeep.close()):
                timeline = Timeline(folders, workspace, settings, self._watchers, self._all_runs)
                upkeep = Upkeep(timeline, lock, lambda: self._open.pop(workspace.place))
                self._open[workspace.place] = upkeep
            upkeep.holders += 1
            upkeep.timeline.settings = settings
            return upkeep.timeline

    def release(self, timeline: "Timeline") -> None:
        upkeep = self._open[timeline.workspace.place]
        with upkeep.lock:
            upkeep.holders -= 1
            upkeep.released = time.monotonic()

    @contextlib.contextmanager
    def locked(self, folders: Folders, workspace: Workspace, settings: Undo) -> Iterator["Timeline"]:
        timeline = self.hold(folders, workspace, settings)
        try:
            with timeline.lock, timeline.guarded():
                yield timeline
        finally:
            self.release(timeline)

    def is_open(self, root: Path) -> bool:
        return root in self._open

    def used_since(self, root: Path, moment: float) -> bool:
        """Whether a command has run in that workspace since `moment`, on the monotonic clock."""
        upkeep = self._open.get(root)
        return upkeep is not None and (bool(upkeep.timeline.runs) or upkeep.timeline.last_run > moment)
