"""The daemon's side of `sandgate log`, `diff`, `undo` and `restore`. It alone writes to a history."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import heartbeat, planning, reverting
from sandgate.undo.store import Record, Step
from sandgate.undo.timeline import Timeline
from sandgate.workspace import access, journal, locate

_MOST_LISTED = 10_000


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
    with _timeline(sessions, request, root) as timeline:
        if record is None and not timeline.settings.enabled:
            raise SandgateError("undo.enabled is false here. To undo an earlier command, name its id")
        timeline.store.take_journal()
        if record is not None and path is None:
            _check_undoable(timeline.store.records("id = ?", record))
        _look_closely(timeline)
        chosen = timeline.store.choose(record)
        if not chosen.settled:
            raise SandgateError(f"command {chosen.id} is still running. Wait for it, or run `sandgate stop`")
        if path is not None:
            plan, text = planning.restore(timeline, chosen, path, force=force), f"restore {path or '.'} --at"
        else:
            plan, text = planning.undo(timeline, chosen, force=force), "undo"
        steps = [plan.steps[name] for name in sorted(plan.steps)]
        summary = [(step.path, step.now and step.now[:4], step.wanted and step.wanted[:4]) for step in steps]
        digest = hashlib.sha256(ascii(summary).encode()).hexdigest()
        if apply and shown not in (None, digest):
            raise SandgateError(
                "the workspace has changed since that plan, so nothing was done. Run it again"
            )
        made, failures = None, dict[str, str]()
        # A record with nothing left to revert is marked all the same, or it would hide those before it.
        pending = chosen.undone_by is None and timeline.store.changes(chosen.id)
        spent = path is None and not plan.refused and (plan.impossible or pending)
        if apply and (steps or spent):
            undone = chosen if path is None else None
            made, failures = reverting.carry_out(timeline, plan, f"sandgate {text} {chosen.id}", undone)
    if made is not None:
        _mount_again(sessions)
    return {
        "id": chosen.id,
        "kind": chosen.kind,
        "command": chosen.command,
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
