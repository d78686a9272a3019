"""Carries out a plan as a record of its own."""

import time

from sandgate.base.errors import SandgateError
from sandgate.undo import heartbeat
from sandgate.undo.planning import Plan
from sandgate.undo.store import Record
from sandgate.undo.timeline import ActiveRun, Timeline, finish_undo
from sandgate.workspace import journal


def carry_out(
    timeline: Timeline, plan: Plan, text: str, undone: list[Record], **fields: object
) -> tuple[int, dict[str, str]]:
    """Returns the new record's id, and the steps that failed. `undone` are marked so if all went well.

    `fields` go into the new record.
    """
    store = timeline.store
    targets = {"target": undone[-1].id, "targets": [one.id for one in undone[:-1]]} if undone else {}
    run = ActiveRun(journal.opening("undo", "", text) | targets | {"exact": True} | fields)
    # From this commit on, the undo is finished by this daemon or by the next.
    with timeline.saving():
        store.write(run.line)
        record = store.record(run.token)
        store.set_steps(record.id, plan.steps.values())
        timeline.heartbeat.set(heartbeat.UNDOING)
        if not plan.refused:
            store.mark_undone(undone, record.id)
    timeline.runs.append(run)
    try:
        failures = finish_undo(timeline, record)
        timeline.trees.mark_dirty(plan.steps)
        timeline.look()
        with timeline.saving():
            status = int(bool(failures or plan.refused or plan.impossible))
            store.write({"token": run.token, "state": "completed", "status": status, "ended": time.time()})
            store.set_steps(record.id, ())
            timeline.seal(record, shared=run.shared_git)
            if failures:
                store.write({"token": run.token, "rewinds": None})
                store.mark_undone(undone, None)
    except SandgateError:
        timeline.unload()
        raise
    finally:
        timeline.runs.remove(run)
    timeline.beat()
    return record.id, failures
