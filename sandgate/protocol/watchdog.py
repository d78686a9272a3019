"""Tells a hung daemon from a busy one, and kills the first kind.

Time on the clock proves nothing, as the machine may be loaded or suspended. So a client that gets no answer
samples the daemon in /proc. A healthy daemon with a request waiting always has a thread that runs, waits for
a processor or waits for the disk. One that is seen again and again with no such thread is stopped or
deadlocked, and one that burns half a minute of processor time without answering is in an endless loop.

The daemon is the process that the kernel names as the holder of its lock. Evidence counts against that one
process, so of many clients none can kill its successor. Without /proc, as on macOS, nothing is killed.
"""

import os
import time

SAMPLE_SECONDS = 0.1
_ASLEEP_SAMPLES = 30
_ASLEEP_SAMPLES_NOT_LISTENING = 50
"""While it starts or leaves it may be waiting for a provider. Both fit into the hook's deadline."""
_LOOP_SECONDS = 30
_SIGKILL = 9


class Watchdog:
    def __init__(self, lock: bytes) -> None:
        self._lock = lock
        self._pid: int | None = None
        self._asleep = self._first_ticks = self._last_ticks = 0

    def reset(self) -> None:
        """The daemon has answered."""
        self._pid = None

    def sample(self, *, listening: bool) -> None:
        """Call this each time that the daemon has kept silent for `SAMPLE_SECONDS`."""
        pid = holder(self._lock)
        try:
            if pid is not None and (cause := self._fault(pid, listening)) and self._is_daemon(pid):
                os.kill(pid, _SIGKILL)
                self.reset()
                self._report(f"killed the daemon, pid {pid}: {cause}")
        except OSError:
            self.reset()  # It has just ended.

    def _fault(self, pid: int, listening: bool) -> str | None:
        ticks = sum(map(int, _status(f"/proc/{pid}")[11:13]))
        if pid != self._pid:
            self._pid, self._asleep, self._first_ticks, self._last_ticks = pid, 0, ticks, ticks
        # Threads are read one by one and can all be missed at work, but their processor time shows.
        self._asleep += ticks - self._last_ticks <= 1 and not _at_work(pid)
        self._last_ticks = ticks
        if not listening:
            self._first_ticks = ticks  # Finishing a large undo may take any time.
        if self._asleep >= (_ASLEEP_SAMPLES if listening else _ASLEEP_SAMPLES_NOT_LISTENING):
            return "it did not answer, and was doing nothing"
        if ticks - self._first_ticks > _LOOP_SECONDS * os.sysconf("SC_CLK_TCK"):
            return f"it did not answer in {_LOOP_SECONDS} seconds of processor time"
        return None

    def _is_daemon(self, pid: int) -> bool:
        return b"sandgate.daemon.start" in _read(f"/proc/{pid}/cmdline") and holder(self._lock) == pid

    def _report(self, message: str) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(os.path.dirname(self._lock) + b"/daemon.log", flags), "w") as log:
            log.write(f"{time.strftime('%F %T')} {message}\n")


def holder(path: bytes) -> int | None:
    """The process that has `path` locked with flock, if it can be seen from here."""
    try:
        file, locks = os.stat(path), _read("/proc/locks").splitlines()
    except OSError:
        return None
    for fields in map(bytes.split, locks):
        # The device in this table is not the one that `stat` gives on btrfs, so the descriptors decide.
        listed = fields[1] == b"FLOCK" and fields[5].endswith(b":%d" % file.st_ino)
        if listed and _has_open(int(fields[4]), file):
            return int(fields[4])
    return None


def _has_open(pid: int, file: os.stat_result) -> bool:
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return False
    for fd in descriptors:
        try:
            if os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), file):
                return True
        except OSError:
            continue
    return False


def _at_work(pid: int) -> bool:
    for thread in os.listdir(f"/proc/{pid}/task"):
        try:
            if _status(f"/proc/{pid}/task/{thread}")[0] in (b"R", b"D"):
                return True
        except OSError:
            return True  # It ended a moment ago.
    return False


def _status(folder: str) -> list[bytes]:
    """The fields of `stat` from the state on."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
