"""The tables of a workspace's index, as the steps that lead from an empty database to today's version.

A new index takes every step and an older one those that it lacks, so both end up alike. All pending steps
and the new version number are one transaction, and touch no other file: a kill leaves the old version whole.
A step never changes once it is released.
"""

import contextlib
import sqlite3
from pathlib import Path

from sandgate.base.errors import SandgateError

FILE = "index.sqlite"
EXTENT = "SELECT pack, start, size, compressed FROM blobs WHERE digest = ?"
_PAIR = """record INT, path BLOB, kind, mode, size, content, inode,
    new_kind, new_mode, new_size, new_content, new_inode"""
_TO_1 = [
    "CREATE TABLE blobs (digest BLOB PRIMARY KEY, pack INT, start INT, size INT) WITHOUT ROWID",
    "CREATE TABLE entries (path BLOB PRIMARY KEY, kind, mode, size, content, inode, stamp) WITHOUT ROWID",
    """CREATE TABLE records (
        id INTEGER PRIMARY KEY AUTOINCREMENT, token UNIQUE, kind, session, command, verdict, state, started,
        ended, status, settled DEFAULT 0, origin, target, undone_by, git, shared_git DEFAULT 0, serving
    )""",
    "CREATE INDEX by_end ON records (ended)",
    f"CREATE TABLE changes ({_PAIR}, PRIMARY KEY (record, path)) WITHOUT ROWID",
    f"CREATE TABLE steps ({_PAIR}, source BLOB)",
]
_TO_2 = ["ALTER TABLE records ADD COLUMN uncovered"]
_TO_3 = [
    "CREATE TABLE gaps (path BLOB PRIMARY KEY, cause, bound, since) WITHOUT ROWID",
    "CREATE TABLE warnings (topic PRIMARY KEY, text BLOB) WITHOUT ROWID",
    "ALTER TABLE blobs ADD COLUMN compressed DEFAULT 0",
    "CREATE TABLE lists (digest BLOB PRIMARY KEY, parts BLOB)",
    "CREATE INDEX by_start ON records (started)",
    # The id of the latest record when this one ended. Unlike a time, it cannot step back.
    "ALTER TABLE records ADD COLUMN ended_after",
    """UPDATE records SET ended_after = max(id, coalesce((
        SELECT id FROM records AS other WHERE other.started < records.ended ORDER BY started DESC LIMIT 1
    ), 0)) WHERE ended NOT NULL""",
    *(f"ALTER TABLE records ADD COLUMN {name}" for name in ("exact", "parent", "parts", "tried")),
    "CREATE INDEX by_parent ON records (parent) WHERE parent NOT NULL",
    "CREATE TABLE conflicts (record INT, path BLOB, other INT, PRIMARY KEY (record, path)) WITHOUT ROWID",
    """CREATE TRIGGER drop_conflicts AFTER DELETE ON records
        BEGIN DELETE FROM conflicts WHERE record = old.id; END""",
    *(f"ALTER TABLE records ADD COLUMN {name}" for name in ("turn", "targets", "rewinds", "reached")),
    """CREATE TABLE turns (
        id INTEGER PRIMARY KEY AUTOINCREMENT, token UNIQUE, session, agent, pid, label, started, after, parts
    )""",
    "CREATE INDEX by_session ON turns (session)",
    "CREATE INDEX by_turn ON records (turn) WHERE turn NOT NULL",
    "CREATE INDEX by_rewind ON records (rewinds) WHERE rewinds NOT NULL",
    "CREATE TABLE pending_edits (token PRIMARY KEY, session, call, paths, started)",
    *(f"ALTER TABLE records ADD COLUMN {name}" for name in ("hosts", "refused", "held")),
]
STEPS = [_TO_1, _TO_2, _TO_3]
VERSION = len(STEPS)


def upgrade(database: sqlite3.Connection, place: Path) -> None:
    """Bring the index of the history at `place` to today's version."""
    version = _version(database, place)
    if version == VERSION:
        return
    if not version:
        database.executescript(
            "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL"
        )
    with database:
        database.execute("BEGIN IMMEDIATE")
        for step in STEPS[_version(database, place) :]:  # Another process may have been first.
            for statement in step:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {VERSION}")


def reading(place: Path) -> contextlib.AbstractContextManager[sqlite3.Connection]:
    """Another history's index, as it is."""
    address = f"{(place / FILE).as_uri()}?mode=ro"
    return contextlib.closing(sqlite3.connect(address, uri=True, timeout=1, check_same_thread=False))


def _version(database: sqlite3.Connection, place: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise SandgateError(f"{place} is from a newer Sandgate. Upgrade, or remove it")
    return version
