"""Keeps one timeline open for each workspace in use, and does its slow work while no command waits."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config.undo import Undo
from sandgate.undo import heartbeat
from sandgate.undo.store import checkpoint
from sandgate.undo.timeline import Timeline
from sandgate.undo.trees import MB, outer_git
from sandgate.workspace.locate import Workspace

_LINGER_SECONDS = 300
"""A sandbox for one command ends at once; the next should not have to load the snapshot again."""
_QUIET_SECONDS = 2
_SAMPLE_SECONDS = 0.01
"""For each background process."""
_SYNC_SECONDS = _AUDIT_SECONDS = 30
_PRUNE_SECONDS = 3600
_open: dict[Path, "_OpenTimeline"] = {}
lock = threading.Lock()


def hold(folders: Folders, workspace: Workspace, settings: Undo) -> Timeline:
    """The workspace's timeline, until `release`."""
    with lock:
        keeper = _open.get(workspace.root)
        moved = keeper and outer_git(workspace) not in ("", outer_git(keeper.timeline.workspace))
        if keeper is None or (moved and not keeper.holders and keeper.retire()):
            keeper = _open[workspace.root] = _OpenTimeline(Timeline(folders, workspace, settings))
        keeper.holders += 1
        keeper.timeline.settings = settings
        return keeper.timeline


def release(timeline: Timeline) -> None:
    with lock:
        keeper = _open[timeline.workspace.root]
        keeper.holders -= 1
        keeper.released = time.monotonic()


@contextlib.contextmanager
def locked(folders: Folders, workspace: Workspace, settings: Undo) -> Iterator[Timeline]:
    timeline = hold(folders, workspace, settings)
    try:
        with timeline.lock, timeline.guarded():
            yield timeline
    finally:
        release(timeline)


def is_open(root: Path) -> bool:
    return root in _open


def used_since(root: Path, moment: float) -> bool:
    """Whether a command has run in that workspace since `moment`, on the monotonic clock."""
    keeper = _open.get(root)
    return keeper is not None and (bool(keeper.timeline.runs) or keeper.timeline.last_run > moment)


def prune(timeline: Timeline) -> None:
    settings = timeline.settings
    timeline.store.prune(settings.max_days * 86400, int(settings.max_history_mb * MB))


class _OpenTimeline:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.holders = 0
        self.released = self._next_audit = self._next_pruning = self._next_survey = time.monotonic()
        self._retired = False
        self._sync_by = self.released + _SYNC_SECONDS
        for work in (self._beat, self._tend):
            threads.start(self, work)

    def retire(self) -> bool:
        """The caller holds the module's lock."""
        timeline = self.timeline
        if not timeline.lock.acquire(blocking=False):
            return False
        self._retired = True
        del _open[timeline.workspace.root]
        timeline.unload()
        timeline.pulse.close()
        timeline.folder.close()
        timeline.lock.release()
        return True

    def _beat(self) -> None:
        while not self._retired:
            with contextlib.suppress(OSError):
                self.timeline.pulse.repeat()
            time.sleep(heartbeat.SECONDS)

    def _tend(self) -> None:
        timeline = self.timeline
        while not self._retired:
            if count := len(timeline.background.processes):
                # Stragglers end within moments, and the sooner that is seen, the less is blamed on them.
                fresh = time.monotonic() - timeline.last_run < 1
                time.sleep(_SAMPLE_SECONDS * (count if fresh else count + 5))
            else:
                timeline.stirred.wait(_QUIET_SECONDS)
                timeline.stirred.clear()
            try:
                self._turn()
            except SandgateError as error:
                logging.warning("%s", error)
            except Exception:
                logging.exception("cannot tend the history of %s", timeline.workspace.root)
            with lock:
                if not (self.holders or self._retired) and time.monotonic() - self.released > _LINGER_SECONDS:
                    self.retire()

    def _turn(self) -> None:
        timeline, now = self.timeline, time.monotonic()
        with timeline.lock:
            trees, background = timeline.open_trees, timeline.background
            if self._retired or trees is None:
                return
            with timeline.guarded():
                if background.processes and not timeline.runs:
                    background.sample()
                    background.survey()
                    if not background.processes:  # The last has ended: what follows is the user's.
                        timeline.look()
                        timeline.beat()
                if now >= self._next_survey:  # Commands in other worktrees go by this too.
                    self._next_survey = now + _QUIET_SECONDS
                    timeline.find_servers()
                quiet = not timeline.runs and now - timeline.last_run > _QUIET_SECONDS
                if quiet and now >= self._next_pruning:
                    self._next_pruning = now + _PRUNE_SECONDS
                    prune(timeline)
                blobs = timeline.store.blobs if timeline.unsynced and (quiet or now > self._sync_by) else None
                if blobs:
                    timeline.unsynced, self._sync_by = False, now + _SYNC_SECONDS
                    timeline.store.take_journal()
                audit = quiet and now >= self._next_audit and trees.take_suspicion()
        # Neither the disk nor a walk may keep a command waiting.
        if blobs:
            with contextlib.suppress(OSError):
                blobs.sync()
            checkpoint(timeline.folder.path)
        if audit:
            self._next_audit = now + _AUDIT_SECONDS
            stale = trees.stale()
            with timeline.lock:
                if stale and not self._retired:
                    with timeline.guarded():
                        timeline.audit(stale)
