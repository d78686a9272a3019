"""The processes of a sandbox, read through its own /proc and numbered as it numbers them."""

import contextlib
import os
import signal
from typing import NamedTuple

from sandgate.backends.local import syscalls

_GUEST = "1"
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    session: int
    threads: int
    resident: int
    """Bytes, shared ones included."""


def numbered(names: list[str]) -> list[str]:
    """The processes in a listing of /proc, but for the guest. The kernel lists them last, in order."""
    return names[names.index(_GUEST) + 1 :] if _GUEST in names else []


class Processes:
    def __init__(self, proc: int) -> None:
        """Takes the descriptor over."""
        self._proc = proc

    def close(self) -> None:
        proc, self._proc = self._proc, -1
        os.close(proc)

    def pids(self) -> set[int]:
        """All but the guest's."""
        if self._proc < 0:
            return set()
        return set(map(int, numbered(self._names("."))))

    def all(self) -> list[Process]:
        found = []
        for pid in self.pids():
            head, _, tail = self.read(pid, "stat").rpartition(b") ")
            if fields := tail.split():
                name = head.partition(b"(")[2].decode(errors="replace")
                parent, session, threads, pages = (int(fields[index]) for index in (1, 3, 17, 21))
                found.append(Process(pid, name, parent, session, threads, pages * _PAGE))
        return found

    def read(self, pid: int, name: str) -> bytes:
        """The start of one of its files; nothing if it has ended."""
        try:
            with open(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read(4096)
        except OSError:
            return b""

    def holds_socket(self, pid: int, inode: int) -> bool:
        for fd in self._names(f"{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"{pid}/fd/{fd}", dir_fd=self._proc) == f"socket:[{inode}]":
                    return True
        return False

    def signal(self, pid: int, number: signal.Signals) -> None:
        with contextlib.suppress(OSError):
            handle = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            try:
                syscalls.signal_process(handle, number)
            finally:
                os.close(handle)

    def _names(self, folder: str) -> list[str]:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            try:
                return os.listdir(fd)
            finally:
                os.close(fd)
        except OSError:
            return []
