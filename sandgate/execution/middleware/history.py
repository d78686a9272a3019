"""Records what each command, and what it leaves running, does to the workspace.

A command has a run in the timeline of its worktree, which is ended after it, whatever its outcome. The
timelines are shared with other sessions, and held until the sandbox ends. `_lock` guards which are held; a
timeline's own lock guards its records. local_history.py adds what a local sandbox can tell.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sandgate.base.errors import SandgateError
from sandgate.execution.middleware.sandbox_processes import SandboxProcesses
from sandgate.execution.middleware.sync_claims import SyncClaims
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.sessions.session import SandboxSession
from sandgate.undo import recording
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.undo.timeline import ActiveRun, Timeline
from sandgate.workspace import journal, locate

if TYPE_CHECKING:
    from sandgate.backends.remote.sandbox import RemoteSandbox


def for_remote(session: SandboxSession, sandbox: "RemoteSandbox", policy: Policy) -> "RemoteHistory | None":
    return None if policy.source else RemoteHistory(session, sandbox, policy)


class History(Middleware):
    after_step = "record it for undo"
    follows_writes = True

    def __init__(
        self, session: SandboxSession, policy: Policy, processes: SandboxProcesses | SyncClaims
    ) -> None:
        self._session = session
        self.policy = policy
        """The last command's."""
        self._processes = processes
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
            timeline.sandboxes = [one for one in timeline.sandboxes if one is not self._processes]
            try:
                if timeline.lingering and timeline.open_trees is not None:
                    with timeline.lock, timeline.guarded():
                        timeline.look()
                        timeline.beat()
            finally:
                self._session.workspaces.timelines.release(timeline)
        self._processes.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        policy = self.policy = command.policy
        root = self._prepare(command)
        if not policy.config.undo.enabled:
            line = journal.opening("command", policy.session, command.text)
            try:
                yield
            finally:
                ending = {
                    "state": command.outcome.state,
                    "status": command.outcome.status,
                    "ended": time.time(),
                }
                journal.log(policy.folders, root, line | ending | _hosts(command) | {"kind": "unrecorded"})
            return
        timeline = self._timeline(root)
        with self._recording(command, timeline) as run:
            command.hosts_grew = lambda: timeline.amend(run, _hosts(command))
            try:
                yield
            finally:
                command.hosts_grew = lambda: None

    def _prepare(self, command: Command) -> Path:
        """Returns the worktree that gets the command's record."""
        return command.policy.workspace.root

    @contextlib.contextmanager
    def _recording(self, command: Command, timeline: Timeline) -> Iterator[ActiveRun]:
        policy = command.policy
        run = recording.begin(
            timeline, policy.session, command.text, policy.config.undo, command.progress, command.agent_pid
        )
        try:
            yield run
        finally:
            self._processes.command_ended()
            end_run(timeline, run, command)

    def _timeline(self, root: Path) -> Timeline:
        with self._lock:
            if self._closed:
                raise SandgateError("the sandbox has ended. Run the command again")
            if root not in self._timelines:
                policy = self.policy
                workspace = policy.workspace if root == policy.workspace.root else locate.at(root)
                timeline = self._timelines[root] = self._session.workspaces.timelines.hold(
                    policy.folders, workspace, policy.config.undo
                )
                timeline.sandboxes = [*timeline.sandboxes, self._processes]
            return self._timelines[root]


class RemoteHistory(History, RemoteMiddleware):
    """A remote sandbox changes only the workspace, and only through a sync."""

    _processes: SyncClaims

    def __init__(self, session: SandboxSession, sandbox: "RemoteSandbox", policy: Policy) -> None:
        super().__init__(session, policy, SyncClaims())

    def writing(self, path: str) -> contextlib.AbstractContextManager[object]:
        return self._processes.claimed(path)

    @contextlib.contextmanager
    def _recording(self, command: Command, timeline: Timeline) -> Iterator[ActiveRun]:
        policy = command.policy
        line = journal.opening("command", policy.session, command.text)
        run = ActiveRun(line | {"exact": True, "pid": command.agent_pid})
        recording.admit(timeline, run, policy.config.undo, command.progress)
        self._processes.runs[run] = timeline
        try:
            yield run
        finally:
            self._processes.runs.pop(run, None)
            end_run(timeline, run, command)


def look_ahead(timelines: OpenTimelines, policy: Policy) -> None:
    """Take in what the agent's own tools wrote, while it starts the shell for a command that is due.

    The command looks again, and reports any failure.
    """
    settings = policy.config.undo
    if settings.enabled and timelines.is_open(policy.workspace.root):
        with (
            contextlib.suppress(SandgateError),
            timelines.locked(policy.folders, policy.workspace, settings) as timeline,
        ):
            timeline.look()


@contextlib.contextmanager
def recorded(timelines: OpenTimelines, command: Command, text: str) -> Iterator[None]:
    """Makes a record of what the daemon itself writes to the workspace for `command`."""
    policy, settings = command.policy, command.policy.config.undo
    with contextlib.ExitStack() as stack:
        if settings.enabled:
            timeline = timelines.hold(policy.folders, policy.workspace, settings)
            stack.callback(timelines.release, timeline)
            run = recording.begin(timeline, policy.session, text, settings, command.progress)
            stack.callback(lambda: command.notes.extend(recording.end(timeline, run, "completed", 0).notes))
        yield


def end_run(timeline: Timeline, run: ActiveRun, command: Command) -> None:
    if command.reached and run.first is None:
        run.line["reached"] = sorted(command.reached)
    if run.first is None:
        run.line |= _hosts(command)
        run.held = command.find_held() if run in timeline.runs else []
    result = recording.end(timeline, run, command.outcome.state, command.outcome.status)
    command.notes += result.notes
    if run.first is None:
        command.undo_id = result.record


def _hosts(command: Command) -> dict[str, list[str]]:
    return {"hosts": sorted(command.hosts), "refused": sorted(command.refused)}
