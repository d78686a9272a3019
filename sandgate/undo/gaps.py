"""What a history does not cover, and why. The daemon writes it, and `doctor` and `status` read it."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from sandgate.base.errors import SandgateError
from sandgate.undo import databases, schema
from sandgate.workspace.snapshot import COVERED

Cause = Literal["files", "size", "history", "disk"]
SETTINGS: dict[Cause, str] = {"files": "max_files", "size": "max_workspace_mb", "history": "max_history_mb"}
_BY_RULE = {
    "left out": "regenerable or skipped",
    "large": "over undo.max_file_mb",
    "unreadable": "unreadable",
}
_MOST_NAMED = 3


class Gap(NamedTuple):
    """Why a path was shed: it left coverage at a limit."""

    cause: Cause
    bound: float
    """The path is covered again once the setting, or the free room on the disk, is above this."""
    since: float


class Report(NamedTuple):
    shed: dict[Cause, list[str]]
    by_rule: dict[str, list[str]]
    """The other paths that are not covered, by the reason."""
    warnings: dict[str, str]
    """By topic. Each ends with its fix."""

    def uncovered(self) -> dict[str, list[str]]:
        return {reason(cause): paths for cause, paths in self.shed.items()} | self.by_rule


def reason(cause: Cause) -> str:
    return "the disk is nearly full" if cause == "disk" else f"undo.{SETTINGS[cause]} was reached"


def fix(cause: Cause) -> str:
    return "Free some room" if cause == "disk" else f"Raise undo.{SETTINGS[cause]}"


def some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more


def load(database: sqlite3.Connection) -> dict[str, Gap]:
    """By path. A folder's ends with `/`."""
    return {os.fsdecode(path): Gap(*rest) for path, *rest in database.execute("SELECT * FROM gaps")}


def save(database: sqlite3.Connection, gaps: Mapping[str, Gap | None]) -> None:
    for path, gap in gaps.items():
        if gap is None:
            database.execute("DELETE FROM gaps WHERE path = ?", (os.fsencode(path),))
        else:
            database.execute("INSERT OR REPLACE INTO gaps VALUES (?, ?, ?, ?)", (os.fsencode(path), *gap))


def load_warnings(database: sqlite3.Connection) -> dict[str, str]:
    return {topic: os.fsdecode(text) for topic, text in database.execute("SELECT * FROM warnings")}


def save_warnings(database: sqlite3.Connection, warnings: Mapping[str, str]) -> None:
    database.execute("DELETE FROM warnings")
    rows = ((topic, os.fsencode(text)) for topic, text in warnings.items())
    database.executemany("INSERT INTO warnings VALUES (?, ?)", rows)


def condition(path: str) -> str:
    """SQL for the rows of `changes` that go when `path` is shed. A file that had a folder's name stays."""
    name = os.fsencode(path.rstrip("/")).hex()
    if not path.endswith("/"):
        return f"path = x'{name}'"
    return f"(path > x'{name}2f' AND path < x'{name}30' OR path = x'{name}' AND kind IS NOT 'file')"


def forget(database: sqlite3.Connection, paths: Iterable[str]) -> None:
    """Take shed paths out of every record, which then names them as not covered.

    Undo could no longer tell whether they were changed since, and would overwrite newer work.
    """
    shed, named = set(paths), dict[int, set[str]]()
    rows = database.execute("SELECT record, path, kind FROM changes").fetchall() if shed else []
    for record, name, kind in rows:
        if top := covering(shed, os.fsdecode(name), was_file=kind == "file"):
            database.execute("DELETE FROM changes WHERE record = ? AND path = ?", (record, name))
            named.setdefault(record, set()).add(top.rstrip("/"))
    for record, tops in named.items():
        for (old,) in database.execute("SELECT uncovered FROM records WHERE id = ?", (record,)).fetchall():
            uncovered = json.dumps(sorted({*json.loads(old or "[]"), *tops}))
            database.execute("UPDATE records SET uncovered = ? WHERE id = ?", (uncovered, record))


def covering(shed: set[str], path: str, *, was_file: bool) -> str | None:
    """Which of `shed` a change of `path` falls under, as in `condition`."""
    if path in shed:
        return path
    folder = path.rpartition("/")[0] if was_file else path
    while folder and f"{folder}/" not in shed:
        folder = folder.rpartition("/")[0]
    return f"{folder}/" if folder else None


def report(place: Path) -> Report:
    """As the last snapshot of the history at `place` found it. It needs no daemon, and changes nothing."""
    found = Report({}, {}, {})
    if not (place / schema.FILE).exists():
        return found
    try:
        with contextlib.closing(sqlite3.connect(place / schema.FILE, timeout=30)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] != schema.VERSION:
                return found  # The next command upgrades it, or says why it cannot.
            gaps = load(database)
            found.warnings.update(load_warnings(database))
            query = "SELECT path, kind FROM entries WHERE kind NOT IN (?, ?, ?)"
            rows = database.execute(query, COVERED).fetchall()
    except sqlite3.Error as error:
        raise SandgateError(f"cannot read the history in {place}: {error}. Remove it") from None
    for path, gap in gaps.items():
        if databases.main_file(path, gaps) == path:
            found.shed.setdefault(gap.cause, []).append(path)
    for name, kind in rows:
        path = os.fsdecode(name) + "/" * (kind == "left out")
        if path not in gaps:
            why = "over a limit" if kind == "large" and "refusal" in found.warnings else _BY_RULE[kind]
            found.by_rule.setdefault(why, []).append(path)
    return found
