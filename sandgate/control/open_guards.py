"""Knows which sandboxes may have written a path, and holds the locks of the control-file checks.

A guard is listed from before its sandbox can write until after its last check, so a change at a path that no
listed guard can write is the user's. Locks are taken in this order: a repository's, for a whole check by any
of its sessions; a place's, for one look at that place; the place's lock file, which keeps the CLI out; and
last the lock of the list or of a guard's notes, under which nothing waits. No thread holds two places, so a
project waits for another only during one review of a place that both use.
"""

import threading
from typing import Protocol

from sandgate.base.locks import KeyedLocks
from sandgate.base.watch import Watchers
from sandgate.control.inside import InsideView
from sandgate.control.review import ReviewEvent
from sandgate.control.survey import Known, Place
from sandgate.workspace.locate import Workspace


class ActiveSandbox(Protocol):
    """A sandbox that has run something since its folders were last known to be in order."""

    since_ns: int
    commands: int
    view: InsideView | None

    def can_write(self, path: str) -> bool: ...

    def may_have_written(self, path: str) -> bool: ...

    def named(self, path: str) -> bool: ...

    def histories_of(self, path: str) -> set[str]: ...

    def checked(self, root: str) -> dict[Place, Known] | None: ...

    def tell(self, events: list[ReviewEvent]) -> None: ...


class OpenGuards:
    def __init__(self, watchers: Watchers) -> None:
        self.watchers = watchers
        self.writers: tuple[ActiveSandbox, ...] = ()
        """It is replaced, never changed, so reading it needs no lock."""
        self.place_locks = KeyedLocks()
        self._repository_locks = KeyedLocks()
        self._lock = threading.Lock()

    def lock_of(self, workspace: Workspace) -> "threading.RLock":
        """All worktrees of a repository have the same, since they check the same files."""
        return self._repository_locks[workspace.repository_key]

    def add(self, writer: ActiveSandbox) -> None:
        with self._lock:
            self.writers = (*self.writers, writer)

    def remove(self, writer: ActiveSandbox) -> None:
        with self._lock:
            self.writers = tuple(one for one in self.writers if one is not writer)

    def is_running(self, path: str) -> bool:
        """Whether a command that can write `path` has yet to return."""
        return any(writer.commands and writer.can_write(path) for writer in self.writers)
