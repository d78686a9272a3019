"""Records and turns as JSON, for `sandgate log` and the daemon's other clients."""

from collections.abc import Mapping
from typing import Any

from sandgate.undo import turns
from sandgate.undo.store import Record, Store
from sandgate.undo.turns import Turn
from sandgate.workspace.snapshot import Change

_LISTED = "(kind != 'outside' OR state = 'listed')"


def of_records(store: Store, limit: int = 0, turn: int | None = None) -> list[dict[str, Any]]:
    """The last `limit`, or all for 0, oldest first."""
    if turn is not None:
        found = turns.records(store, turns.choose(store, turn))[-limit:]
    else:
        found = store.records(_LISTED, order="id DESC", limit=limit or -1)[::-1]
    return [_of_record(store, record) for record in found]


def of_records_folded(store: Store, limit: int) -> list[dict[str, Any]]:
    """As `of_records`, but a command's last background record stands for all, and `last_of` counts them.

    A watcher makes one with each rebuild, and they would push every command off the screen.
    """
    groups = "FROM records WHERE kind = 'background' GROUP BY coalesce(parent, origin, id)"
    counts = dict(store.database.execute(f"SELECT max(id), count(*) {groups}"))
    where = f"{_LISTED} AND (kind != 'background' OR id IN (SELECT max(id) {groups}))"
    found = store.records(where, order="id DESC", limit=limit)[::-1]
    return [_of_record(store, record) | {"last_of": counts.get(record.id, 1)} for record in found]


def of_turns(store: Store, limit: int = 0) -> list[dict[str, Any]]:
    """The last `limit`, or all for 0, oldest first."""
    return [_of_turn(store, turn) for turn in turns.find(store, limit=limit or -1)]


def describe(change: Change) -> str:
    return "added" if change.before is None else "deleted" if change.after is None else "modified"


def _of_record(store: Store, record: Record) -> dict[str, Any]:
    changes = store.changes(record.id)
    return {
        "id": record.id,
        "kind": record.kind,
        "command": record.command,
        "session": record.session,
        "turn": record.turn if record.kind != "outside" else None,
        "verdict": record.verdict or None,
        "state": record.state if record.kind in ("command", "edit", "unrecorded", "undo") else None,
        "answer": (record.state or None) if record.verdict == "ask" else None,
        "status": record.status,
        "started": record.started,
        "ended": record.ended,
        "changes": _listed(changes),
        "overlaps": [other.id for other in store.overlapping(record)],
        "undone_by": record.undone_by,
        "exact": bool(record.exact),
        "conflicts": sorted(store.conflicts(record.id).keys() & changes.keys()),
        "parts": record.parts,
        "hosts": record.hosts,
        "refused": record.refused,
    }


def _of_turn(store: Store, turn: Turn) -> dict[str, Any]:
    records = turns.records(store, turn)
    return {
        "id": turn.id,
        "prompt": turn.label,
        "agent": turn.agent,
        "session": turn.session,
        "started": turn.started,
        "records": [record.id for record in records],
        "changes": _listed(turns.changes(store, records)),
        "parts": sorted({*turn.parts, *(part for record in records for part in record.parts)}),
        "rewound_by": turns.rewound_by(store, turn),
    }


def _listed(changes: Mapping[str, Change]) -> list[dict[str, str]]:
    return [{"path": path, "change": describe(change)} for path, change in changes.items()]


def git_folder(path: str) -> str | None:
    """For showing a git folder's many files as one line."""
    head, found, _ = f"/{path}".partition("/.git/")
    return f"{head}/.git"[1:] if found else None
