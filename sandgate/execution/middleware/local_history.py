"""The history of a local sandbox, which can also write other worktrees and opened folders.

Under a supervisor, a command gets a run in a folder's timeline at its first write there, and until then waits
for nothing. `_lock` guards which command a writer is. A command's own lock orders its first writes and its
end, and is taken before any timeline's. Without a supervisor, a command has one run, begun before it starts.
"""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.backends.local.supervisor import Supervisor
from sandgate.backends.local.write_gate import WriteGate
from sandgate.base import safefs
from sandgate.base.errors import SandboxGone, SandgateError
from sandgate.base.folders import within
from sandgate.config.undo import Undo
from sandgate.execution.middleware.history import History, end_run
from sandgate.execution.middleware.sandbox_processes import SandboxProcesses
from sandgate.policy import Policy, grants
from sandgate.protocol import claims
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession
from sandgate.undo import losses, recording, removed_folders
from sandgate.undo.timeline import ActiveRun, Timeline
from sandgate.undo.uncovered_changes import UncoveredChanges
from sandgate.workspace import journal

_START_SECONDS = 2
"""How long a first write may be ahead of the guest's word that its command has started."""


def for_local(session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> "History | None":
    if policy.source:
        return None
    if sandbox.supervisor and sandbox.gate:
        return SupervisedHistory(session, sandbox, sandbox.supervisor, sandbox.gate, policy)
    return UnsupervisedHistory(session, sandbox, policy)


class LocalHistory(History):
    """A local sandbox can also write other worktrees and opened folders, and its processes can be seen."""

    _processes: SandboxProcesses

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._sandbox = sandbox
        self._plan: object = None
        self._enabled = False
        self._worktrees: list[str] = []
        super().__init__(session, policy, SandboxProcesses(sandbox))

    def _prepare(self, command: Command) -> Path:
        policy = command.policy
        with self._lock:
            plan, enabled = self._sandbox.plan, policy.config.undo.enabled
            if not self._closed and (self._plan is not plan or self._enabled != enabled):
                self._worktrees = root, *others = grants.worktrees(policy)
                self._follow(
                    list(dict.fromkeys([root, *grants.opened(policy, write=True).values(), *others]))
                )
                self._plan, self._enabled = plan, enabled
            holders = [tree for tree in self._worktrees if within(command.cwd, tree)]
        return Path(max(holders, key=len, default=policy.workspace.root))

    def _follow(self, folders: list[str]) -> None:
        """The sandbox can now write these, the workspace first."""
        raise NotImplementedError


class UnsupervisedHistory(LocalHistory):
    """Nothing tells where a command is about to write, so other folders are only watched."""

    _uncovered: UncoveredChanges | None = None

    def close(self) -> None:
        super().close()
        if self._uncovered:
            self._uncovered.close()

    def _follow(self, folders: list[str]) -> None:
        old, shared = self._uncovered, self._session.workspaces
        wanted = len(folders) > 1 and self.policy.config.undo.enabled
        self._uncovered = UncoveredChanges(folders, shared.watchers, shared.timelines) if wanted else None
        if old:
            old.close()

    @contextlib.contextmanager
    def _recording(self, command: Command, timeline: Timeline) -> Iterator[ActiveRun]:
        with super()._recording(command, timeline) as run, contextlib.ExitStack() as stack:
            if uncovered := self._uncovered:
                root = timeline.workspace.root
                covered = {str(root), str(timeline.workspace.common_dir or root)}
                stack.enter_context(uncovered.watching(covered, functools.partial(self._tell, command, run)))
            yield run

    def _tell(self, command: Command, run: ActiveRun, folder: str, deleted: list[str]) -> None:
        run.uncovered.add(folder)
        cause = f"{folder} changed while this ran, and is outside the command's workspace"
        if deleted:
            command.notes.append(losses.beyond_undo(deleted, cause))
        else:
            self._session.note(
                f"{cause}, so undo does not cover that", once=f"uncovered {folder}", by=[command]
            )


@dataclass(eq=False)
class _Writer:
    """A command, for as long as any of its processes may write."""

    command: Command
    home: Timeline
    runs: dict[Timeline, ActiveRun]
    admitted: set[Timeline] = field(default_factory=set)
    emptied: list[Timeline] = field(default_factory=list)
    """Their folders go once the command's record is complete."""
    ended: bool = False
    refusal: str = ""
    refused_paths: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


class SupervisedHistory(LocalHistory):
    knows_writers = True

    def __init__(
        self,
        session: SandboxSession,
        sandbox: LocalSandbox,
        supervisor: Supervisor,
        gate: WriteGate,
        policy: Policy,
    ) -> None:
        self._supervisor, self._gate = supervisor, gate
        self._running: list[_Writer] = []
        self._ended: dict[int | None, _Writer] = {}
        """Those that may have left processes, by their first one. The kernel's last call is under None."""
        self._kernels: set[int] = set()
        super().__init__(session, sandbox, policy)

    def _follow(self, folders: list[str]) -> None:
        if self.policy.config.undo.enabled:
            self._gate.cover(folders, self._on_first_write)
        else:
            self._gate.cover([], None)

    @contextlib.contextmanager
    def _recording(self, command: Command, timeline: Timeline) -> Iterator[ActiveRun]:
        policy = command.policy
        run = recording.announce(
            timeline, policy.session, command.text, policy.config.undo, command.agent_pid
        )
        writer = _Writer(command, timeline, {timeline: run})
        command.underway.append(functools.partial(recording.list_announced, timeline))
        if recording.would_wait(timeline):
            # `git status` would wait for the snapshot, only to note file times in the index.
            command.env.setdefault("GIT_OPTIONAL_LOCKS", "0")
        with self._lock:
            self._running.append(writer)
        try:
            if command.start.kernel:
                self._forget_kernel()
            yield run
        finally:
            self._finish(writer)

    @contextlib.contextmanager
    def removing(self, command: Command, tree: str) -> Iterator[None]:
        """The block empties a worktree on the host, as part of `command`. Its folder is then removed."""
        with self._lock:
            writer = next((one for one in self._running if one.command is command), None)
        with contextlib.ExitStack() as stack:
            own = None
            if writer:
                stack.enter_context(writer.lock)
                own = None if within(tree, writer.home.workspace.root) else self._timeline(Path(tree))
                timeline = own or writer.home
                self._begin_run(writer, timeline)
                stack.enter_context(timeline.lock)  # No claim is closed meanwhile.
                paths = [f"{top}/{name}" for top, inner, files in os.walk(tree) for name in inner + files]
                token = writer.runs[timeline].token
                lines = [claims.line(token, path, claims.stamp_at(path)) for path in (*paths, tree)]
                with safefs.closing(timeline.claims.appender()) as file:
                    claims.append(file, b"".join(lines))
            yield
            if writer and own:
                writer.emptied.append(own)
            else:
                with safefs.folder(os.path.dirname(tree)) as holder:
                    os.rmdir(os.path.basename(tree), dir_fd=holder)

    def _finish(self, writer: _Writer) -> None:
        command, left = writer.command, self._processes.command_ended()
        with self._lock:
            self._running.remove(writer)
            if not (left or self._running):
                self._ended = {None: self._ended[None]} if None in self._ended else {}
            if command.start.kernel or (left and command.pid):
                self._ended[command.pid] = writer
        with writer.lock, contextlib.ExitStack() as runs:
            writer.ended = True
            # Git does without the lock of its index if it only meant to refresh that.
            needed = any(not path.endswith("/index.lock") for path in writer.refused_paths)
            if writer.refusal and (needed or command.outcome.status):
                command.notes.append(f"its writes were refused: {writer.refusal}")
                command.outcome.status = SandgateError.status
            for timeline in writer.emptied:
                runs.callback(_remove_folder, timeline)
            for timeline, run in writer.runs.items():
                runs.callback(end_run, timeline, run, command)
        with self._lock:
            wanted = {one.command.pid for one in self._running} | self._ended.keys() | self._kernels
            for number in self._processes.tokens.keys() - wanted:
                del self._processes.tokens[number]
        if command.start.kernel:
            self._forget_kernel()

    def _forget_kernel(self) -> None:
        """One process runs all of the kernel's calls, so it is admitted afresh for each."""
        with contextlib.suppress(SandboxGone):
            for number in list(self._kernels):
                self._supervisor.forget(number)

    def _on_first_write(self, number: int, folder: str, path: str) -> None:
        admitted = False
        with contextlib.suppress(SandboxGone):
            try:
                admitted = self._admit(number, folder, path)
            finally:
                if not admitted:
                    self._supervisor.refuse(number, folder)

    def _admit(self, number: int, folder: str, path: str) -> bool:
        writer = self._writer(number)
        root = self.policy.workspace.root
        if writer is None or not (os.path.isdir(folder) or os.path.isfile(folder) or within(folder, root)):
            self._supervisor.admit(number, folder)
            return True
        home = writer.home.workspace
        with writer.lock:
            try:
                if writer.refusal and not writer.ended:
                    raise SandgateError(writer.refusal)
                at_home = within(folder, home.root) or Path(folder) == home.common_dir
                top = root if within(folder, root) and not os.path.isdir(folder) else Path(folder)
                timeline = writer.home if at_home else self._timeline(top)
                for one in dict.fromkeys([writer.home, timeline]):
                    self._begin_run(writer, one)
                file = timeline.claims.appender()
            except (SandgateError, OSError) as error:
                writer.refusal = str(error)
                writer.refused_paths.add(path)
                if writer.ended:
                    self._session.note(
                        f"a background process's writes were refused: {error}", once=str(error)
                    )
                logging.info("refused a write to %s: %s", folder, error)
                return False
            try:
                token = self._processes.tokens[number] = writer.runs[writer.home].token
                self._supervisor.admit(number, folder, token, file, _skipped(timeline.settings))
            finally:
                os.close(file)
        return True

    def _begin_run(self, writer: _Writer, timeline: Timeline) -> None:
        if timeline in writer.admitted:
            return
        command, first = writer.command, writer.runs[writer.home]
        run = writer.runs.get(timeline) or ActiveRun(dict(first.line), first=first)
        recording.admit(timeline, run, self.policy.config.undo, command.passing.append)
        writer.runs[timeline] = run
        writer.admitted.add(timeline)
        if run is not first:
            first.parts.append(str(timeline.workspace.place))
            journal.append(writer.home.folder, {"token": first.token, "parts": first.parts})

    def _writer(self, number: int) -> _Writer | None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            with self._lock:
                for writer in self._running:
                    if writer.command.pid == number:
                        return writer
                nameless = [writer for writer in self._running if writer.command.pid is None]
                calls = [writer for writer in nameless if writer.command.start.kernel]
                if number in self._ended:
                    return self._ended[number]
                if calls == nameless or number in self._kernels or time.monotonic() > deadline:
                    self._kernels.add(number)
                    return calls[0] if calls else self._ended.get(None)
            time.sleep(0.0005)


def _skipped(settings: Undo) -> list[str]:
    """The names of the folders that are left out wherever they are."""
    return [] if settings.keep else [name for name in settings.skip if set(name).isdisjoint("/*?[")]


def _remove_folder(timeline: Timeline) -> None:
    with timeline.lock:
        removed_folders.remove_if_empty(timeline)
