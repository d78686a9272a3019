"""Proves that a sandbox which is running did not make a change, from facts that its code cannot fake.

To change a file, a process needs a call that the supervisor sees, or a descriptor from an earlier one. So
take a moment at which no control file was open for writing, and after which all were checked. Until the
sandbox's next call, on whatever path, each change to them is the user's. `renew` moves that moment forward.
The paths that the supervisor reads play no part, as they can be raced. The guard's lock covers `begin` and
`renew`; any check may call `excludes`, which reads one value that is only ever replaced.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from sandgate.base import safefs, threads
from sandgate.workspace import writable

_ANSWER_SECONDS = 1


class CallWitness(Protocol):
    """A sandbox's supervisor. Both answers are yes when in doubt."""

    next_call: threading.Event

    def in_call_between(self, start: float, end: float) -> bool: ...

    def has_open(self, fd: int) -> bool: ...


class _Probed(NamedTuple):
    closed: set[str]
    missing: set[str]
    hooks: dict[str, list[str]]
    """The names in each folder of hooks."""

    def covers(self, path: str) -> bool:
        folder, name = os.path.split(path)
        new_hook = folder in self.hooks and name not in self.hooks[folder]
        return path in self.closed or new_hook or writable.covers(self.missing, path)


class Authorship:
    def __init__(self, witness: CallWitness) -> None:
        self._witness = witness
        self._clean: tuple[float, _Probed | None] = (0, None)
        self._overdue: threading.Event | None = None
        self._quiet = False

    def begin(self) -> None:
        """The sandbox has no process yet, so it has nothing open."""
        self._clean = (time.time(), None)

    def excludes(self, path: str) -> bool:
        """Ask after reading the file."""
        since, probed = self._clean
        return (probed is None or probed.covers(path)) and not self._called(since)

    def renew(self, paths: Iterable[str], check: Callable[[], None]) -> None:
        """`paths` are those that `check` is known to look at."""
        if self._quiet and not self._witness.next_call.is_set():
            return
        self._witness.next_call.clear()
        self._quiet = not self._called(self._clean[0])
        if not self._quiet:
            now = time.time()
            if not self._called(now) and (probed := self._probe(paths)):
                check()
                self._clean = (now, probed)

    def rest(self, seconds: float) -> None:
        """Wait for the sandbox's next call, if there is nothing to renew until then. It needs no lock."""
        if self._quiet:
            self._witness.next_call.wait(seconds)

    def _called(self, since: float) -> bool:
        """A supervisor that does not answer must not hold up the check that takes a key off the host."""
        now, answered, answers = time.time(), threading.Event(), [True]
        if now < since or (self._overdue and not self._overdue.is_set()):
            return True

        def ask() -> None:
            answers.append(self._witness.in_call_between(since, now))
            answered.set()

        threads.start(self, ask)
        if not answered.wait(_ANSWER_SECONDS):
            self._overdue = answered
        return answers[-1]

    def _probe(self, paths: Iterable[str]) -> _Probed | None:
        """None if any of them is open for writing."""
        probed = _Probed(set(), set(), {})
        for path in paths:
            try:
                mode = os.lstat(path).st_mode
                if stat.S_ISREG(mode):
                    with safefs.closing(safefs.open_regular(path)) as fd:
                        if self._witness.has_open(fd):
                            return None
                elif stat.S_ISDIR(mode) and path.endswith("/hooks"):
                    probed.hooks[path] = os.listdir(path)
                probed.closed.add(path)
            except FileNotFoundError:
                probed.missing.add(path)
            except (OSError, ValueError):
                continue  # Nothing is proved of this one.
        return probed
