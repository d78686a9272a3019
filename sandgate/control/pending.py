"""What outlives a daemon: that a guard was open, and notes that no caller has seen."""

import fcntl
import json
import os
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.control.guard import Guard, Reach
from sandgate.control.open_guards import OpenGuards
from sandgate.control.survey import digest
from sandgate.workspace import locate
from sandgate.workspace.recoveries import Recoveries

_OPEN, _SHUT = b"1", b"0"


class Marker:
    """A file whose first byte says whether the guard is open. The rest says what it watches."""

    def __init__(self, folders: Folders) -> None:
        self._folders, self._name = folders, os.urandom(8).hex()
        self._written: list[object] = []
        with _markers(folders) as markers, markers.locked():
            self._fd = markers.open(self._name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def open(self, reach: Reach) -> None:
        if (facts := [reach.trees, reach.tops]) == self._written:
            os.pwrite(self._fd, _OPEN, 0)
            return
        line = {"version": 1, "trees": reach.trees, "tops": reach.tops}
        # Lines are only added: an older process may still reach what newer ones are not given.
        os.pwrite(self._fd, _OPEN, 0)
        os.pwrite(self._fd, json.dumps(line).encode() + b"\n", os.fstat(self._fd).st_size)
        self._written = list(facts)

    def shut(self) -> None:
        os.pwrite(self._fd, _SHUT, 0)

    def close(self, *, finished: bool) -> None:
        if finished:
            with _markers(self._folders) as markers:
                markers.remove(self._name)
        os.close(self._fd)


def recover(folders: Folders, guards: OpenGuards, recoveries: Recoveries) -> None:
    """Open again each guard that was open when its daemon died, and have its last check done.

    All are open before any check begins, so that none takes another sandbox's work for the user's.
    """
    abandoned = []
    with _markers(folders) as markers, markers.locked():
        for name in markers.names():
            with open(markers.open(name), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                was_open = file.read(1) == _OPEN
                if was_open and (lines := [json.loads(line) for line in file if line.endswith(b"\n")]):
                    abandoned.append(_AbandonedGuard(folders, guards, name, os.dup(file.fileno()), lines))
                else:
                    markers.remove(name)
    for guard in abandoned:
        recoveries.add(guard.trees, guard.finish)


def save_notes(folders: Folders, root: str, notes: list[str]) -> None:
    if notes:
        notes = take_notes(folders, root) + notes
        with safefs.PrivateFolder(folders.state / "control/notes") as store:
            store.write(digest(os.fsencode(root)), json.dumps({"version": 1, "notes": notes}).encode())


def take_notes(folders: Folders, root: str) -> list[str]:
    with safefs.PrivateFolder(folders.state / "control/notes") as store:
        data = store.read(name := digest(os.fsencode(root)))
        store.remove(name)
    return list(json.loads(data)["notes"]) if data else []


class _AbandonedGuard:
    def __init__(
        self, folders: Folders, guards: OpenGuards, name: str, fd: int, lines: list[dict[str, list[str]]]
    ) -> None:
        """`fd` holds the lock of the marker `name`."""
        self._folders, self._guards, self._name, self._fd = folders, guards, name, fd
        self.trees, tops = (
            list(dict.fromkeys(path for line in lines for path in line[key])) for key in ("trees", "tops")
        )
        reach = Reach(self.trees, tops)
        self._guard = Guard(folders, guards, reach, None)
        self._guard.open(reach)
        self._guard.since_ns = 0  # When it really opened is not known.

    def finish(self) -> None:
        """If it fails, the guard stays open and the marker stays."""
        with self._guards.lock_of(locate.at(Path(self.trees[0]))):
            self._guard.check_in_full()
            save_notes(self._folders, self.trees[0], self._guard.take_notes())
            with _markers(self._folders) as markers:
                markers.remove(self._name)
            self._guard.close()
        os.close(self._fd)


def _markers(folders: Folders) -> safefs.PrivateFolder:
    return safefs.PrivateFolder(folders.state / "control/open")
