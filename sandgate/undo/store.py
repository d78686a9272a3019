"""One workspace's SQLite index: the latest snapshot, the records, and what each record changed.

Paths are from the workspace's top. Those in a git folder that lies outside it are absolute. Only the daemon
writes here, under the timeline's lock; the CLI reads beside it. A transaction takes in the journal first and
writes out new blobs last, so a committed row never names content that a killed daemon did not write.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.undo import blobs, schema
from sandgate.workspace import journal, snapshot
from sandgate.workspace.snapshot import Change, FileState

FILE = schema.FILE
PROTECTED_SECONDS = 3600
_WANTED = " UNION ALL ".join(
    f"SELECT {column}content FROM {table} WHERE {column}kind = 'file'"
    for table, column in (("entries", ""), ("changes", ""), ("changes", "new_"), ("steps", "new_"))
)


@dataclass(frozen=True)
class Record:
    id: int
    token: str
    kind: Literal["command", "edit", "unrecorded", "verdict", "background", "outside", "undo"]
    """`edit`: a call of an agent's file tool. `unrecorded`: undo was off. `outside`: the user's changes."""
    session: str
    command: str
    verdict: str
    state: str
    started: float
    ended: float | None
    status: int | None
    settled: bool
    """All its changes are recorded."""
    origin: float | None
    """When the command began that left a background record's processes."""
    target: int | None
    """What an undo reverted."""
    undone_by: int | None
    git: bytes | None
    """A digest of the git folders that it changed, as it left them."""
    shared_git: bool
    """A command ran in another worktree of the repository at the same time."""
    serving: float | None
    """When the first release found the command to be a server."""
    uncovered: list[str]
    """The folders that changed while it ran, and of which it holds nothing."""
    exact: bool
    """It holds what its own processes changed. Otherwise it holds all that changed while it ran."""
    parent: str | None
    """The token of the command whose processes made a background record."""
    parts: list[str]
    """The other worktrees and folders in whose histories it has a record, under the same token."""
    tried: Literal["running", "refused", "failed"] | None
    """What stopped an undo of it. While that lasts, an undo without an id passes over it."""
    turn: int | None
    targets: list[int]
    """What an undo reverted before `target`, if it was a rewind."""
    rewinds: int | None
    """The turn from which a rewind took everything back."""
    reached: list[str]
    """The servers outside the sandbox that it connected to, other than web servers."""
    hosts: list[str]
    refused: list[str]
    """All the hosts that it reached through the proxy, and those that it was refused."""
    held: list[str]
    """The control files of which it changed only the version that is held from the host."""

    @property
    def reverted(self) -> list[int]:
        """The ids of all that an undo reverted, oldest first."""
        return [] if self.target is None else [*self.targets, self.target]


class Step(NamedTuple):
    """One path that an undo is to change."""

    path: str
    now: FileState | None
    wanted: FileState | None
    source: str = ""
    """Where something that is not covered was moved to, and is to be moved back from."""


_COLUMNS = tuple(field.name for field in fields(Record))
_LISTS = ("uncovered", "parts", "targets", "reached", "hosts", "refused", "held")
_ENCODERS: dict[str, Callable[[Any], object]] = {"command": os.fsencode, **dict.fromkeys(_LISTS, json.dumps)}


class Store:
    def __init__(self, path: Path) -> None:
        with contextlib.ExitStack() as parts:
            self.folder = parts.enter_context(safefs.PrivateFolder(path))
            if not os.path.lexists(path / FILE):
                os.close(self.folder.open(FILE, os.O_RDWR | os.O_CREAT))  # SQLite's own files copy its mode.
            self.database = sqlite3.connect(path / FILE, timeout=30, check_same_thread=False)
            parts.callback(self.database.close)
            schema.upgrade(self.database, path)
            # A commit then survives a kill without waiting for the disk. `checkpoint` does that later.
            self.database.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")
            self.database.execute("PRAGMA journal_size_limit = 4000000")
            self.blobs = blobs.Blobs(self.folder, self.database)
            parts.callback(self.blobs.close)
            self.close = parts.pop_all().close

    def take_journal(self) -> None:
        with journal.taken(self.folder) as lines, self.database:
            for line in lines:
                self.write(line)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """It begins by taking in the journal, so that records are numbered in the order of their start."""
        self.take_journal()
        with self.database:
            yield
            self.blobs.flush()

    def entries(self) -> Iterator[tuple[str, FileState]]:
        kinds: dict[str, Any] = {}  # One string for each kind, not for each row.
        for path, kind, *rest in self.database.execute("SELECT * FROM entries"):
            yield os.fsdecode(path), FileState(kinds.setdefault(kind, kind), *rest)

    def set_entries(self, entries: Mapping[str, FileState | None]) -> None:
        self.database.executemany(
            "DELETE FROM entries WHERE path = ?",
            ((os.fsencode(path),) for path, entry in entries.items() if entry is None),
        )
        self.add_entries((path, entry) for path, entry in entries.items() if entry)

    def add_entries(self, entries: Iterable[tuple[str, FileState]]) -> None:
        self.database.executemany(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
            ((os.fsencode(path), *_row(entry), entry.stamp) for path, entry in entries),
        )

    def write(self, line: Mapping[str, Any]) -> None:
        """Make or amend the record that the line's token names, or add the turn that it begins."""
        if line.get("kind") == "turn":
            return self._write_turn(line)
        names = [name for name in line if name in _COLUMNS]
        values = [_ENCODERS[name](line[name]) if name in _ENCODERS else line[name] for name in names]
        assignments = ", ".join(f"{name} = ?" for name in names)
        update = f"UPDATE records SET {assignments} WHERE token = ?"
        if not self.database.execute(update, [*values, line["token"]]).rowcount and "kind" in line:
            marks = ", ".join("?" * len(names))
            self.database.execute(f"INSERT INTO records ({', '.join(names)}) VALUES ({marks})", values)
            self._join_turn(line)
        if "ended" in line:
            self.database.execute(
                "UPDATE records SET ended_after = (SELECT max(id) FROM records)"
                " WHERE token = ? AND ended_after IS NULL",
                (line["token"],),
            )

    def _write_turn(self, line: Mapping[str, Any]) -> None:
        # A turn's id is not to be skipped, as it would be by an insertion that is ignored.
        update = "UPDATE turns SET parts = ? WHERE token = ?"
        if not self.database.execute(update, (json.dumps(line["parts"]), line["token"])).rowcount:
            given = [line[name] for name in ("token", "session", "agent", "pid")]
            self.database.execute(
                "INSERT INTO turns SELECT NULL, ?, ?, ?, ?, ?, ?, coalesce(max(id), 0), ? FROM records",
                (*given, os.fsencode(line["label"]), line["started"], json.dumps(line["parts"])),
            )

    def _join_turn(self, line: Mapping[str, Any]) -> None:
        """A command of an agent's MCP server has a session of its own, and names the agent's process."""
        mark, value = ("pid", line["pid"]) if line.get("pid") else ("session", line.get("session"))
        if value:
            self.database.execute(
                f"""UPDATE records SET turn = coalesce(
                    (SELECT turn FROM records WHERE token = ?4),
                    (SELECT max(id) FROM turns WHERE {mark} = ?2 AND started <= ?3)
                ) WHERE token = ?1""",
                (line["token"], value, line.get("origin") or line.get("started"), line.get("parent")),
            )

    def records(self, where: str = "1", *values: object, order: str = "id", limit: int = -1) -> list[Record]:
        query = f"SELECT {', '.join(_COLUMNS)} FROM records WHERE {where} ORDER BY {order} LIMIT {limit}"
        return [_record(row) for row in self.database.execute(query, values)]

    def record(self, token: str) -> Record:
        return self.records("token = ?", token)[0]

    def choose(self, number: int) -> Record:
        found = self.records("id = ?", number)
        if not found:
            raise SandgateError(
                f"there is no record {number} in this workspace. Take an id from `sandgate log`"
            )
        return found[0]

    def not_undone(self) -> list[Record]:
        """The commands, edits and background records that hold changes and are not undone, the last first."""
        changed = "SELECT 1 FROM changes WHERE record = id AND (kind NOT NULL OR new_kind != 'left out')"
        where = "records.kind IN ('command', 'edit', 'background') AND undone_by IS NULL"
        # A background process counts as part of the command that started it.
        starter = "SELECT min(id) FROM records AS other WHERE other.started = records.origin"
        order = f"CASE WHEN origin IS NULL THEN id ELSE ({starter}) END DESC, id DESC"
        return self.records(
            f"{where} AND (coalesce(parts, held) NOT NULL OR EXISTS ({changed}))", order=order
        )

    def mark_undone(self, records: Iterable[Record], undone_by: int | None) -> None:
        """Undoing an undo puts its targets in force again, and so on down the chain."""
        chain = [(record, undone_by) for record in records]
        while chain:
            record, undone_by = chain.pop()
            # What its processes did after it ended goes with it.
            self.database.execute(
                """UPDATE records SET undone_by = ?1 WHERE parent = ?2
                AND (undone_by IS NULL OR undone_by = (SELECT undone_by FROM records WHERE token = ?2))""",
                (undone_by, record.token),
            )
            self.write({"token": record.token, "undone_by": undone_by})
            for number in record.reverted:
                chain += [(one, None if undone_by else record.id) for one in self.records("id = ?", number)]

    def conflicts(self, record: int) -> dict[str, int | None]:
        """Its paths that another changed too, with that one's record, or None for an unknown writer."""
        rows = self.database.execute("SELECT path, other FROM conflicts WHERE record = ?", (record,))
        return {os.fsdecode(path): other for path, other in rows}

    def add_conflicts(self, record: int, conflicts: Mapping[str, int | None]) -> None:
        rows = ((record, os.fsencode(path), other) for path, other in conflicts.items())
        self.database.executemany("INSERT OR IGNORE INTO conflicts VALUES (?, ?, ?)", rows)

    def last_changed_by(self, path: str, before: int) -> Record | None:
        """The last record to change `path` before the record `before`."""
        holds = "SELECT 1 FROM changes WHERE record = id AND path = ?"
        found = self.records(
            f"id < ? AND EXISTS ({holds})", before, os.fsencode(path), order="id DESC", limit=1
        )
        return found[0] if found else None

    def overlapping(self, record: Record) -> list[Record]:
        if record.kind not in ("command", "undo"):
            return []
        where = """kind IN ('command', 'undo') AND id != ?1 AND coalesce(ended_after, ?1) >= ?1
            AND id <= coalesce((SELECT ended_after FROM records WHERE id = ?1), id)"""
        found = self.records(where, record.id)
        # A server that was already up counts for no more than one that was started with `&`.
        return [other for other in found if other.serving is None or other.serving > record.started]

    def changes(self, record: int) -> dict[str, Change]:
        rows = self.database.execute("SELECT * FROM changes WHERE record = ?", (record,))
        return {os.fsdecode(row[1]): _change(row) for row in rows}

    def changes_since(self, record: int) -> Iterator[tuple[int, str, Change]]:
        """Those of this record and of all later ones, oldest first."""
        for row in self.database.execute(
            "SELECT * FROM changes WHERE record >= ? ORDER BY record", (record,)
        ):
            yield row[0], os.fsdecode(row[1]), _change(row)

    def add_changes(self, record: int, changes: Mapping[str, Change]) -> None:
        """A path that the record already holds keeps its earlier `before`."""
        earlier = self.changes(record)
        merged = {path: Change(earlier.get(path, new).before, new.after) for path, new in changes.items()}
        self.database.executemany(
            f"INSERT OR REPLACE INTO changes VALUES (?{', ?' * 11})",
            ((record, os.fsencode(path), *_row(old), *_row(new)) for path, (old, new) in merged.items()),
        )
        self.drop_changes(record, [path for path, change in merged.items() if snapshot.same(*change)])

    def drop_changes(self, record: int, paths: Iterable[str]) -> None:
        rows = ((record, os.fsencode(path)) for path in paths)
        self.database.executemany("DELETE FROM changes WHERE record = ? AND path = ?", rows)

    def steps(self, record: int) -> list[Step]:
        rows = self.database.execute("SELECT * FROM steps WHERE record = ?", (record,))
        return [Step(os.fsdecode(row[1]), *_change(row), os.fsdecode(row[12])) for row in rows]

    def set_steps(self, record: int, steps: Iterable[Step]) -> None:
        self.database.execute("DELETE FROM steps WHERE record = ?", (record,))
        self.database.executemany(
            f"INSERT INTO steps VALUES (?{', ?' * 12})",
            (
                (record, os.fsencode(s.path), *_row(s.now), *_row(s.wanted), os.fsencode(s.source))
                for s in steps
            ),
        )

    def damage(self) -> tuple[list[str], list[int]]:
        """The files of the snapshot, and the records, that need a copy which is missing or damaged."""
        lost = self.blobs.damaged(_WANTED)
        if not lost:
            return [], []
        files = [path for path, entry in self.entries() if entry.kind == "file" and entry.content in lost]
        rows = self.database.execute("SELECT record, content FROM changes WHERE kind = 'file'")
        return files, sorted({record for record, content in rows if content in lost})

    def history_bytes(self, only: str = "1") -> int:
        """The size of what is stored only for the sake of earlier versions, or of the changes `only`."""
        others = f"SELECT content FROM changes WHERE kind = 'file' AND NOT ({only})"
        return self.blobs.bytes_besides(f"SELECT content FROM entries UNION ALL {others}")

    def earlier_versions(self) -> dict[str, tuple[int, int]]:
        """For each file that has any, the size of all of them and of the largest."""
        query = "SELECT path, sum(size), max(size) FROM changes WHERE kind = 'file' GROUP BY path"
        return {os.fsdecode(path): (total, largest) for path, total, largest in self.database.execute(query)}

    def may_need_pruning(self, max_seconds: float, max_bytes: int) -> bool:
        oldest = time.time() - max(max_seconds, PROTECTED_SECONDS)
        (size,) = self.database.execute("SELECT total(size) FROM changes WHERE kind = 'file'").fetchone()
        return size > max_bytes or bool(
            self.records("settled AND coalesce(ended, started) < ?", oldest, limit=1)
        )

    def clear_if_unused(self) -> None:
        """Remove the copies that a first snapshot left when it was cut short. It works on a full disk."""
        used = self.database.execute(f"{_WANTED} LIMIT 1").fetchone()
        if not used and (packs := [name for name in self.folder.names() if name.endswith(".pack")]):
            for name in packs:
                self.folder.remove(name)
            self.blobs.collect(_WANTED)

    def prune(self, max_seconds: float, max_bytes: int) -> bool:
        """Drop the oldest records, but none of the last hour. Returns whether the rest fits."""
        now = time.time()
        oldest = now - max(max_seconds, PROTECTED_SECONDS)
        with self.transaction():
            for table in ("turns", "pending_edits"):
                self.database.execute(f"DELETE FROM {table} WHERE started < ?", (oldest,))
        self._drop("coalesce(ended, started) < ?", oldest)
        while self.history_bytes() > max_bytes:
            old = self.records("settled AND coalesce(ended, started) < ?", now - PROTECTED_SECONDS)
            if not old:
                return False
            self._drop(
                "id <= ? AND coalesce(ended, started) < ?", old[len(old) // 8].id, now - PROTECTED_SECONDS
            )
        return True

    def _drop(self, where: str, *values: object) -> None:
        with self.transaction():
            query = f"SELECT max(turn) FROM records WHERE settled AND {where}"
            (last_turn,) = self.database.execute(query, values).fetchone()
            self.database.execute(f"DELETE FROM records WHERE settled AND {where}", values)
            self.database.execute("DELETE FROM changes WHERE record NOT IN (SELECT id FROM records)")
            # A turn that has lost a record cannot be rewound whole, and nor can those before it.
            self.database.execute("DELETE FROM turns WHERE id <= ?", (last_turn,))
        self.blobs.collect(_WANTED)


def checkpoint(path: Path) -> None:
    """Put what was committed on the disk, through a connection of its own, so that no writer waits."""
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path / FILE)) as database:
        database.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _record(row: tuple[Any, ...]) -> Record:
    stored = Record(*row)
    lists = {name: json.loads(row[_COLUMNS.index(name)] or "[]") for name in _LISTS}
    return replace(stored, command=os.fsdecode(stored.command), **lists)


def _row(entry: FileState | None) -> tuple[Any, ...]:
    return (None,) * 5 if entry is None else (*entry[:4], entry.inode % (1 << 63))


def _change(row: tuple[Any, ...]) -> Change:
    return Change(FileState(*row[2:7]) if row[2] else None, FileState(*row[7:12]) if row[7] else None)
