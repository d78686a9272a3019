"""Finds content that the history of another worktree of the repository already holds.

The other indexes are only read, and what they say is only a hint: the caller compares the bytes.
"""

import contextlib
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from sandgate.undo import heartbeat, schema
from sandgate.undo.packs import Extent
from sandgate.workspace import locate

_WAIT_SECONDS = 60
_first_snapshots: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()
_first_snapshots_lock = threading.Lock()


class SiblingHistories:
    """Open from the first lookup of a snapshot until that snapshot is stored."""

    def __init__(self, place: Path, *, first: bool) -> None:
        """A repository's `first` snapshots take turns, or none would find what the others are storing."""
        self.indexes: dict[Path, sqlite3.Connection] = {}
        with contextlib.ExitStack() as stack:
            if own := heartbeat.read(place):
                workspace = locate.at(own.workspace.root)
                others = locate.other_worktrees(workspace)
                if first and others:
                    with _first_snapshots_lock:
                        turn = _first_snapshots.setdefault(workspace.repository_key, threading.Semaphore())
                    if turn.acquire(timeout=_WAIT_SECONDS):
                        stack.callback(turn.release)
                for root in others:
                    history = place.parent / locate.Workspace(root).key
                    with contextlib.suppress(sqlite3.Error):
                        self.indexes[history] = stack.enter_context(schema.reading(history))
            self.close = stack.pop_all().close

    def find(self, digest: bytes) -> Iterator[tuple[Path, Extent]]:
        for history, index in list(self.indexes.items()):
            try:
                row = index.execute(schema.EXTENT, (digest,)).fetchone()
            except sqlite3.Error:  # It is of another version, or damaged.
                del self.indexes[history]
                continue
            if row:
                yield history, Extent(*row)
