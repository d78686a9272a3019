"""Keeps one timeline open for each workspace in use, and does its slow work while no command waits."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sandgate.config.undo import Undo
from sandgate.errors import SandgateError
from sandgate.folders import Folders
from sandgate.workspace.history import pulse
from sandgate.workspace.history.store import checkpoint
from sandgate.workspace.history.timeline import Timeline
from sandgate.workspace.history.trees import MB
from sandgate.workspace.locate import Workspace

_LINGER_SECONDS = 300
"""A sandbox for one command ends at once; the next should not have to load the snapshot again."""
_QUIET_SECONDS = 2
_AUDIT_SECONDS = 30
_PRUNE_SECONDS = 3600
_open: dict[Path, "_Keeper"] = {}
lock = threading.Lock()


def hold(folders: Folders, workspace: Workspace, settings: Undo) -> Timeline:
    """The workspace's timeline, until `release`."""
    with lock:
        keeper = _open.get(workspace.root)
        if keeper is None or (not keeper.holders and keeper.outdated(workspace) and keeper.retire()):
            keeper = _open[workspace.root] = _Keeper(Timeline(folders, workspace, settings))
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


def prune(timeline: Timeline) -> None:
    settings = timeline.settings
    timeline.store.prune(settings.max_days * 86400, int(settings.max_history_mb * MB))


class _Keeper:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.holders = 0
        self.released = self._next_audit = self._next_pruning = time.monotonic()
        self._retired = False
        self._beating = threading.Lock()
        for work in (self._beat, self._tend):
            threading.Thread(target=work, daemon=True).start()

    def outdated(self, workspace: Workspace) -> bool:
        """Its git folder has moved, or the user removed the history."""
        moved = workspace.common_dir not in (None, self.timeline.workspace.common_dir)
        return moved or not os.fstat(self.timeline.folder.fd).st_nlink

    def retire(self) -> bool:
        """The caller holds the module's lock."""
        timeline = self.timeline
        if not timeline.lock.acquire(blocking=False):
            return False
        with self._beating:
            self._retired = True
            del _open[timeline.workspace.root]
            timeline.unload()
            timeline.pulse.close()
            timeline.folder.close()
        timeline.lock.release()
        return True

    def _beat(self) -> None:
        while not self._retired:
            with self._beating, contextlib.suppress(OSError):
                if not self._retired:
                    self.timeline.pulse.repeat()
            time.sleep(pulse.SECONDS)

    def _tend(self) -> None:
        while not self._retired:
            time.sleep(pulse.SECONDS if self.timeline.awake else _QUIET_SECONDS)
            try:
                self._turn()
            except SandgateError as error:
                logging.warning("%s", error)
            except Exception:
                logging.exception("cannot tend the history of %s", self.timeline.workspace.root)
            with lock:
                if not (self.holders or self._retired) and time.monotonic() - self.released > _LINGER_SECONDS:
                    self.retire()

    def _turn(self) -> None:
        timeline, now = self.timeline, time.monotonic()
        with timeline.lock, timeline.guarded():
            if self._retired or timeline.runs:
                return
            trees = timeline.open_trees
            if trees and timeline.awake and not any(one.any() for one in timeline.sandboxes):
                timeline.look()  # The last background process has ended: what follows is the user's.
                timeline.beat()
            if time.monotonic() - timeline.last_run < _QUIET_SECONDS:
                return
            if now >= self._next_pruning:
                self._next_pruning = now + _PRUNE_SECONDS
                prune(timeline)
            blobs = timeline.store.blobs if timeline.unsynced else None
            timeline.unsynced = False
            audit = trees is not None and now >= self._next_audit and trees.take_suspicion()
        # Neither the disk nor a walk may keep a command waiting.
        if blobs:
            with contextlib.suppress(OSError):
                blobs.sync()
            checkpoint(timeline.folder.path)
        if trees and audit:
            self._next_audit = now + _AUDIT_SECONDS
            stale = trees.stale()
            with timeline.lock, timeline.guarded():
                if not self._retired and stale:
                    timeline.audit(stale)
