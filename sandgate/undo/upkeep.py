"""Does an open timeline's slow work while no command waits.

One thread repeats the heartbeat. The other closes claims, prunes, syncs to disk and looks for
changes that raised no event. It takes the timeline's lock for each step, but never for a sync or a walk.
`lock` is the history's lock in `OpenTimelines`, and covers `holders` and closing.

Both rest while processes run but claim nothing, as an idle dev server does: every write is claimed before it
is made, and the change then wakes them. A command without a supervisor, or an undo, allows no rest.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.undo import heartbeat, pruning
from sandgate.undo.store import checkpoint
from sandgate.undo.timeline import Timeline

_LINGER_SECONDS = 300
"""A sandbox for one command ends at once; the next should not have to load the snapshot again."""
_QUIET_SECONDS = 2
_SETTLE_SECONDS, _LONGEST_SETTLE_SECONDS = 0.04, 0.2
_REST_PER_SETTLE = 80
"""While many or large processes keep writing, they are looked at less often, to leave them the processors."""
_BACKLOG_SECONDS, _BACKLOG_BYTES = 0.02, 32 << 10
"""Claims that come faster than this are closed at once, or the command's end would wait for all of them."""
_OPEN_FILES_SECONDS = 0.5
"""How often files that stay open are checked, while nothing new is claimed."""
_MOST_CLAIM_BYTES = 16 << 20
_SYNC_SECONDS = _AUDIT_SECONDS = 30
_PRUNE_SECONDS = 3600


class Upkeep:
    def __init__(self, timeline: Timeline, lock: "threading.RLock", on_close: Callable[[], object]) -> None:
        self.timeline, self.lock, self._on_close = timeline, lock, on_close
        self.holders = 0
        self.released = self._next_audit = self._next_pruning = self._last_claim = time.monotonic()
        self._closed = self._resting = False
        self._last_settled = 0.0
        self._sync_by = self.released + _SYNC_SECONDS
        threads.start(self, self._beat)
        threads.start(self, self._run)

    def close(self) -> bool:
        """Close the timeline and end both threads, unless it is in use. The caller holds `lock`."""
        timeline = self.timeline
        if not timeline.lock.acquire(blocking=False):
            return False
        self._closed = True
        self._on_close()
        timeline.close()
        timeline.lock.release()
        return True

    def _beat(self) -> None:
        while self.timeline.heartbeat.needed.wait() and not self._closed:
            with contextlib.suppress(OSError):
                self.timeline.heartbeat.repeat()
            time.sleep(heartbeat.SECONDS)

    def _run(self) -> None:
        timeline = self.timeline
        while not self._closed:
            if timeline.runs or timeline.lingering:
                self._pause()
            elif timeline.stirred.wait(_QUIET_SECONDS):
                timeline.stirred.clear()
                continue
            try:
                self._step()
            except SandgateError as error:
                logging.warning("%s", error)
            except Exception:
                logging.exception("cannot maintain the history of %s", timeline.workspace.root)
            with self.lock:
                if not (self.holders or self._closed) and time.monotonic() - self.released > _LINGER_SECONDS:
                    self.close()

    def _pause(self) -> None:
        timeline = self.timeline
        if not self._resting or timeline.stirred.wait(_OPEN_FILES_SECONDS):
            rest = 0 if self._resting else _REST_PER_SETTLE * timeline.asking_seconds
            time.sleep(_BACKLOG_SECONDS)
            if timeline.claims.unread() < _BACKLOG_BYTES:
                time.sleep(min(max(rest, _SETTLE_SECONDS), _LONGEST_SETTLE_SECONDS) - _BACKLOG_SECONDS)
        timeline.stirred.clear()
        if timeline.claims.unread():
            timeline.heartbeat.needed.set()  # Now, as the lock may be taken for long.

    def _rest_if_quiet(self, now: float) -> None:
        timeline = self.timeline
        claimed = all(run.exact and run.line["kind"] != "undo" for run in timeline.runs)
        quiet = now - self._last_claim > _OPEN_FILES_SECONDS and not timeline.claims.unread()
        self._resting = claimed and quiet and not (timeline.claims.blind or timeline.trees.polled)
        # A file that stays open can be written with no new claim.
        if timeline.heartbeat.state == heartbeat.IDLE or (self._resting and not timeline.claims.any_open()):
            timeline.heartbeat.needed.clear()
        else:
            timeline.heartbeat.needed.set()

    def _follow_writers(self, now: float) -> None:
        timeline = self.timeline
        if timeline.claims.unread():
            self._last_claim = now
        if now - self._last_claim < _OPEN_FILES_SECONDS or now - self._last_settled > _OPEN_FILES_SECONDS:
            self._last_settled = now
            timeline.settle()
            timeline.store.take_journal()  # A command's end then finds its id ready.
        ended = timeline.lingering and not any(sandbox.lingering() for sandbox in timeline.sandboxes)
        if ended or timeline.claims.size() > _MOST_CLAIM_BYTES:
            timeline.look()
            timeline.beat()

    def _step(self) -> None:
        timeline, now = self.timeline, time.monotonic()
        with timeline.lock:
            trees = timeline.open_trees
            if self._closed or trees is None:
                return
            with timeline.guarded():
                if timeline.open_trees is None:  # The history was removed.
                    return
                if not all(run.listed for run in list(timeline.started.values())):
                    timeline.look()  # It started while the lock was taken, and has not written since.
                self._follow_writers(now)
                self._rest_if_quiet(now)
                quiet = not timeline.runs and now - timeline.last_run > _QUIET_SECONDS
                if quiet and now >= self._next_pruning:
                    self._next_pruning = now + _PRUNE_SECONDS
                    pruning.prune(timeline)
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
                if stale and not self._closed:
                    with timeline.guarded():
                        timeline.audit(stale)
