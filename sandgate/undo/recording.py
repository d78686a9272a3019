"""The snapshots before and after a command.

A supervised command is announced when it starts, which never waits, and admitted at its first write, which
waits for the snapshot. Any other is admitted before it starts, by `begin`. `end` charges it with what it has
changed. Admitting, and ending an admitted run, take the timeline's lock.

When a command leaves many new files, `end` returns once it knows what to tell the caller. It hands the lock
to a thread that does the rest, so the next write waits for a whole record. Claims are always closed first: an
edit that the user makes after the command has returned must not count as the command's.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.config.undo import Undo
from sandgate.undo import losses, pruning
from sandgate.undo.timeline import ActiveRun, Timeline
from sandgate.workspace import journal
from sandgate.workspace.snapshot import Change

_POSTPONE_OVER = 200
_WALK_UP_TO = 1000
_PROGRESS_SECONDS = 0.2
_ANSWER_SECONDS = 0.003
"""The rest of a record waits this long, or the answer would compete with it for the interpreter."""

_Rest = Callable[[Timeline, ActiveRun, dict[str, Any]], object]
"""What is left of recording a run, given its last line, when its caller has been answered."""


class Recorded(NamedTuple):
    record: int | None
    """Its id, if anything changed."""
    notes: list[str]


def prepare(timeline: Timeline) -> threading.Thread:
    """Begin the first snapshot. A failure is met again, and reported, by the first command."""

    def load() -> None:
        with timeline.lock, contextlib.suppress(SandgateError), timeline.guarded():
            if timeline.settings.enabled:
                timeline.look()

    return threads.start(timeline, load)


def announce(
    timeline: Timeline, session: str, text: str, settings: Undo, agent_pid: int | None = None
) -> ActiveRun:
    """Begin the run of a command whose writes will be claimed. It waits for nothing, and refuses nothing."""
    timeline.settings = settings
    run = ActiveRun(journal.opening("command", session, text) | {"exact": True, "pid": agent_pid})
    timeline.started[run.token] = run
    return run


def would_wait(timeline: Timeline) -> bool:
    """Whether a write would now have to wait for the history."""
    return timeline.open_trees is None or timeline.lock.locked()


def list_announced(timeline: Timeline) -> None:
    """Put the announced runs in the log, after what changed before them. A busy history does it later."""
    if timeline.lock.acquire(blocking=False):
        try:
            with contextlib.suppress(SandgateError), timeline.guarded():
                if timeline.open_trees is not None:
                    timeline.look()
        finally:
            timeline.lock.release()


def admit(timeline: Timeline, run: ActiveRun, settings: Undo, progress: Callable[[str], None]) -> None:
    """Raises SandgateError if what the run is about to change could not be brought back.

    A run that has ended is admitted for the sake of the processes that it left.
    """
    timeline.settings = settings
    if would_wait(timeline):
        _wait(timeline, progress)
    with timeline.lock, timeline.guarded():
        timeline.trees.configure(settings)
        timeline.look()
        pruning.check(timeline)
        # This line, the stored snapshot and the claims are all that undo needs if the daemon is killed.
        timeline.enter(run)
        if "ended" not in run.line and run not in timeline.runs:
            timeline.runs.append(run)
            timeline.all_runs[run.token + str(timeline.workspace.place)] = (timeline, run)
        timeline.beat()
    for other, their_run in list(timeline.all_runs.values()):
        related = (
            other is not timeline and other.workspace.repository_key == timeline.workspace.repository_key
        )
        if related and their_run.token != run.token:
            their_run.shared_git = run.shared_git = True


def begin(
    timeline: Timeline,
    session: str,
    text: str,
    settings: Undo,
    progress: Callable[[str], None],
    agent_pid: int | None = None,
) -> ActiveRun:
    """Begin and admit a run that is charged with all that nobody else claims until it ends."""
    run = ActiveRun(journal.opening("command", session, text) | {"pid": agent_pid})
    admit(timeline, run, settings, progress)
    return run


def end(timeline: Timeline, run: ActiveRun, state: str, status: int) -> Recorded:
    """Many new files are recorded after this returns, but under the lock, so nothing sees half a record."""
    ending = {"state": state, "status": status, "ended": time.time(), "settled": True}
    if run not in timeline.runs:
        timeline.enter(run, ending)
        run.line |= ending
        return Recorded(None, [])
    timeline.lock.acquire()
    line = {"token": run.token, "state": state, "status": status}
    line |= {name: run.line.get(name, []) for name in ("reached", "hosts", "refused")}
    line |= {"held": run.held} if run.held else {}
    handed_over = False
    try:
        with timeline.guarded():
            line["ended"] = time.time()
            rest: _Rest | None
            if _has_only_added(timeline, run):
                journal.append(timeline.folder, line | _findings(run))
                if not timeline.store.records("token = ?", run.token):
                    timeline.store.take_journal()
                result, rest = Recorded(timeline.store.record(run.token).id, []), _record
            else:
                result = _record(timeline, run, line, _POSTPONE_OVER)
                rest = _catch_up if timeline.trees.postponed() else None
            result.notes.extend(timeline.trees.take_notes())
            if rest:
                threads.later(timeline, _ANSWER_SECONDS, _complete, timeline, run, line, rest)
                handed_over = True
            return result
    except SandgateError as error:
        with contextlib.suppress(OSError):
            journal.append(timeline.folder, line)
        return Recorded(None, [f"{error}. What this command changed is recorded once there is room"])
    finally:
        run.line |= ending
        if not handed_over:
            _release(timeline, run)


def _has_only_added(timeline: Timeline, run: ActiveRun) -> bool:
    """Whether its claims show many new paths and nothing else, so that it has no loss to be told of.

    They must also be in covered folders, and within the limit on files.
    """
    if not run.exact or run.changed or timeline.claims.count() <= _POSTPONE_OVER:
        return False
    trees = timeline.trees
    timeline.settle()
    added = timeline.claims.only_added(run.token)
    if not _POSTPONE_OVER < len(added) <= timeline.settings.max_files - trees.count():
        return False
    holders = map(trees.get, {path.rpartition("/")[0] for path in added}.difference(added))
    return all(holder and holder.kind == "folder" for holder in holders)


def _findings(run: ActiveRun) -> dict[str, Any]:
    """What the looks so far add to its last line."""
    return {"shared_git": run.shared_git} | ({"uncovered": sorted(run.uncovered)} if run.uncovered else {})


def _record(
    timeline: Timeline, run: ActiveRun, line: dict[str, Any], postpone_over: int | None = None
) -> Recorded:
    timeline.look(postpone_over=postpone_over)
    trees = timeline.trees
    if not trees.postponed() and trees.count() <= _WALK_UP_TO and trees.take_suspicion():
        trees.mark_dirty(trees.stale())
        timeline.look()
    line |= _findings(run)
    waiting = trees.postponed()
    journal.append(timeline.folder, line | {"settled": not (run.changed or waiting)})
    if run.changed or waiting or run.parts or run.held:
        return _conclude(timeline, run, waiting)
    return Recorded(None, [])


def _conclude(timeline: Timeline, run: ActiveRun, waiting: list[str]) -> Recorded:
    with timeline.saving():
        record = timeline.store.record(run.token)
        changes = (
            timeline.store.changes(record.id) if waiting else timeline.seal(record, shared=run.shared_git)
        )
    own = (path for path in waiting if not run.exact or timeline.claims.is_by(run.token, path))
    if any(before for before, _ in changes.values()):
        return Recorded(record.id, losses.notes(timeline, record, changes, list(own), away=bool(run.first)))
    return Recorded(record.id if changes or run.parts or run.held or any(own) else None, [])


def _catch_up(timeline: Timeline, run: ActiveRun, line: dict[str, Any]) -> None:
    changes = timeline.trees.catch_up()
    for path, (before, after) in changes.items():
        if run.exact or not (after and after.kind == "file"):
            continue
        if timeline.trees.changed_at(path) > line["ended"]:
            # What the command left there was never seen, so undo will find it changed since.
            changes[path] = Change(before, after._replace(content=b""))
    with timeline.saving():
        timeline.charge(changes)
        timeline.seal(timeline.store.record(run.token), shared=run.shared_git)
    timeline.claims.end_look()


def _complete(timeline: Timeline, run: ActiveRun, line: dict[str, Any], rest: _Rest) -> None:
    try:
        with timeline.guarded():
            rest(timeline, run, line)
    except SandgateError as error:
        logging.warning("%s", error)
    finally:
        _release(timeline, run)


def _release(timeline: Timeline, run: ActiveRun) -> None:
    try:
        timeline.all_runs.pop(run.token + str(timeline.workspace.place), None)
        timeline.started.pop(run.token, None)
        timeline.runs.remove(run)
        if timeline.open_trees is not None:
            timeline.beat()
    finally:
        timeline.lock.release()


def _wait(timeline: Timeline, progress: Callable[[str], None]) -> None:
    thread, shown = prepare(timeline), False
    thread.join(_PROGRESS_SECONDS)
    while thread.is_alive():
        store, shown = timeline.open_store, True
        count = store.blobs.added if store else 0
        progress("taking a snapshot for undo" + (f": {count:,} files so far" if count else ""))
        thread.join(_PROGRESS_SECONDS)
    if shown:
        progress("")
