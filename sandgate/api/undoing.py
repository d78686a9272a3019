"""Undo and rewind for a caller that sees no plan first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandgate import client
from sandgate.base.errors import Refused, SandgateError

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


@dataclass(frozen=True)
class Turn:
    """What an agent did between one prompt and the next."""

    id: int
    prompt: str
    """Its first words, with secrets masked."""
    agent: str
    paths: tuple[str, ...]
    rewound: bool


@dataclass(frozen=True)
class Rewound:
    turns: tuple[int, ...]
    """Those that were taken back, oldest first."""
    paths: tuple[str, ...]
    lost: Mapping[str, str]
    """Paths that undo does not cover, and so could not bring back, with the reason."""
    irreversible: Mapping[str, str]
    """Commands that acted beyond the workspace, such as a push, with what stays of each."""
    undo_id: int | None
    """Undo this one to have the changes again. None if nothing was changed."""


def turns(root: Path, limit: int, env: Mapping[str, str]) -> list[Turn]:
    if not 0 <= limit <= 10**9:
        raise SandgateError(f"limit is a number of turns, or 0 for all, not {limit}")
    return [
        Turn(
            one["id"],
            one["prompt"],
            one["agent"],
            tuple(change["path"] for change in one["changes"]),
            one["rewound_by"] is not None,
        )
        for one in client.call("turns", env, root=str(root), limit=limit)
    ]


def rewind(root: Path, turn: int | None, force: bool, dry_run: bool, env: Mapping[str, str]) -> Rewound:
    done = plan = client.call("rewind", env, root=str(root), turn=turn, force=force)
    by_hand = f"The user can run: sandgate rewind {plan['turn']}"
    _check(plan, by_hand)
    if plan["doubtful"] and turn is None and not dry_run:
        raise Refused(
            f"nothing was undone: record {plan['doubtful'][0]} may hold the user's edits. {by_hand}"
        )
    if not dry_run:
        done = client.call(
            "rewind", env, root=str(root), turn=plan["turn"], force=force, apply=True, shown=plan["plan"]
        )
    irreversible = {one["command"]: one["reason"] for one in done["irreversible"]}
    paths, lost, undo_id = _outcome(done)
    return Rewound(tuple(one["id"] for one in done["turns"]), paths, lost, irreversible, undo_id)


def undo(root: Path, record: int | None, force: bool, env: Mapping[str, str]) -> Undone:
    plan = client.call("revert", env, root=str(root), record=record, force=force)
    by_hand = f"The user can run: sandgate undo {plan['id']}"
    if plan["kind"] == "outside" and not force:
        raise Refused(f"nothing was undone: {plan['id']} holds changes made outside the sandbox. {by_hand}")
    _check(plan, by_hand)
    done = client.call(
        "revert", env, root=str(root), record=plan["id"], force=force, apply=True, shown=plan["plan"]
    )
    return Undone(done["id"], done["command"], *_outcome(done))


def _check(plan: dict[str, Any], by_hand: str) -> None:
    if plan["refused"]:
        named = "; ".join(f"{one['path']}: {one['reason']}" for one in plan["refused"][:_MOST_NAMED])
        more = ", and more" * (len(plan["refused"]) > _MOST_NAMED)
        raise Refused(f"nothing was undone ({named}{more}). {by_hand} --force")


def _outcome(done: dict[str, Any]) -> tuple[tuple[str, ...], dict[str, str], int | None]:
    lost = {one["path"]: one["reason"] for one in done["impossible"]}
    paths = tuple(step["path"] for step in done["steps"] if step["path"] not in lost)
    return paths, lost, done["undo_id"] if done["steps"] else None
