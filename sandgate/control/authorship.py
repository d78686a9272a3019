"""Proves that a sandbox which is running did not make a change, from facts that its code cannot fake.

The paths that the supervisor reads can be raced, so they prove nothing. Two facts do. To change a file, a
process needs a call that the supervisor sees, or a descriptor from an earlier one: so from a moment at which
no control file was open for writing, until the sandbox's next call on whatever path, each change is the
user's. And so is each change in the git folder while that is sealed, however busy the sandbox is elsewhere.
Either proof starts with a check of all control files, which settles what was written before it.

The guard's lock covers `begin`, `renew` and `end`. Any check may call `excludes` and `named`, which read
values that are only replaced or added to.
"""

import contextlib
import math
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from sandgate.base import birth, safefs, threads
from sandgate.workspace import writable

_ANSWER_SECONDS = 1

KnownPaths = Callable[[], list[str]]
"""Gives the paths that the last check looked at."""


class CallWitness(Protocol):
    """A sandbox's supervisor. Both answers are yes when in doubt."""

    next_call: threading.Event

    def in_call_between(self, start: float, end: float) -> bool: ...

    def has_open(self, fd: int) -> bool: ...


class Sealer(Protocol):
    """A sandbox's write gate, which describes these."""

    def seal(self) -> object: ...

    def holds(self, seal: object, path: str) -> bool: ...

    def named(self, path: str) -> bool: ...

    def reset(self) -> None: ...


class Authorship:
    """Nothing is known, as of a sandbox whose daemon was killed."""

    renews = False
    """`renew` has something to do while a command runs."""
    outdated = False
    """The last `renew` found that the sandbox had made calls since the one before."""

    def begin(self, paths: KnownPaths) -> None:
        """All has just been checked, and the sandbox has no process yet."""

    def renew(self, paths: KnownPaths, check: Callable[[], None]) -> None:
        """Have what the sandbox did so far count no longer against the user's next change."""

    def rest(self, seconds: float) -> None:
        """Wait for the sandbox's next call, if there is nothing to renew until then. It needs no lock."""

    def end(self) -> None:
        """No process is left, and all has been checked since."""

    def excludes(self, path: str) -> bool:
        """Ask after reading the file."""
        return False

    def named(self, path: str) -> bool:
        """Whether the sandbox may have been seen to write it. A no proves nothing of hostile code."""
        return True


class Unsupervised(Authorship):
    def named(self, path: str) -> bool:
        return False


class _Probed(NamedTuple):
    """The paths to which the sandbox had no descriptor at one moment."""

    moment: float
    closed: set[str]
    missing: set[str]

    def covers(self, path: str) -> bool:
        return path in self.closed or writable.covers(self.missing, path) or birth.of(path) > self.moment


class SyncAuthorship(Authorship):
    """A remote sandbox changes only the paths that its sync writes, one at a time."""

    def __init__(self) -> None:
        self._probed = _Probed(math.inf, set(), set())
        self._written: dict[str, float] = {}
        """When each write ended. The paths are in lower case, which the file system may ignore."""
        self._lock = threading.Lock()

    def begin(self, paths: KnownPaths) -> None:
        self.renew(paths, lambda: None)

    def renew(self, paths: KnownPaths, check: Callable[[], None]) -> None:
        probed, began = _probe(time.time(), paths(), lambda _: False, linked=True), time.monotonic()
        check()
        self._probed = probed or self._probed
        with self._lock:
            self._written = {path: end for path, end in self._written.items() if end >= began}

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[None]:
        with self._lock:
            self._written[path.casefold()] = math.inf
        try:
            yield
        finally:
            with self._lock:
                self._written[path.casefold()] = time.monotonic()

    def excludes(self, path: str) -> bool:
        """A write elsewhere can make a control file of an older file, which is then not among the probed."""
        return self._probed.covers(path) and not writable.covers(self._written, path.casefold())


class SupervisedAuthorship(Authorship):
    renews = True

    def __init__(self, witness: CallWitness, sealer: Sealer | None) -> None:
        self._witness, self._sealer = witness, sealer
        self._clean: tuple[float, _Probed | None] = (0, None)
        self._sealed: tuple[object, _Probed | None] = (None, None)
        self._overdue: threading.Event | None = None
        self._quiet = False

    def begin(self, paths: KnownPaths) -> None:
        self._clean = (time.time(), None)

    def end(self) -> None:
        if self._sealer:
            self._sealer.reset()

    def excludes(self, path: str) -> bool:
        seal, probed = self._sealed
        if self._sealer and probed and probed.covers(path) and self._sealer.holds(seal, path):
            return True
        since, probed = self._clean
        return (probed is None or probed.covers(path)) and not self._called(since)

    def named(self, path: str) -> bool:
        return self._sealer is None or self._sealer.named(path)

    def renew(self, paths: KnownPaths, check: Callable[[], None]) -> None:
        if self._quiet and not self._witness.next_call.is_set():
            return
        self._witness.next_call.clear()
        self.outdated = self._called(self._clean[0])
        self._quiet = not self.outdated
        if self._quiet:
            return
        seal = self._sealer.seal() if self._sealer else None
        if seal is not None and seal is not self._sealed[0]:
            probed = _probe(time.time(), paths(), lambda _: False)
            check()
            self._sealed = (seal, probed)
        now = time.time()
        if not self._called(now) and (probed := _probe(now, paths(), self._is_open, linked=True)):
            check()
            self._clean = (now, probed)

    def rest(self, seconds: float) -> None:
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

    def _is_open(self, path: str) -> bool:
        with safefs.closing(safefs.open_regular(path)) as fd:
            return self._witness.has_open(fd)


def _probe(
    moment: float, paths: Iterable[str], is_open: Callable[[str], bool], *, linked: bool = False
) -> _Probed | None:
    """None if any of them is open for writing. A file with a second name counts only if `linked`."""
    probed = _Probed(moment, set(), set())
    for path in paths:
        try:
            info = os.lstat(path)
            regular = stat.S_ISREG(info.st_mode)
            if regular and is_open(path):
                return None
            if linked or not regular or info.st_nlink == 1:
                probed.closed.add(path)
        except FileNotFoundError:
            probed.missing.add(path)
        except (OSError, ValueError):
            continue  # Nothing is proved of this one.
    return probed
