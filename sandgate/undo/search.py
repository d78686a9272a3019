"""Finds records a page at a time. However large the history or a record, little of either is read."""

import os
from typing import NamedTuple

from sandgate.undo.store import Record, Store

FILTERS = {
    "all": "1",
    "changed": "EXISTS (SELECT 1 FROM changes WHERE record = id)",
    "failed": "status != 0 OR state IN ('timed_out', 'abandoned', 'lost')",
    "network": "hosts != '[]' OR refused != '[]'",
    "refused": "refused != '[]' OR verdict = 'deny'",
    "outside": "verdict IN ('host', 'ask', 'tool')",
    "edits": "kind = 'edit' OR verdict = 'edit'",
    "undone": "undone_by NOT NULL",
}
_HOLDS = "instr(lower(CAST({} AS TEXT)), lower(?2))".format
_MATCHES = f"""?2 = '' OR {_HOLDS("command")} OR {_HOLDS("hosts")} OR {_HOLDS("refused")}
    OR turn IN (SELECT id FROM turns WHERE {_HOLDS("label")})
    OR EXISTS (SELECT 1 FROM changes WHERE record = id AND {_HOLDS("path")})"""
_IN_GIT = "(instr('/' || CAST(path AS TEXT), '/.git/') OR CAST(path AS TEXT) LIKE '/%')"


class Extent(NamedTuple):
    files: int
    first: list[tuple[str, str]]
    """Some of those, each with what happened to it."""
    git: bool
    """It changed git's own files too, which are not counted."""


def records(store: Store, text: str, only: str, before: int | None, limit: int) -> list[Record]:
    """Newest first. `text` is looked for in commands, prompts, paths and hosts; `only` names a filter."""
    listed = "(kind != 'outside' OR state = 'listed') AND id < coalesce(?1, id + 1)"
    where = f"{listed} AND ({FILTERS[only]}) AND ({_MATCHES})"
    return store.records(where, before, text, order="id DESC", limit=limit)


def extent(store: Store, record: int, named: int) -> Extent:
    count = f"SELECT count(*), total({_IN_GIT}) FROM changes WHERE record = ?"
    paths, in_git = store.database.execute(count, (record,)).fetchone()
    rows = store.database.execute(
        f"""SELECT path, CASE WHEN kind IS NULL THEN 'added' WHEN new_kind IS NULL THEN 'deleted'
            ELSE 'modified' END FROM changes WHERE record = ? AND NOT {_IN_GIT} ORDER BY path LIMIT ?""",
        (record, named),
    )
    return Extent(paths - int(in_git), [(os.fsdecode(path), change) for path, change in rows], bool(in_git))
