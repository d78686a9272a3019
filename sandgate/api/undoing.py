"""Undo for a caller that sees no plan first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sandgate import client
from sandgate.base.errors import Refused

_MOST_NAMED = 3


@dataclass(frozen=True)
class Undone:
    id: int
    """The command that was taken back."""
    command: str
    paths: tuple[str, ...]
    lost: Mapping[str, str]
    """Paths that undo does not cover, and so could not bring back, with the reason."""
    undo_id: int | None
    """Undo this one to have the changes again. None if there was nothing to change."""


def undo(root: Path, record: int | None, force: bool, env: Mapping[str, str]) -> Undone:
    plan = client.call("revert", env, root=str(root), record=record, force=force)
    by_hand = f"The user can run: sandgate undo {plan['id']}"
    if plan["kind"] == "outside" and not force:
        raise Refused(f"nothing was undone: {plan['id']} holds changes made outside the sandbox. {by_hand}")
    if plan["refused"]:
        named = "; ".join(f"{one['path']}: {one['reason']}" for one in plan["refused"][:_MOST_NAMED])
        more = ", and more" * (len(plan["refused"]) > _MOST_NAMED)
        raise Refused(f"nothing was undone ({named}{more}). {by_hand} --force")
    done = client.call(
        "revert", env, root=str(root), record=plan["id"], force=force, apply=True, shown=plan["plan"]
    )
    lost = {one["path"]: one["reason"] for one in done["impossible"]}
    paths = tuple(step["path"] for step in done["steps"] if step["path"] not in lost)
    return Undone(done["id"], done["command"], paths, lost, done["undo_id"] if done["steps"] else None)
