"""The daemon's side of `sandgate log`, `diff`, `undo` and `restore`. It alone writes to a history."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import heartbeat, planning, reverting, selection
from sandgate.undo.planning import Plan
from sandgate.undo.store import Record, Step
from sandgate.undo.timeline import Timeline
from sandgate.workspace import access, journal, locate

_MOST_LISTED = 10_000


class _Part(NamedTuple):
    """What is to be done in one folder."""

    timeline: Timeline
    record: Record
    plan: Plan
    prefix: str
    """The folder, unless it is the workspace."""

    def name(self, path: str) -> str:
        return os.path.join(self.prefix, path)


def update(sessions: Sessions, request: Request, root: str, reread: Sequence[str] = ()) -> None:
    """Bring the stored history up to this moment, for the caller to read.

    The files in `reread` are read even if they have not changed, which replaces their damaged copies.
    """
    with _timeline(sessions, request, root) as timeline:
        if reread:
            timeline.trees.mark_dirty(reread)
        if timeline.open_trees is not None or timeline.heartbeat.state != heartbeat.IDLE:
            _look_closely(timeline)
        timeline.store.take_journal()
        if timeline.open_trees is None:
            # Pruning by size needs the snapshot, to know what can be shed instead.
            timeline.store.prune(timeline.settings.max_days * 86400, timeline.store.blobs.bytes)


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
        timeline = stack.enter_context(_timeline(sessions, request, root))
        choice = _choose(timeline, record, restoring=path is not None, force=force)
        chosen, timelines = choice.record, {root: timeline}
        if path is None and chosen.parts:
            stack.close()
            places = {one: _timeline(sessions, request, one) for one in sorted({root, *_existing(chosen)})}
            timelines = {one: stack.enter_context(place) for one, place in places.items()}
            for timeline in timelines.values():
                _look_closely(timeline)
        parts = [
            _plan(timeline, found, path, force=force, prefix="" if place == root else place)
            for place, timeline in timelines.items()
            for found in timeline.store.records("token = ?", chosen.token)
        ]
        steps = [
            step._replace(path=part.name(step.path)) for part in parts for step in part.plan.steps.values()
        ]
        steps.sort(key=lambda step: step.path)
        summary = [(step.path, step.now and step.now[:4], step.wanted and step.wanted[:4]) for step in steps]
        digest = hashlib.sha256(ascii(summary).encode()).hexdigest()
        if apply and shown not in (None, digest):
            raise SandgateError(
                "the workspace has changed since that plan, so nothing was done. Run it again"
            )
        plan, made, failures = _joined(parts), None, dict[str, str]()
        # A record with nothing left to revert is marked all the same, or it would hide those before it.
        pending = chosen.undone_by is None and (
            chosen.parts or selection.work_of(timelines[root].store, chosen).changes
        )
        spent = path is None and not plan.refused and (plan.impossible or pending)
        if apply and (steps or spent):
            text = "undo" if path is None else f"restore {path or '.'} --at"
            made, failures = _carry_out(parts, f"sandgate {text} {chosen.id}", undoing=path is None)
        if path is None and (plan.refused or failures) and (apply or (record is None and not steps)):
            _mark_tried(timelines[root], chosen, "failed" if failures else "refused")
    if made is not None:
        _mount_again(sessions)
    return {
        "id": chosen.id,
        "kind": chosen.kind,
        "command": chosen.command,
        "exact": bool(chosen.exact),
        "passed": [{"id": number, "reason": reason} for number, reason in choice.passed.items()],
        "plan": digest,
        "applied": made is not None,
        "undo_id": made,
        "step_count": len(steps),
        "steps": [{"path": step.path, "action": _action(step)} for step in steps[:_MOST_LISTED]],
        "refused": _listed(plan.refused),
        "forceable": bool(plan.refused.keys() - plan.in_use),
        "impossible": _listed(plan.impossible | failures),
        "kept": _listed(plan.kept),
    }


def _choose(timeline: Timeline, number: int | None, *, restoring: bool, force: bool) -> selection.Choice:
    if number is None and not timeline.settings.enabled:
        raise SandgateError("undo.enabled is false here. To undo an earlier command, name its id")
    store = timeline.store
    store.take_journal()
    if number is not None and not restoring:
        _check_undoable(store.records("id = ?", number))
    _look_closely(timeline)
    if number is None:
        choice = selection.last(store, timeline.workspace, functools.partial(_freed, timeline, force))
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
        return bool(planning.undo(timeline, record, force=force).steps) or (force and bool(record.parts))
    return force or record.tried == "running"


def _existing(record: Record) -> list[str]:
    return [folder for folder in record.parts if os.path.isdir(folder)]


def _plan(timeline: Timeline, record: Record, path: str | None, *, force: bool, prefix: str) -> _Part:
    if path is not None:
        return _Part(timeline, record, planning.restore(timeline, record, path, force=force), prefix)
    plan = planning.undo(timeline, record, force=force)
    for folder in set(record.parts).difference(_existing(record)):
        plan.impossible[folder] = "that folder is gone"
    return _Part(timeline, record, plan, prefix)


def _joined(parts: list[_Part]) -> Plan:
    """All but the steps, for the answer."""
    plan = Plan()
    for part in parts:
        for name in ("refused", "impossible", "kept"):
            getattr(plan, name).update(
                {part.name(path): why for path, why in getattr(part.plan, name).items()}
            )
        plan.in_use.update(map(part.name, part.plan.in_use))
    return plan


def _carry_out(parts: list[_Part], text: str, *, undoing: bool) -> tuple[int, dict[str, str]]:
    """The workspace's part goes last, so a command that is marked as undone is undone everywhere."""
    token, others, made, failures = os.urandom(8).hex(), list[str](), 0, dict[str, str]()
    whole = not any(part.plan.refused for part in parts)
    for part in sorted(parts, key=lambda part: not part.prefix):
        if part.prefix and not part.plan.steps:
            continue
        fields: dict[str, object] = {"parts": others} if others and not part.prefix else {}
        undone = part.record if undoing and (part.prefix or part.plan.refused or whole) else None
        made, failed = reverting.carry_out(part.timeline, part.plan, text, undone, token=token, **fields)
        failures |= {part.name(path): why for path, why in failed.items()}
        others.append(part.prefix)
    return made, failures


def _mark_tried(timeline: Timeline, record: Record, outcome: str) -> None:
    with timeline.store.transaction():
        timeline.store.database.execute(
            "UPDATE records SET tried = ?2 WHERE token = ?1 OR parent = ?1", (record.token, outcome)
        )


def _timeline(sessions: Sessions, request: Request, root: str) -> contextlib.AbstractContextManager[Timeline]:
    folders = sessions.folders.for_caller(request.env)
    sessions.workspaces.recoveries.wait_at(Path(root))
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # After `chmod -R 644 .`, the top itself cannot be entered.
            stack.enter_context(access.folder("", stack.enter_context(access.top(root))))
        workspace, settings = locate.at(Path(root)), files.load(folders, Path(root)).undo
    stored = heartbeat.read(journal.location(folders, Path(root)))
    if workspace.common_dir is None and stored is not None:
        workspace = stored.workspace  # A command may have broken the link to its git folder.
    sessions.workspaces.recoveries.wait(workspace)
    return sessions.workspaces.timelines.locked(folders, workspace, settings)


def _check_undoable(found: list[Record]) -> None:
    for record in found:
        if record.kind in ("verdict", "unrecorded"):
            why = "it did not run in the sandbox" if record.kind == "verdict" else "undo was off"
            raise SandgateError(f"command {record.id} cannot be undone: {why}")


def _look_closely(timeline: Timeline) -> None:
    walked = timeline.open_trees is None
    timeline.trees.configure(timeline.settings)
    timeline.audit([] if walked else timeline.trees.stale())
    timeline.beat()


def _mount_again(sessions: Sessions) -> None:
    """What undo brought back may need a guard or a mask, and background processes wait for no command."""
    for session in sessions.running():
        with contextlib.suppress(SandgateError):
            session.prepare_again()


def _action(step: Step) -> str:
    if step.source:
        return "move back"
    return "remove" if step.wanted is None else "bring back" if step.now is None else "revert"


def _listed(reasons: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"path": path, "reason": reasons[path]} for path in sorted(reasons)[:_MOST_LISTED]]
