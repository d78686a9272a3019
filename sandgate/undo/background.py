"""Tells, as far as that is possible, whether a change between commands was a background process's."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from sandgate.workspace.snapshot import Change, in_git

CLOCK_SLACK = 0.02
"""File times come from a coarser clock."""
_MOST_SPELLS = 1000
_SURVEY_SECONDS = 1


class BackgroundProcess(NamedTuple):
    group: Hashable
    writes: int
    """Changes whenever it writes to anything."""
    runtime: int
    """Changes whenever it does anything at all."""


class Holdings(NamedTuple):
    servers: set[Hashable]
    """The groups that listen on a port or watch files."""
    files: dict[str, Hashable]
    """What is open for writing, with a group that holds it."""


class RunningProcesses(Protocol):
    """What one sandbox is running."""

    def sample(self) -> Mapping[Hashable, BackgroundProcess]: ...

    def mapped(self) -> list[str]:
        """The files that they can write through memory, which raises no event."""

    def holdings(self, known: Collection[Hashable]) -> Holdings:
        """The `known` servers need not be found again."""


class Background:
    def __init__(self, root: str) -> None:
        self.sandboxes: list[RunningProcesses] = []
        self.processes: dict[Hashable, BackgroundProcess] = {}
        self.origin: dict[str, Any] = {}
        """The opening line of the last command that left any process."""
        self._top = f"{root}/"
        self._sampled = self._surveyed = time.time()
        self._ran: set[Hashable] = set()
        self._writing: dict[Hashable, list[tuple[float, float]]] = {}
        self._servers: set[Hashable] = set()
        self._open: set[str] = set()

    def sample(self) -> None:
        """The more often this is called, the finer `blame` can tell."""
        earlier, since, self._sampled = self.processes, self._sampled, time.time()
        self.processes = {key: value for one in self.sandboxes for key, value in one.sample().items()}
        if not earlier or earlier == self.processes:
            return
        self._ran |= {process.group for _, process in earlier.items() ^ self.processes.items()}
        for group in {group for _, group, _ in _writes(earlier) ^ _writes(self.processes)}:
            spells, start = self._writing.setdefault(group, []), since
            if spells and (spells[-1][1] >= since or len(spells) > _MOST_SPELLS):
                start = spells.pop()[0]
            spells.append((start, time.time()))

    def survey(self, *, now: bool = False) -> None:
        """Learn which processes are servers, before they end. It can take milliseconds."""
        if now or (self._ran - self._servers and time.time() - self._surveyed > _SURVEY_SECONDS):
            self._surveyed = time.time()
            found = [one.holdings(self._servers) for one in self.sandboxes]
            self._servers.update(*(one.servers for one in found))
            if self._servers & self.groups():  # Otherwise what they last held still counts.
                self._open = {path.removeprefix(self._top) for one in found for path in one.files}

    def held_by(self, groups: Collection[Hashable]) -> set[str]:
        """The files that those groups have open for writing. It can take milliseconds."""
        found = [one.holdings(groups).files for one in self.sandboxes]
        return {path.removeprefix(self._top) for files in found for path in files if files[path] in groups}

    def is_server(self, group: Hashable) -> bool:
        return group in self._servers

    def groups(self) -> set[Hashable]:
        return {process.group for process in self.processes.values()}

    def mapped(self) -> set[str]:
        paths = [path for one in self.sandboxes for path in one.mapped()] if self.processes else []
        return {path.removeprefix(self._top) for path in paths}

    def blame(
        self, changes: Mapping[str, Change], changed_at: Callable[[str], float], mapped: set[str]
    ) -> dict[str, Change] | None:
        """The changes since `forget` that the processes may have made; None if they did not even run."""
        if not self._ran:
            return None
        self.survey(now=True)
        jobs = self._ran - self._servers
        spells = [spell for group in jobs for spell in self._writing.get(group, ())]
        moved = {before.content for before, _ in changes.values() if before and before.content}
        renamed = any(after and not before and after.content in moved for before, after in changes.values())

        def theirs(path: str, change: Change) -> bool:
            new = change.after
            if path in mapped or (path in self._open and self._ran & self._servers):
                return True
            if not jobs:
                # A server stirs at each edit, so the time proves nothing. Undoing a deletion loses no work.
                return new is None and not renamed and not in_git(path)
            if not (new and new.kind == "file" and new.size) or new.content in moved:
                return True  # That takes no write, so no count shows it.
            moment = changed_at(path)
            late = bool(jobs & self.groups()) and moment > self._sampled
            return late or any(start - CLOCK_SLACK <= moment <= end for start, end in spells)

        return {path: change for path, change in changes.items() if theirs(path, change)}

    def forget(self) -> None:
        self._ran, self._writing = set(), {}
        self._servers &= self.groups()
        if not self._servers:
            self._open = set()


def _writes(processes: Mapping[Hashable, BackgroundProcess]) -> set[tuple[Hashable, Hashable, int]]:
    return {(key, process.group, process.writes) for key, process in processes.items()}
