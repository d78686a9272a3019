"""What is really mounted in a sandbox, which can differ from its plan.

The kernel drops a mount when the host deletes what it covers, and a mount moves when a folder above it is
renamed. Only the first raises an event. Inode numbers tell of neither: a folder that is made again often gets
the number that it had. One lock covers the file and what was read from it. The sandbox's lock orders
`follow`, `refresh_if_moved` and `close`.
"""

import os
import re
import select
import threading
from collections.abc import Callable, Iterable

from sandgate.base.dirty import above

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class MountTable:
    def __init__(self, pid: int, root: int) -> None:
        """It takes over `root`, the sandbox's `/`."""
        self._root = root
        self._followed: dict[str, tuple[int, int] | None] = {}
        self.points: frozenset[str] = frozenset()
        self.moved: frozenset[str] = frozenset()
        """Where the mounts were that have been seen elsewhere since."""
        self._file = open(f"/proc/{pid}/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self._poller = select.poll()
        self._poller.register(self._file, select.POLLPRI)
        self._lock = threading.Lock()
        self._text = b""
        self._mounts: dict[tuple[bytes, bytes, bytes], str] = {}
        """Each one's point, by its id, its device and its source."""
        self._reads = 0
        self._left: dict[str, int] = {}
        """By point, the last read that found a mount gone from there."""

    def close(self) -> None:
        self.refresh()
        with self._lock:
            self._file.close()
        os.close(self._root)

    def follow(self, points: Iterable[str]) -> None:
        """Have `refresh_if_moved` notice if one of these moves."""
        steps = {step for point in points for step in (point[1:], *above(point[1:])) if step}
        self._followed = {step: self._followed.get(step) or self._identity(step) for step in steps}
        self.refresh(on_event=True)

    def refresh_if_moved(self) -> None:
        """Reading the table takes a millisecond, which is too long for each command."""
        now = {step: self._identity(step) for step in self._followed}
        before, self._followed = self._followed, now
        self.refresh(on_event=now == before and None not in now.values())

    def _identity(self, path: str) -> tuple[int, int] | None:
        try:
            info = os.lstat(path, dir_fd=self._root)
        except OSError:
            return None
        return info.st_dev, info.st_ino

    def refresh(self, *, on_event: bool = False) -> None:
        """Read the table again. With `on_event` it is quicker, and may miss a mount that has only moved."""
        with self._lock:
            if self._file.closed or (not self._poller.poll(0) and on_event):
                return
            self._file.seek(0)
            if (text := self._file.readall()) == self._text:
                return
            rows = (line.split(b" ") for line in text.split(b"\n") if line)
            now = {(row[0], row[2], row[3].removesuffix(b"//deleted")): _path(row[4]) for row in rows}
            gone = {mount: point for mount, point in self._mounts.items() if now.get(mount) != point}
            self._text, self._mounts, self._reads = text, now, self._reads + 1
            self._left.update(dict.fromkeys(gone.values(), self._reads))
            self.points = frozenset(now.values())
            self.moved |= {point for mount, point in gone.items() if mount in now}

    def from_now(self) -> Callable[[str], bool]:
        """A test of whether a point has had its mount without a break since this call."""
        self.refresh(on_event=True)
        points, start = self.points, self._reads

        def stays(point: str) -> bool:
            self.refresh(on_event=True)
            return point in points and self._left.get(point, 0) <= start

        return stays


def _path(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), field))
