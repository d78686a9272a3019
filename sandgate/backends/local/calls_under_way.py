"""The calls that the supervisor has let go on, until /proc shows that their threads have left them."""

import collections
import os
import time
from collections.abc import Callable, Sequence

SOONEST, _LATEST = 15, 1000
"""Milliseconds between looks at the threads that may still be in a call."""
_MOST_SPANS = 4096
_MOST_UNREVIEWED = 64
_CALL_NANOSECONDS = 100_000_000
"""A thread that has computed for longer than this has left its call."""
_USER_CLOCK = 1


Call = tuple[int, int, Sequence[str]]
"""Its number, its writer, and the paths that are claimed for it. An object would cost each call more."""


class Progress:
    """What earlier looks have found of one call's thread."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.runtime: int | None = None
        self.user_time: int | None = None


class CallsUnderWay:
    def __init__(self, announce: Callable[[], object]) -> None:
        """`announce` is called at the first call after `any_between` has said no."""
        self.by_thread: dict[int, Call] = {}
        self.pause = SOONEST
        """If no call comes for this long, it is time for a `review`."""
        self._progress: dict[int, Progress] = {}
        self._spans: collections.deque[list[float]] = collections.deque([[0, 0]], _MOST_SPANS)
        self._due = 0.0
        self._announce, self._awaited = announce, False

    def add(self, thread: int, call: Call) -> None:
        if not self.by_thread:
            self._spans.append([time.time(), 0])
            self._tell()
        self.by_thread[thread], self.pause = call, SOONEST

    def crowded(self) -> bool:
        """Whether a `review` should not wait for a pause."""
        return len(self.by_thread) > _MOST_UNREVIEWED and time.monotonic() >= self._due

    def review(self) -> None:
        """Drop the calls that are over."""
        earlier, self._progress = self._progress, {}
        for thread, call in list(self.by_thread.items()):
            progress = earlier.get(thread)
            if progress is None or progress.call is not call:
                progress = Progress(call)
            if may_be_in(thread, progress):
                self._progress[thread] = progress
            else:
                del self.by_thread[thread]
        if not self.by_thread and not self._spans[-1][1]:
            self._spans[-1][1] = time.time()
        self._due, self.pause = time.monotonic() + SOONEST / 1000, min(self.pause * 2, _LATEST)

    def any_between(self, start: float, end: float) -> bool:
        self.review()
        forgotten = len(self._spans) == _MOST_SPANS and start < self._spans[0][0]
        if forgotten or any(
            first and first <= end and (not last or last >= start) for first, last in self._spans
        ):
            return True
        self._awaited = True
        if self._spans[-1][0] > end:
            self._tell()
        return False

    def _tell(self) -> None:
        if self._awaited:
            self._awaited = False
            self._announce()


def _user_time(process: int) -> int:
    """From the clock ticks that found it outside the kernel. The figure in /proc is only an estimate."""
    return time.clock_gettime_ns(~process << 3 | _USER_CLOCK)


def may_be_in(thread: int, progress: Progress) -> bool:
    number, writer, _ = progress.call

    def read(name: str) -> bytes:
        fd = os.open(f"/proc/{thread}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, 1024)
        finally:
            os.close(fd)

    try:
        try:
            doing = read("syscall").split()[0]
        except PermissionError:
            # It is not dumpable. The guest sleeps only between calls, but others can make a call sleep.
            state = read("stat").rpartition(b") ")[2][:1]
            return state != b"Z" and (state != b"S" or writer != 0)
        if doing != b"running":
            return int(doing) == number
        runtime = int(read("schedstat").split()[0])
        if progress.user_time is not None and _user_time(thread) > progress.user_time:
            return False
        # With no other thread, only this one can add to that time or start another, and not within a call.
        if progress.runtime is None and read("stat").rpartition(b") ")[2].split()[17] == b"1":
            progress.user_time = _user_time(thread)
    except OSError:
        return os.path.exists(f"/proc/{thread}")
    progress.runtime = runtime if progress.runtime is None else progress.runtime
    return runtime - progress.runtime < _CALL_NANOSECONDS
