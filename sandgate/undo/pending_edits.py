"""The calls of an agent's file tools that have been announced, and have not reported back.

Such a call may wait at a prompt for minutes, and one that the user refuses never reports. So what changes at
its paths meanwhile is recorded under its token as the user's own work, and becomes an edit only when the call
reports success. The calls are stored, so they outlast the daemon. All of this needs the timeline's lock.
"""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sandgate.base.folders import within
from sandgate.undo.store import Store
from sandgate.workspace.snapshot import Change


class PendingEdit(NamedTuple):
    token: str
    session: str
    call: str
    """The agent's id for the call, if it gives one."""
    paths: list[str]
    started: float


def add(store: Store, edit: PendingEdit) -> None:
    row = (edit.token, edit.session, edit.call, json.dumps(edit.paths), edit.started)
    store.database.execute("INSERT INTO pending_edits VALUES (?, ?, ?, ?, ?)", row)


def latest_first(store: Store) -> list[PendingEdit]:
    rows = store.database.execute("SELECT * FROM pending_edits ORDER BY rowid DESC")
    return [
        PendingEdit(token, session, call, json.loads(paths), at) for token, session, call, paths, at in rows
    ]


def drop(store: Store, edits: Collection[PendingEdit]) -> None:
    store.database.executemany("DELETE FROM pending_edits WHERE token = ?", [(one.token,) for one in edits])


def takers(store: Store, changes: Mapping[str, Change], since: float) -> dict[str, PendingEdit]:
    """For each of these changes that a call begun after `since` may have made, the latest such call."""
    found: dict[str, PendingEdit] = {}
    for edit in latest_first(store):
        if edit.started < since:
            continue
        own = store.records("token = ?", edit.token)
        for path, (before, after) in changes.items():
            # A tool makes the folders above a new file.
            made = before is None and after is not None and after.kind == "folder"
            if path in edit.paths or (made and any(within(named, path) for named in edit.paths)):
                # A path's records stay in the order of its changes.
                last = store.last_changed_by(path, 1 << 62) if own else None
                if last is None or last.id <= own[0].id:
                    found.setdefault(path, edit)
    return found
