"""What undo and rewind share: locking the histories of several folders, and carrying out a plan for each."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import heartbeat, removed_folders, reverting
from sandgate.undo.planning import Plan
from sandgate.undo.store import Record, Step
from sandgate.undo.timeline import Timeline
from sandgate.workspace import access, journal, locate

_MOST_LISTED = 10_000


class FolderPlan(NamedTuple):
    timeline: Timeline
    plan: Plan
    prefix: str
    """The folder, unless it is the workspace."""
    undone: list[Record]
    """The records that the plan takes back."""

    def name(self, path: str) -> str:
        return os.path.join(self.prefix and self.timeline.workspace.root, path)


def locked(sessions: Sessions, request: Request, root: str) -> contextlib.AbstractContextManager[Timeline]:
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


def lock_all(
    stack: contextlib.ExitStack, sessions: Sessions, request: Request, roots: Iterable[str]
) -> dict[str, Timeline]:
    """Those that exist, each brought up to date. The caller must hold none of them.

    The folder of a worktree that a command removed is made again, and stays if anything is put in it.
    """
    folders, roots = sessions.folders.for_caller(request.env), sorted(roots)
    made = [root for root in roots if removed_folders.make_again(folders, root)]
    places = {root: locked(sessions, request, root) for root in roots if os.path.exists(root)}
    timelines = {root: stack.enter_context(place) for root, place in places.items()}
    for root in made:
        stack.callback(removed_folders.remove_if_empty, timelines[root])
    for timeline in timelines.values():
        look_closely(timeline)
        timeline.store.take_journal()
    return timelines


def look_closely(timeline: Timeline) -> None:
    walked = timeline.open_trees is None
    timeline.trees.configure(timeline.settings)
    timeline.audit([] if walked else timeline.trees.stale())
    timeline.beat()


def digest(parts: list[FolderPlan], shown: str | None) -> str:
    """Raises SandgateError unless the plan is the one that was `shown`, if any was."""
    summary = [(one.path, one.now and one.now[:4], one.wanted and one.wanted[:4]) for one in _steps(parts)]
    found = hashlib.sha256(ascii(summary).encode()).hexdigest()
    if shown not in (None, found):
        raise SandgateError("the workspace has changed since that plan, so nothing was done. Run it again")
    return found


def carry_out(parts: list[FolderPlan], text: str, **marks: object) -> tuple[int, dict[str, str]]:
    """The workspace's part goes last, so a command that is marked as undone is undone everywhere.

    `marks` go into the workspace's new record.
    """
    token, others, made, failures = os.urandom(8).hex(), list[str](), 0, dict[str, str]()
    whole = not any(part.plan.refused for part in parts)
    for part in sorted(parts, key=lambda part: not part.prefix):
        if part.prefix and not part.plan.steps:
            continue
        fields = {} if part.prefix else marks | ({"parts": others} if others else {})
        undone = part.undone if part.prefix or part.plan.refused or (whole and not failures) else []
        made, failed = reverting.carry_out(part.timeline, part.plan, text, undone, token=token, **fields)
        failures |= {part.name(path): why for path, why in failed.items()}
        others.append(part.prefix)
    return made, failures


def mount_again(sessions: Sessions, parts: list[FolderPlan]) -> None:
    """What undo brought back may need a guard or a mask, and background processes wait for no command."""
    changed = [part.timeline.workspace for part in parts if part.plan.steps]
    folders = {str(folder) for one in changed for folder in (one.place, one.common_dir) if folder}
    for session in sessions.running():
        with contextlib.suppress(SandgateError):
            session.prepare_again(folders)


def answer(parts: list[FolderPlan], plan: str, made: int | None, failures: dict[str, str]) -> dict[str, Any]:
    """The keys that every plan's answer has."""
    steps = _steps(parts)
    merged = {part.name(path) for part in parts for path in part.plan.merged}
    refused, impossible, kept = (
        {part.name(path): why for part in parts for path, why in getattr(part.plan, name).items()}
        for name in ("refused", "impossible", "kept")
    )
    return {
        "plan": plan,
        "applied": made is not None,
        "undo_id": made,
        "step_count": len(steps),
        "steps": [
            {"path": step.path, "action": "merge" if step.path in merged else _action(step)}
            for step in steps[:_MOST_LISTED]
        ],
        "refused": _listed(refused),
        "forceable": any(part.plan.refused.keys() - part.plan.in_use for part in parts),
        "impossible": _listed(impossible | failures),
        "kept": _listed(kept),
    }


def _steps(parts: list[FolderPlan]) -> list[Step]:
    steps = [step._replace(path=part.name(step.path)) for part in parts for step in part.plan.steps.values()]
    return sorted(steps, key=lambda step: step.path)


def _action(step: Step) -> str:
    if step.source:
        return "move back"
    return "remove" if step.wanted is None else "bring back" if step.now is None else "revert"


def _listed(reasons: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"path": path, "reason": reasons[path]} for path in sorted(reasons)[:_MOST_LISTED]]
