"""What the history asks about a local sandbox's processes, answered from the sandbox's own /proc."""

import contextlib
import os
import re
import stat
import threading
from collections.abc import Iterator

from sandgate.backends.local import activity
from sandgate.backends.local.processes import numbered
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.errors import SandboxGone

_SHARED_MAPPING = re.compile(rb" rw.s [^/\n]+(/[^\n]*)")


class SandboxProcesses:
    def __init__(self, sandbox: LocalSandbox) -> None:
        self.tokens: dict[int, str] = {}
        """The record of each writer that has been admitted."""
        self._supervisor = sandbox.supervisor
        self._fd: int | None = sandbox.open_folder("/proc")
        self._left = False
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            if self._fd is not None:
                os.close(self._fd)
            self._fd = None

    def command_ended(self) -> bool:
        """Returns whether anything still runs."""
        self._left = True
        return self.lingering()

    def lingering(self) -> bool:
        with self._lock:
            try:
                self._left = self._left and self._fd is not None and activity.busy(self._fd)
            except OSError:
                self._left = False
            return self._left

    def writing(self) -> Iterator[tuple[str, str]]:
        if self._supervisor is None or not self.tokens:
            return
        try:
            calls, sessions = self._supervisor.unfinished()
        except SandboxGone:
            return
        yield from ((token, path) for writer, path in calls if (token := self.tokens.get(writer)))
        # A process may hand its files to a child and end while this looks, so newcomers are read too.
        seen: set[str] = set()
        for _ in range(3):
            pids = [pid for pid in self._pids() if pid not in seen]
            seen.update(pids)
            for pid in pids:
                status = self._read(pid, "stat").rpartition(b")")[2].split()
                if status and (token := self.tokens.get(sessions.get(int(status[3]), int(status[3])))):
                    yield from ((token, path) for path in (*self._open_for_writing(pid), *self._mapped(pid)))
            if not pids:
                break

    def mapped(self) -> list[str]:
        if self._supervisor and not self.tokens:
            return []  # Nothing that still runs has opened a covered file for writing.
        return [path for pid in self._pids() for path in self._mapped(pid)]

    def _mapped(self, pid: str) -> list[str]:
        text = self._read(pid, "maps")
        return list(map(os.fsdecode, _SHARED_MAPPING.findall(text))) if b" rw-s " in text else []

    def _pids(self) -> list[str]:
        with self._lock, contextlib.suppress(OSError):
            return [] if self._fd is None else numbered(os.listdir(self._fd))
        return []

    def _read(self, pid: str, name: str) -> bytes:
        with self._lock, contextlib.suppress(OSError):
            if self._fd is not None:
                with open(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self._fd), "rb", buffering=0) as file:
                    return file.readall()
        return b""

    def _open_for_writing(self, pid: str) -> list[str]:
        found = []
        with self._lock, contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._fd is not None:
                folder = os.open(f"{pid}/fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._fd)
                stack.callback(os.close, folder)
                for name in os.listdir(folder):
                    with contextlib.suppress(OSError):
                        if os.lstat(name, dir_fd=folder).st_mode & stat.S_IWUSR:
                            found.append(os.readlink(name, dir_fd=folder))
        return [target for target in found if target[0] == "/"]
