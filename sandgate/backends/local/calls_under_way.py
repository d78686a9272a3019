"""Tells from /proc whether a thread may still be in the call that the supervisor let it go on with."""

import os
import time

_CALL_NANOSECONDS = 100_000_000
"""A thread that has computed for longer than this has left its call."""
_USER_CLOCK = 1


class CallUnderWay:
    __slots__ = ("claimed", "number", "runtime", "user_time", "writer")

    def __init__(self, number: int, writer: int) -> None:
        self.number, self.writer = number, writer
        self.claimed: list[str] = []
        self.runtime: int | None = None
        self.user_time: int | None = None


def _user_time(process: int) -> int:
    """From the clock ticks that found it outside the kernel. The figure in /proc is only an estimate."""
    return time.clock_gettime_ns(~process << 3 | _USER_CLOCK)


def may_be_in(thread: int, call: CallUnderWay) -> bool:
    def read(name: str) -> bytes:
        with open(f"/proc/{thread}/{name}", "rb", buffering=0) as file:
            return file.read(1024)

    try:
        try:
            doing = read("syscall").split()[0]
        except PermissionError:
            # It is not dumpable. The guest sleeps only between calls, but others can make a call sleep.
            state = read("stat").rpartition(b") ")[2][:1]
            return state != b"Z" and (state != b"S" or call.writer != 0)
        if doing != b"running":
            return int(doing) == call.number
        runtime = int(read("schedstat").split()[0])
        if call.user_time is not None and _user_time(thread) > call.user_time:
            return False
        # With no other thread, only this one can add to that time or start another, and not within a call.
        if call.runtime is None and read("stat").rpartition(b") ")[2].split()[17] == b"1":
            call.user_time = _user_time(thread)
    except OSError:
        return os.path.exists(f"/proc/{thread}")
    call.runtime = runtime if call.runtime is None else call.runtime
    return runtime - call.runtime < _CALL_NANOSECONDS
