"""Makes a record of each call of an agent's file tools. pending_edits.py says how changes reach it.

Each function needs the timeline's lock, and belongs in a `guarded` block. Paths are from the workspace's top.
`go_on` is called as soon as the agent need wait no longer. The rest is done under the same lock, so whatever
comes next finds it complete. If the daemon is killed just then, the change is recorded as the user's.
"""

import os
import time
from collections.abc import Callable

from sandgate.base.dirty import above
from sandgate.undo import pending_edits, pruning
from sandgate.undo.pending_edits import PendingEdit
from sandgate.undo.timeline import Timeline
from sandgate.workspace import journal
from sandgate.workspace.snapshot import COVERED

_GRACE_SECONDS = 60
"""A background agent's call may be under way when the main one gets a prompt."""


def begin(
    timeline: Timeline,
    session: str,
    call: str,
    paths: list[str],
    deadline: float,
    go_on: Callable[[], object],
) -> None:
    """Keep the files as they are now. Raises SandgateError if they could not be brought back.

    At `deadline`, on the monotonic clock, the tool goes ahead, so a later snapshot says nothing of its work.
    """
    timeline.trees.configure(timeline.settings)
    timeline.trees.mark_dirty(paths)
    timeline.look()
    pruning.check(timeline)
    if time.monotonic() > deadline:
        return
    edit = PendingEdit(os.urandom(8).hex(), session[:12], call, sorted(paths), time.time())
    go_on()
    with timeline.saving():
        pending_edits.add(timeline.store, edit)


def end(
    timeline: Timeline,
    session: str,
    call: str,
    paths: list[str],
    text: str,
    go_on: Callable[[], object],
    *,
    failed: bool,
) -> bool:
    """Returns whether the call was announced. What changed under one that failed stays the user's."""
    store = timeline.store
    waiting = [one for one in pending_edits.latest_first(store) if one.session == session[:12]]
    edit = next((one for one in waiting if (one.call, one.paths) == (call, sorted(paths))), None)
    if edit is None:
        return False
    timeline.trees.mark_dirty(paths)
    timeline.look(read=go_on)
    with timeline.saving():
        pending_edits.drop(store, [edit])
        uncovered = [path for path in paths if _is_uncovered(timeline, path)]
        if not failed and (uncovered or store.records("token = ?", edit.token)):
            line = journal.opening("edit", session, text) | {"token": edit.token, "started": edit.started}
            ending = {"state": "completed", "status": 0, "ended": time.time(), "uncovered": uncovered}
            store.write(line | ending | {"exact": True})
            timeline.seal(store.record(edit.token))
    return True


def forget_unreported(timeline: Timeline, session: str) -> None:
    """Its turn is over, so the calls that have not reported back were refused or interrupted."""
    limit, store = time.time() - _GRACE_SECONDS, timeline.store
    over = [one for one in pending_edits.latest_first(store) if one.session == session[:12]]
    with timeline.saving():
        pending_edits.drop(store, [one for one in over if one.started < limit])


def _is_uncovered(timeline: Timeline, path: str) -> bool:
    entries = (timeline.trees.get(one) for one in (path, *above(path)))
    return any(entry and entry.kind not in COVERED for entry in entries)
