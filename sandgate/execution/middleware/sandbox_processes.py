"""What the history asks about a local sandbox's processes, answered from the sandbox's own /proc."""

import contextlib
import os
import re
import stat
import threading
import time
from collections.abc import Collection, Hashable

from sandgate.backends.local.processes import numbered
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.network import tables
from sandgate.undo.background import BackgroundProcess, Holdings

_SHARED_MAPPING = re.compile(rb" rw.s [^/\n]+(/[^\n]*)")
_WRITES = re.compile(rb"syscw: (\d+)")


class SandboxProcesses:
    def __init__(self, sandbox: LocalSandbox) -> None:
        self._guest = sandbox.pid
        self._fd: int | None = sandbox.open_folder("/proc")
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            if self._fd is not None:
                os.close(self._fd)
            self._fd = None

    def sample(self) -> dict[Hashable, BackgroundProcess]:
        found: dict[Hashable, BackgroundProcess] = {}
        for pid in self._pids():
            if status := self._status(pid):
                writes = _WRITES.search(self._read(pid, "io"))
                # The run time is the first thread's alone. What cannot be counted is taken to change.
                times = self._read(pid, "schedstat").split() if status[17] == b"1" else []
                unknown = time.monotonic_ns()
                runtime = hash(tuple(times)) if times and times[0] != b"0" else unknown
                group = id(self), status[2]
                found[id(self), pid] = BackgroundProcess(
                    group, int(writes[1]) if writes else unknown, runtime
                )
        return found

    def group_of(self, leader: int | None) -> Hashable:
        return leader and (id(self), b"%d" % leader)

    def mapped(self) -> list[str]:
        maps = [text for pid in self._pids() if b" rw-s " in (text := self._read(pid, "maps"))]
        return [os.fsdecode(path) for text in maps for path in _SHARED_MAPPING.findall(text)]

    def holdings(self, known: Collection[Hashable]) -> Holdings:
        found = Holdings(set(), {})
        sockets: dict[int, Hashable] = {}
        for pid in self._pids():
            status = self._status(pid)
            for target, writable in self._descriptors(pid) if status else ():
                group = id(self), status[2]
                if target.startswith("/") and writable:
                    found.files[target] = group
                elif target == "anon_inode:inotify":
                    found.servers.add(group)
                elif target.startswith("socket:[") and group not in known:
                    sockets[int(target[8:-1])] = group
        if sockets:
            found.servers.update(sockets[inode] for inode in sockets.keys() & tables.listening(self._guest))
        return found

    def _pids(self) -> list[str]:
        with self._lock:
            names = [] if self._fd is None else os.listdir(self._fd)
        return numbered(names)

    def _status(self, pid: str) -> list[bytes]:
        return self._read(pid, "stat").rpartition(b")")[2].split()

    def _read(self, pid: str, name: str) -> bytes:
        with self._lock, contextlib.suppress(OSError):
            if self._fd is not None:
                with open(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self._fd), "rb", buffering=0) as file:
                    return file.readall()
        return b""

    def _descriptors(self, pid: str) -> list[tuple[str, bool]]:
        """What each leads to, and whether it can write."""
        found = []
        with self._lock, contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._fd is not None:
                folder = os.open(f"{pid}/fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._fd)
                stack.callback(os.close, folder)
                for name in os.listdir(folder):
                    with contextlib.suppress(OSError):
                        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
                        found.append((os.readlink(name, dir_fd=folder), bool(mode & stat.S_IWUSR)))
        return found
