"""The daemon's side of `sandgate rewind`."""

import contextlib
from collections.abc import Mapping
from typing import Any

from sandgate.base.errors import SandgateError
from sandgate.daemon import histories
from sandgate.daemon.histories import FolderPlan
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import irreversible, rewinding, selection, turns
from sandgate.undo.importance import Ranking
from sandgate.undo.store import Record, Store
from sandgate.undo.timeline import Timeline
from sandgate.undo.turns import Turn


def rewind(
    sessions: Sessions,
    request: Request,
    root: str,
    turn: int | None = None,
    force: bool = False,
    apply: bool = False,
    shown: str | None = None,
) -> dict[str, Any]:
    """Plan to take back a turn and its conversation's later ones; with `apply`, do so.

    `shown` is the digest of a plan that the user agreed to. No other is then carried out.
    """
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(histories.locked(sessions, request, root))
        if turn is None and not home.settings.enabled:
            raise SandgateError("undo.enabled is false here. To rewind an earlier turn, name it")
        histories.look_closely(home)
        home.store.take_journal()
        ranking = Ranking(home.workspace, home.folders)
        first = turns.last(home.store, ranking) if turn is None else turns.choose(home.store, turn)
        taken = turns.find(home.store, "session = ? AND id >= ?", first.session, first.id)
        folders = {folder for one in taken for folder in one.parts}
        folders |= {folder for one in turns.in_force(home.store, taken) for folder in one.parts}
        folders.discard(root)
        timelines = {root: home}
        if folders:
            stack.close()
            timelines = histories.lock_all(stack, sessions, request, {root, *folders})
        store = timelines[root].store
        found = _records(timelines, root, taken)
        parts = [
            FolderPlan(
                timelines[place],
                rewinding.plan(timelines[place], work, force=force),
                "" if place == root else place,
                [one for one in work if one.settled and _holds_any(timelines[place].store, one)],
            )
            for place, records in found.items()
            for work in [[one for one in records if turns.is_work(one) and not one.undone_by]]
        ]
        parts[0].plan.impossible |= dict.fromkeys(folders - timelines.keys(), "that folder is gone")
        doubtful = [one.id for one in parts[0].undone if selection.is_doubtful(one)]
        if doubtful and turn is None and apply:
            raise SandgateError(
                f"record {doubtful[0]} may hold your own edits, since it is not known who wrote while it "
                f"ran. Check `sandgate diff --turn {first.id}`, then run `sandgate rewind {first.id}`"
            )
        digest = histories.digest(parts, shown if apply else None)
        answer = {
            "turn": first.id,
            "turns": [_named(one) for one in taken],
            "other_turns": [
                _named(one)
                for one in turns.find(store, "session != ? AND id > ?", first.session, first.id)
                if turns.changes(store, turns.in_force(store, [one]))
            ],
            "records": [one.id for one in parts[0].undone],
            "doubtful": doubtful,
            "irreversible": _irreversible(timelines, found),
        }
        refused = any(part.plan.refused for part in parts)
        # A turn with nothing left to revert is marked all the same, or it would hide those before it.
        spent = not refused and (parts[0].undone or (folders and not turns.rewound_by(store, first)))
        made, failures = None, dict[str, str]()
        if apply and (spent or any(part.plan.steps for part in parts)):
            marks = {} if refused else {"rewinds": first.id}
            made, failures = histories.carry_out(parts, f"sandgate rewind {first.id}", **marks)
    if made is not None:
        histories.mount_again(sessions, parts)
    return answer | histories.answer(parts, digest, made, failures)


def _records(timelines: Mapping[str, Timeline], root: str, taken: list[Turn]) -> dict[str, list[Record]]:
    """The turns' records in each folder, the workspace first."""
    found: dict[str, dict[int, Record]] = {root: {}}
    for place, timeline in timelines.items():
        rows = [row for turn in taken for row in turns.find(timeline.store, "token = ?", turn.token)]
        found[place] = {one.id: one for row in rows for one in turns.records(timeline.store, row)}
    for record in [one for records in found.values() for one in records.values()]:
        for place in timelines.keys() & record.parts:
            family = timelines[place].store.records("token = ?1 OR parent = ?1", record.token)
            found[place] |= {one.id: one for one in family}
    return {place: [records[number] for number in sorted(records)] for place, records in found.items()}


def _holds_any(store: Store, record: Record) -> bool:
    return bool(record.parts or record.held or store.changes(record.id))


def _named(turn: Turn) -> dict[str, Any]:
    return {"id": turn.id, "prompt": turn.label, "agent": turn.agent}


def _irreversible(
    timelines: Mapping[str, Timeline], found: Mapping[str, list[Record]]
) -> list[dict[str, str]]:
    """One line for each command. One that was asked about and then ran has two records."""
    reasons = {
        record.command: reason
        for place, records in found.items()
        for record in records
        if (reason := irreversible.reason(timelines[place].store, record))
    }
    return [{"command": command, "reason": reason} for command, reason in reasons.items()]
