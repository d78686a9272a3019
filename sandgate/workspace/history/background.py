"""Tells, as far as that is possible, whether a change between commands was a background process's."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from sandgate.workspace.snapshot import Change

CLOCK_SLACK = 0.02
"""File times come from a coarser clock."""
_MOST_SPELLS = 1000


class Process(NamedTuple):
    group: int
    writes: int
    """Changes whenever it writes to anything."""
    runtime: int
    """Changes whenever it does anything at all."""


class Processes(Protocol):
    """What one sandbox is running."""

    def sample(self) -> Mapping[Hashable, Process]: ...

    def mapped(self) -> list[str]:
        """The files that they can write through memory, which raises no event."""


class Background:
    def __init__(self) -> None:
        self.sandboxes: list[Processes] = []
        self.processes: dict[Hashable, Process] = {}
        self.origin: dict[str, Any] = {}
        """The opening line of the last command that left any process."""
        self._sampled = time.time()
        self._ran = False
        self._writing: list[tuple[float, float]] = []

    def sample(self) -> None:
        """The more often this is called, the finer `blame` can tell."""
        earlier, since, self._sampled = self.processes, self._sampled, time.time()
        self.processes = {key: value for one in self.sandboxes for key, value in one.sample().items()}
        if earlier and earlier != self.processes:
            self._ran = True
            if _writes(earlier) != _writes(self.processes):
                if self._writing and (self._writing[-1][1] >= since or len(self._writing) > _MOST_SPELLS):
                    since = self._writing.pop()[0]
                self._writing.append((since, time.time()))

    def groups(self) -> set[int]:
        return {process.group for process in self.processes.values()}

    def mapped(self) -> list[str]:
        return [path for one in self.sandboxes for path in one.mapped()] if self.processes else []

    def blame(
        self, changes: Mapping[str, Change], changed_at: Callable[[str], float], mapped: set[str]
    ) -> dict[str, Change] | None:
        """The changes since `forget` that the processes may have made; None if they did not even run."""
        if not self._ran:
            return None
        moved = {before.content for before, _ in changes.values() if before}

        def theirs(path: str, change: Change) -> bool:
            new = change.after
            if not (new and new.kind == "file" and new.size) or new.content in moved or path in mapped:
                return True  # That takes no write, so no count shows it.
            moment = changed_at(path)
            late = bool(self.processes) and moment > self._sampled
            return late or any(start - CLOCK_SLACK <= moment <= end for start, end in self._writing)

        return {path: change for path, change in changes.items() if theirs(path, change)}

    def forget(self) -> None:
        self._ran, self._writing = False, []


def _writes(processes: Mapping[Hashable, Process]) -> dict[Hashable, int]:
    return {key: process.writes for key, process in processes.items()}
