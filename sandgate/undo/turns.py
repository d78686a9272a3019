"""Turns: what an agent did between one prompt of the user's and the next.

A turn arrives as a line of the journal, so a prompt waits for no lock. A new record joins the last turn that
its session began before it, and a background record joins its command's. A turn that works in several folders
has a row in the history of each, under one token.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

from sandgate.base.errors import SandgateError
from sandgate.undo import selection
from sandgate.undo.importance import Importance, Ranking
from sandgate.undo.store import Record, Store
from sandgate.workspace.snapshot import Change, same


@dataclass(frozen=True)
class Turn:
    id: int
    token: str
    session: str
    agent: str
    label: str
    """The prompt's first words, with secrets masked."""
    started: float
    after: int
    """The id of the latest record when it began."""
    parts: list[str]
    """The other folders in whose histories it has a row."""


def find(store: Store, where: str = "1", *values: object, limit: int = -1) -> list[Turn]:
    """The last `limit` turns that match, oldest first."""
    columns = "id, token, session, agent, label, started, after, parts"
    query = f"SELECT {columns} FROM turns WHERE {where} ORDER BY id DESC LIMIT {limit}"
    rows = store.database.execute(query, values).fetchall()
    return [_turn(*row) for row in reversed(rows)]


def choose(store: Store, number: int) -> Turn:
    if not (found := find(store, "id = ?", number) if abs(number) < 1 << 63 else []):
        raise SandgateError(f"there is no turn {number} in this workspace. See `sandgate log --turns`")
    return found[0]


def last(store: Store, ranking: Ranking, session: str | None = None) -> Turn:
    """The last turn that has anything left to take back, of any session or of this one."""
    known = find(store, "?1 IS NULL OR session = ?1", session and session[:12])
    for turn in reversed(known):
        # A command that is still running stays in force, but a rewind has dealt with what it did so far.
        rewound = rewound_by(store, turn)
        left = [one for one in in_force(store, [turn]) if not rewound or (one.settled and one.id > rewound)]
        if (turn.parts and not rewound) or any(one.parts for one in left):
            return turn
        # A watcher builds again after each rewind, also under names that say nothing.
        rebuilt = rewound and all(one.kind == "background" for one in left)
        if selection.matters(
            ranking, changes(store, left), Importance.OWN if rebuilt else Importance.IGNORED
        ):
            return turn
    if known:
        raise SandgateError("no turn has changes left to rewind here. See `sandgate log --turns`")
    raise SandgateError(
        "no agent's prompt has begun a turn here. To take back one command, run `sandgate undo`"
    )


def records(store: Store, turn: Turn) -> list[Record]:
    return store.records("turn = ? AND kind NOT IN ('outside', 'undo')", turn.id)


def in_force(store: Store, turns: list[Turn]) -> list[Record]:
    """Their records that can hold changes and are not undone, oldest first."""
    found = [one for turn in turns for one in records(store, turn) if is_work(one) and not one.undone_by]
    return sorted(found, key=lambda record: record.id)


def is_work(record: Record) -> bool:
    return record.kind in ("command", "background", "edit")


def changes(store: Store, among: list[Record]) -> dict[str, Change]:
    """From before the first of these records to after the last."""
    found: dict[str, Change] = {}
    for record in among:
        for path, change in store.changes(record.id).items():
            found[path] = Change(found.get(path, change).before, change.after)
    return {path: found[path] for path in sorted(found) if not same(*found[path])}


def rewound_by(store: Store, turn: Turn) -> int | None:
    """The last rewind in force that took it back and was refused nothing."""
    where = "rewinds IN (SELECT id FROM turns WHERE session = ? AND id <= ?) AND id > ? AND undone_by IS NULL"
    found = store.records(where, turn.session, turn.id, turn.after, order="id DESC", limit=1)
    return found[0].id if found else None


def _turn(*row: Any) -> Turn:
    number, token, session, agent, label, started, after, parts = row
    return Turn(number, token, session, agent, os.fsdecode(label), started, after, json.loads(parts or "[]"))
