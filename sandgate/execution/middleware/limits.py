"""Holds a local sandbox to its caps, and says when one was met.

Without a cgroup, memory is watched and not limited: RLIMIT_AS and RLIMIT_DATA count address space that is
only reserved, so they stop sanitizers and runtimes that use next to no memory.

One lock guards the counters and orders the looks, which come from the poller's thread and from commands.
"""

import contextlib
import os
import re
import resource
import threading
import time
from collections.abc import Iterator, Sequence

from sandgate.backends.local import cgroups, offenders
from sandgate.backends.local.processes import Process, Processes
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.errors import SandgateError
from sandgate.config.limits import Limits
from sandgate.execution.middleware.poller import Poller
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_BYTES_A_SECOND, _TASKS_A_SECOND = 4 << 30, 4000
"""The fastest growth that is expected. The next look comes before such growth could reach a cap."""
_GRACE_SECONDS = 1.0
"""For a program that was refused a process to cope, or to end by itself."""
_UNSEEN_TASKS = 3
"""The guest, and the helpers outside that an rlimit counts."""
_FEW_TASKS = 1024
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_NO_SPACE = re.compile(rb"(?i)no space left on device|ENOSPC")
_NO_FORK = re.compile(
    rb"fork: (retry|Resource temp)|[Cc]annot fork|can't start new thread|BlockingIOError: \[Errno 11\]"
    rb"|spawn \S+ EAGAIN|pthread_create|unable to create native thread"
)


class Caps(Middleware):
    after_step = "check the sandbox's limits"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._session, self._guest = session, sandbox.pid
        self._lock = threading.Lock()
        self._limits = Limits(0, 0, 0)
        self._hits = dict.fromkeys(cgroups.CONTROLLERS, 0)
        self._crowded_since: float | None = None
        self._peak = 0
        self._full: set[str] = set()
        self._told: set[str] = set()
        """The caps that have had their note: in this command, or since a folder filled up."""
        with contextlib.ExitStack() as parts:
            self._cgroups = cgroups.Cgroups(session.folders, sandbox.pid, cgroups.parents())
            parts.callback(self._cgroups.close)
            self._processes = parts.enter_context(contextlib.closing(Processes(sandbox.open_folder("/proc"))))
            self._temporary: dict[str, int] = {}
            for path in _TEMPORARY:
                with contextlib.suppress(OSError):  # It may be a link to another.
                    self._temporary[path] = sandbox.open_folder(path)
                    parts.callback(os.close, self._temporary[path])
            parts.callback(self._temporary.clear)
            self._nproc = self._rlimit_applies()
            self._apply(policy.config.limits)
            watched = len(self._cgroups.groups) < len(cgroups.CONTROLLERS)
            self._poller = Poller(session, self._look, _SHORTEST_PAUSE if watched else _LONGEST_PAUSE / 4)
            parts.callback(self._poller.stop)
            self._parts = parts.pop_all()

    def close(self) -> None:
        with self._lock:
            self._note_kills()
            self._parts.close()

    def limits(self) -> dict[str, str]:
        found = {name: f"cgroup v{group.version}" for name, group in self._cgroups.groups.items()}
        return {
            "memory": found.get("memory", "watchdog"),
            "processes": found.get("pids", "rlimit" if self._nproc else "watchdog"),
            "tmp": "tmpfs",
        }

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if command.policy.config.limits != self._limits:
            self._apply(command.policy.config.limits)
        if earlier := self._session.notes.others(command):
            with self._lock:
                self._note_kills(earlier)
        if self._crowded_since is not None or self._cgroups.hits("pids") != self._hits["pids"]:
            self._look(patient=False)  # This command needs room to start.
        started = time.time_ns()
        command.underway.append(self._poller.wake)
        yield
        self._look(patient=False)
        output = command.outcome.head + command.outcome.tail
        with self._lock:
            if output:
                self._read_errors(output, command, started)
            self._told &= self._full
            self._peak = 0

    def _rlimit_applies(self) -> bool:
        """Root is exempt, and before Linux 5.14 the user's processes outside count too."""
        release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        return "pids" not in self._cgroups.groups and os.geteuid() != 0 and release >= (5, 14)

    def _apply(self, limits: Limits) -> None:
        try:
            if "memory" in self._cgroups.groups:
                self._cgroups.cap_memory(limits.memory_mb << 20)
            if "pids" in self._cgroups.groups:
                self._cgroups.cap_tasks(limits.processes)
            elif self._nproc:
                soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
                lowest = min((one for one in (limits.processes, soft) if one > 0), default=soft)
                resource.prlimit(self._guest, resource.RLIMIT_NPROC, (lowest, hard))
        except OSError as error:
            raise SandgateError(
                f"cannot apply [limits] to the running sandbox: {error.strerror}. Run `sandgate stop`"
            ) from None
        self._limits = limits

    def _look(self, patient: bool = True) -> float:
        with self._lock:
            limits, groups, pause = self._limits, self._cgroups.groups, _LONGEST_PAUSE
            self._note_kills()
            refused = self._news("pids")
            if refused:
                self._note_crowd()
            watch_memory = limits.memory_mb and "memory" not in groups
            watch_tasks = limits.processes and ("pids" not in groups or refused or self._crowded_since)
            found = self._processes.all() if watch_memory or watch_tasks else []
            if watch_memory:
                cap = limits.memory_mb << 20
                if killed := offenders.end_largest(self._processes, found, cap):
                    self._note_memory(killed.name)
                    found.remove(killed)
                spare = cap - sum(process.resident for process in found)
                pause = min(pause, spare / _BYTES_A_SECOND if spare > 0 else _LONGEST_PAUSE / 10)
            if watch_tasks:
                pause = min(pause, self._thin_out(found, patient) / _TASKS_A_SECOND)
            for path, fd in self._temporary.items():
                space = os.fstatvfs(fd)
                if space.f_blocks and not (space.f_bavail and space.f_favail):
                    self._note_full(path)
                    self._full.add(path)
                else:
                    self._full.discard(path)
            return max(pause, _SHORTEST_PAUSE)

    def _thin_out(self, found: list[Process], patient: bool) -> int:
        """Returns the room that is left."""
        cap, tasks = self._limits.processes, sum(process.threads for process in found)
        self._peak = max(self._peak, tasks)
        crowded = (
            cap * 3 // 4 if self._crowded_since or "pids" in self._cgroups.groups else cap - _UNSEEN_TASKS
        )
        if tasks < crowded:
            self._crowded_since = None
            return cap - tasks
        self._crowded_since = self._crowded_since or time.monotonic()
        if self._nproc:
            self._note_crowd()
        lasting = time.monotonic() - self._crowded_since > _GRACE_SECONDS
        held = self._nproc or "pids" in self._cgroups.groups
        if tasks > cap or (held and (lasting or not patient)):
            self._note_crowd()
            name = offenders.end_most_numerous(self._processes, found).name
            self._session.note(f"the processes of `{name}` were killed to make room; the others run on")
            self._crowded_since = None
        return 0

    def _read_errors(self, output: bytes, command: Command, started: int) -> None:
        """A cap may have been met and left again between two looks."""
        cap = self._limits.processes
        if self._nproc and cap and (cap < _FEW_TASKS or self._peak > cap // 2) and _NO_FORK.search(output):
            self._note_crowd([command])
        if _NO_SPACE.search(output) and "/dev/full" not in command.text:
            with contextlib.suppress(OSError):
                disk = os.statvfs(self._session.workspace.root)
                for path, fd in self._temporary.items():
                    # File times come from a coarser clock.
                    if disk.f_bavail * disk.f_frsize > 1 << 30 and os.fstat(fd).st_mtime_ns > started - 10**7:
                        self._note_full(path, [command])

    def _news(self, controller: str) -> int:
        before = self._hits[controller]
        self._hits[controller] = max(before, self._cgroups.hits(controller))
        return self._hits[controller] - before

    def _note_kills(self, by: Sequence[Command] | None = None) -> None:
        if self._news("memory"):
            self._note_memory("", by)

    def _note_memory(self, name: str, by: Sequence[Command] | None = None) -> None:
        self._session.note(
            f"memory ran out at the cap of {self._limits.memory_mb} MB, so the largest process"
            f"{name and f', `{name}`,'} was killed. {self._fix('memory_mb')}",
            by=by,
        )

    def _note_crowd(self, by: Sequence[Command] | None = None) -> None:
        if "processes" not in self._told:
            self._told.add("processes")
            cap = self._limits.processes
            self._session.note(
                f"the cap of {cap} processes and threads was reached. {self._fix('processes')}", by=by
            )

    def _note_full(self, path: str, by: Sequence[Command] | None = None) -> None:
        if path not in self._told:
            self._told.add(path)
            space = os.fstatvfs(self._temporary[path])
            key = "tmp_mb" if self._limits.tmp_size_mb == self._limits.tmp_mb else "memory_mb"
            self._session.note(
                f"{path} reached its cap of {space.f_blocks * space.f_frsize >> 20} MB. Delete files, "
                f"or write to the workspace. {self._fix(key)} for the next sandbox",
                by=by,
            )

    def _fix(self, key: str) -> str:
        return f"The user can raise limits.{key} in {self._session.folders.config_file}"
