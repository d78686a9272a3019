"""The daemon's side of `sandgate log`, `diff`, `undo` and `restore`. It alone writes to a history."""

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any

from sandgate.base.errors import SandgateError
from sandgate.daemon import histories
from sandgate.daemon.histories import FolderPlan
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import heartbeat, planning, reports, selection
from sandgate.undo.importance import Ranking
from sandgate.undo.store import Record
from sandgate.undo.timeline import Timeline


def update(sessions: Sessions, request: Request, root: str, reread: Sequence[str] = ()) -> None:
    """Bring the stored history up to this moment, for the caller to read.

    The files in `reread` are read even if they have not changed, which replaces their damaged copies.
    """
    with histories.locked(sessions, request, root) as timeline:
        if reread:
            timeline.trees.mark_dirty(reread)
        if timeline.open_trees is not None or timeline.heartbeat.state != heartbeat.IDLE:
            histories.look_closely(timeline)
        timeline.store.take_journal()
        if timeline.open_trees is None:
            # Pruning by size needs the snapshot, to know what can be shed instead.
            timeline.store.prune(timeline.settings.max_days * 86400, timeline.store.blobs.bytes)


def take_journal(sessions: Sessions, request: Request, root: str) -> None:
    """The cheap part of `update`, for a caller that asks again and again: the workspace is not looked at."""
    with histories.locked(sessions, request, root) as timeline:
        timeline.store.take_journal()


def records(
    sessions: Sessions, request: Request, root: str, limit: int = 0, turn: int | None = None
) -> list[dict[str, Any]]:
    """What `sandgate log --json` prints, or only the records of one turn."""
    update(sessions, request, root)
    with histories.locked(sessions, request, root) as timeline:
        return reports.of_records(timeline.store, limit, turn)


def turns(sessions: Sessions, request: Request, root: str, limit: int = 0) -> list[dict[str, Any]]:
    """What `sandgate log --turns --json` prints."""
    update(sessions, request, root)
    with histories.locked(sessions, request, root) as timeline:
        return reports.of_turns(timeline.store, limit)


def revert(
    sessions: Sessions,
    request: Request,
    root: str,
    record: int | None,
    path: str | None = None,
    force: bool = False,
    apply: bool = False,
    shown: str | None = None,
) -> dict[str, Any]:
    """Plan to undo a record, or to restore `path` from it; with `apply`, do so.

    `shown` is the digest of a plan that the user agreed to. No other is then carried out.
    """
    if record is not None and abs(record) >= 1 << 63:
        raise SandgateError("there is no record of so large an id. Take an id from `sandgate log`")
    with contextlib.ExitStack() as stack:
        timeline = stack.enter_context(histories.locked(sessions, request, root))
        choice = _choose(timeline, record, restoring=path is not None, force=force)
        chosen, timelines = choice.record, {root: timeline}
        if path is None and chosen.parts:
            stack.close()
            timelines = histories.lock_all(stack, sessions, request, {root, *chosen.parts})
        parts = [
            _plan(timeline, found, path, force=force, prefix="" if place == root else place)
            for place, timeline in timelines.items()
            for found in timeline.store.records("token = ?", chosen.token)
        ]
        digest = histories.digest(parts, shown if apply else None)
        steps, refused, impossible = (
            any(getattr(part.plan, name) for part in parts) for name in ("steps", "refused", "impossible")
        )
        made, failures = None, dict[str, str]()
        # A record with nothing left to revert is marked all the same, or it would hide those before it.
        held = chosen.held if path is None and chosen.undone_by is None else []
        pending = chosen.undone_by is None and (
            chosen.parts or held or selection.work_of(timelines[root].store, chosen).changes
        )
        spent = path is None and not refused and (impossible or pending)
        if apply and (steps or spent):
            text = "undo" if path is None else f"restore {path or '.'} --at"
            marks = {"held": held} if held else {}
            made, failures = histories.carry_out(parts, f"sandgate {text} {chosen.id}", **marks)
        if path is None and (refused or failures) and (apply or (record is None and not steps)):
            _mark_tried(timelines[root], chosen, "failed" if failures else "refused")
    if made is not None:
        histories.mount_again(sessions, parts)
    answer = histories.answer(parts, digest, made, failures)
    if held and not (steps or refused):
        answer |= {"steps": [{"path": one, "action": "revert"} for one in held], "step_count": len(held)}
    return {
        "id": chosen.id,
        "kind": chosen.kind,
        "command": chosen.command,
        "exact": bool(chosen.exact),
        "passed": [{"id": number, "reason": reason} for number, reason in choice.passed.items()],
    } | answer


def _choose(timeline: Timeline, number: int | None, *, restoring: bool, force: bool) -> selection.Choice:
    if number is None and not timeline.settings.enabled:
        raise SandgateError("undo.enabled is false here. To undo an earlier command, name its id")
    store = timeline.store
    store.take_journal()
    if number is not None and not restoring:
        _check_undoable(store.records("id = ?", number))
    histories.look_closely(timeline)
    if number is None:
        ranking = Ranking(timeline.workspace, timeline.folders)
        choice = selection.last(store, ranking, functools.partial(_freed, timeline, force))
    else:
        choice = selection.Choice(store.choose(number), {})
    chosen, problem = choice.record, ""
    if not chosen.settled:
        problem = f"command {chosen.id} is still running. Wait for it, or run `sandgate stop`"
    elif number is None and selection.is_doubtful(chosen):
        problem = (
            f"record {chosen.id} may hold your own edits, since it is not known who wrote while it ran. "
            f"Check `sandgate diff {chosen.id}`, then run `sandgate undo {chosen.id}`"
        )
    if problem and number is None:
        _mark_tried(timeline, chosen, "refused" if chosen.settled else "running")
        problem += ". Until then, an undo without an id passes over it"
    if problem:
        raise SandgateError(problem)
    return choice


def _freed(timeline: Timeline, force: bool, record: Record) -> bool:
    """Whether what stopped an earlier undo is gone, as when the server that held a file has been stopped."""
    if record.tried == "refused":
        plan = planning.undo(timeline, record, force=force)
        # A server that still runs may write again whatever is reverted, and so always offer more steps.
        return bool(plan.steps and (force or not plan.in_use)) or (force and bool(record.parts))
    return force or record.tried == "running"


def _existing(record: Record) -> list[str]:
    return [folder for folder in record.parts if os.path.exists(folder)]


def _plan(timeline: Timeline, record: Record, path: str | None, *, force: bool, prefix: str) -> FolderPlan:
    if path is not None:
        return FolderPlan(timeline, planning.restore(timeline, record, path, force=force), prefix, [])
    plan = planning.undo(timeline, record, force=force)
    for folder in set(record.parts).difference(_existing(record)):
        plan.impossible[folder] = "that folder is gone"
    return FolderPlan(timeline, plan, prefix, [record])


def _mark_tried(timeline: Timeline, record: Record, outcome: str) -> None:
    with timeline.store.transaction():
        timeline.store.database.execute(
            "UPDATE records SET tried = ?2 WHERE ?1 IN (token, parent)",
            (record.parent or record.token, outcome),
        )


def _check_undoable(found: list[Record]) -> None:
    for record in found:
        if record.kind in ("verdict", "unrecorded"):
            why = "it did not run in the sandbox" if record.kind == "verdict" else "undo was off"
            raise SandgateError(f"command {record.id} cannot be undone: {why}")
