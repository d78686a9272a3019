"""Records what each command, and what it leaves running, does to the workspace."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Hashable, Iterator
from pathlib import Path

from sandgate.backends import grants
from sandgate.backends.base import Policy, Sandbox
from sandgate.backends.local.processes import numbered
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.daemon.command import Command
from sandgate.daemon.session import Session
from sandgate.errors import SandgateError
from sandgate.folders import within
from sandgate.workspace import journal, locate
from sandgate.workspace.history import keeping, recording
from sandgate.workspace.history.background import Process
from sandgate.workspace.history.timeline import Timeline

_SHARED_MAPPING = re.compile(rb" rw.s [^/\n]+(/[^\n]*)")
_WRITES = re.compile(rb"syscw: (\d+)")


def attach(session: Session, sandbox: Sandbox, policy: Policy) -> "History | None":
    return None if policy.source else History(sandbox, policy)


class History:
    def __init__(self, sandbox: Sandbox, policy: Policy) -> None:
        self.policy = policy
        """The last command's."""
        self._processes = _Processes(sandbox) if isinstance(sandbox, LocalSandbox) else None
        self._timelines: dict[Path, Timeline] = {}
        self._lock = threading.Lock()
        self._closed = False
        if policy.config.undo.enabled:
            with contextlib.suppress(SandgateError):  # The first command meets it again, and reports it.
                recording.prepare(self._timeline(policy.workspace.root))

    def close(self) -> None:
        with self._lock:
            self._closed, timelines, self._timelines = True, self._timelines, {}
        for timeline in timelines.values():
            background = timeline.background
            background.sandboxes = [one for one in background.sandboxes if one is not self._processes]
            try:
                if background.processes:
                    with timeline.lock, timeline.guarded():
                        timeline.look()
                        timeline.beat()
            finally:
                keeping.release(timeline)
        if self._processes:
            self._processes.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        policy = self.policy = command.policy
        root, settings = _tree_of(command), policy.config.undo
        if not settings.enabled:
            line = journal.opening("command", policy.session, command.text)
            try:
                yield
            finally:
                ending = {
                    "state": command.outcome.state,
                    "status": command.outcome.status,
                    "ended": time.time(),
                }
                journal.log(policy.folders, root, line | ending | {"kind": "unrecorded"})
            return
        timeline = self._timeline(root)
        run = recording.begin(timeline, policy.session, command.text, settings, command.progress)
        try:
            yield
        finally:
            result = recording.end(timeline, run, command.outcome.state, command.outcome.status)
            command.changed, command.undo_id = result.changed, result.record
            command.notes += result.notes

    def _timeline(self, root: Path) -> Timeline:
        with self._lock:
            if self._closed:
                raise SandgateError("the sandbox has ended. Run the command again")
            if root not in self._timelines:
                policy = self.policy
                workspace = policy.workspace if root == policy.workspace.root else locate.at(root)
                timeline = self._timelines[root] = keeping.hold(policy.folders, workspace, policy.config.undo)
                if self._processes:
                    timeline.background.sandboxes = [*timeline.background.sandboxes, self._processes]
            return self._timelines[root]


def _tree_of(command: Command) -> Path:
    """The worktree that holds the command's folder."""
    root = command.policy.workspace.root
    if command.cwd == root or not command.local:
        return root
    holding = [tree for tree in grants.worktrees(command.policy) if within(command.cwd, tree)]
    return Path(max(holding, key=len)) if holding else root


class _Processes:
    """Looks at a local sandbox's own /proc."""

    def __init__(self, sandbox: LocalSandbox) -> None:
        self._fd: int | None = sandbox.open_folder("/proc")
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            if self._fd is not None:
                os.close(self._fd)
            self._fd = None

    def sample(self) -> dict[Hashable, Process]:
        found: dict[Hashable, Process] = {}
        for pid in self._pids():
            if status := self._read(pid, "stat").rpartition(b")")[2].split():
                writes = _WRITES.search(self._read(pid, "io"))
                # The run time is the first thread's alone. What cannot be counted is taken to change.
                times = self._read(pid, "schedstat").split() if status[17] == b"1" else []
                unknown = time.monotonic_ns()
                runtime = hash(tuple(times)) if times and times[0] != b"0" else unknown
                found[id(self), pid] = Process(int(status[2]), int(writes[1]) if writes else unknown, runtime)
        return found

    def mapped(self) -> list[str]:
        maps = [text for pid in self._pids() if b" rw-s " in (text := self._read(pid, "maps"))]
        return [os.fsdecode(path) for text in maps for path in _SHARED_MAPPING.findall(text)]

    def _pids(self) -> list[str]:
        with self._lock:
            names = [] if self._fd is None else os.listdir(self._fd)
        return numbered(names)

    def _read(self, pid: str, name: str) -> bytes:
        with self._lock, contextlib.suppress(OSError):
            if self._fd is not None:
                with open(os.open(f"{pid}/{name}", os.O_RDONLY, dir_fd=self._fd), "rb", buffering=0) as file:
                    return file.readall()
        return b""
