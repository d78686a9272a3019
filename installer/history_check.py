"""Checks that each copy in the workspace's undo history can be read, and replaces those that can be."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from sandgate import client
from sandgate.installer.findings import CheckContext, Finding, failed, ok, warning
from sandgate.undo import schema
from sandgate.undo.store import Store
from sandgate.workspace import journal

_MOST_NAMED = 10


def history(context: CheckContext) -> Iterator[Finding]:
    root = context.workspace
    if root is None or not ((place := journal.location(context.folders, root)) / schema.FILE).exists():
        return
    try:
        files, records, size = _inspect(place)
        if files or records:
            # The second reading also clears what only seemed lost while the daemon pruned.
            client.call("history", root=str(root), reread=files)
            damaged, (files, records, size) = set(files), _inspect(place)
            if repaired := damaged - set(files):
                yield ok(f"the damaged copies of {len(repaired):,} files were replaced from the workspace")
    except sqlite3.Error as error:
        yield failed(
            f"the undo history's index is damaged: {error}", f"Remove {place} to start a new history"
        )
        return
    if files or records:
        named = [f"record {number}" for number in records] + files
        more = f" and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
        yield warning(
            f"undo lacks a sound copy of files for {', '.join(named[:_MOST_NAMED])}{more}",
            f"Check the disk that holds {place}. The rest of the history still works",
        )
    else:
        yield ok(f"every copy in the undo history is sound ({size / (1 << 20):,.1f} MB)")


def _inspect(place: Path) -> tuple[list[str], list[int], int]:
    with contextlib.closing(Store(place)) as store:
        store.database.execute("BEGIN")  # One view of the index, whatever the daemon writes meanwhile.
        (verdict,) = store.database.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        return *store.damage(), store.blobs.bytes
