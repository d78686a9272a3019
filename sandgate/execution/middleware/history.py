"""Records what each command, and what it leaves running, does to the workspace.

A command has one run in the timeline of each worktree that it may write, begun before it starts and ended
after it, whatever its outcome. The timelines are shared with other sessions, and held until the sandbox
ends. `_lock` guards which are held; a timeline's own lock guards its records.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sandgate.backends.base import Sandbox
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.errors import SandgateError
from sandgate.execution.middleware.sandbox_processes import SandboxProcesses
from sandgate.policy import Policy, grants
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.sessions.session import SandboxSession
from sandgate.undo import losses, reach, recording
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.undo.timeline import ActiveRun, Timeline
from sandgate.undo.uncovered_changes import UncoveredChanges
from sandgate.workspace import journal, locate


def for_local(session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> "LocalHistory | None":
    return None if policy.source else LocalHistory(session, sandbox, policy)


def for_remote(session: SandboxSession, sandbox: Sandbox, policy: Policy) -> "RemoteHistory | None":
    return None if policy.source else RemoteHistory(session, policy, None)


class History(Middleware):
    after_step = "record it for undo"
    follows_writes = True

    def __init__(self, session: SandboxSession, policy: Policy, processes: SandboxProcesses | None) -> None:
        self._session = session
        self.policy = policy
        """The last command's."""
        self._processes = processes
        self._timelines: dict[Path, Timeline] = {}
        self._uncovered: UncoveredChanges | None = None
        self._lock = threading.Lock()
        self._closed = False
        if policy.config.undo.enabled:
            with contextlib.suppress(SandgateError):  # The first command meets it again, and reports it.
                recording.prepare(self._timeline(policy.workspace.root))

    def close(self) -> None:
        with self._lock:
            self._closed, timelines, self._timelines = True, self._timelines, {}
            if self._uncovered:
                self._uncovered.close()
        for timeline in timelines.values():
            background = timeline.background
            background.sandboxes = [one for one in background.sandboxes if one is not self._processes]
            try:
                if background.processes:
                    with timeline.lock, timeline.guarded():
                        timeline.look()
                        timeline.beat()
            finally:
                self._session.workspaces.timelines.release(timeline)
        if self._processes:
            self._processes.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        policy = self.policy = command.policy
        (root, *named), settings = self._trees_of(command), policy.config.undo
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
        with contextlib.ExitStack() as runs:
            first = None
            for timeline in map(self._timeline, (root, *named)):
                run = recording.begin(
                    timeline, policy.session, command.text, settings, command.progress, first
                )
                runs.callback(_end, timeline, run, command)
                run.group = lambda: self._processes and self._processes.group_of(command.pid)
                first = first or run
            if first and (uncovered := self._follow_plan(policy)):
                covered = set(map(str, (root, *named, policy.workspace.common_dir or root)))
                runs.enter_context(uncovered.watching(covered, functools.partial(self._tell, command, first)))
            yield

    def _trees_of(self, command: Command) -> list[Path]:
        """The worktrees that get a record, the workspace first."""
        return [command.policy.workspace.root]

    def _follow_plan(self, policy: Policy) -> UncoveredChanges | None:
        """None for a sandbox that can write only its workspace."""
        return None

    def _tell(self, command: Command, run: ActiveRun, folder: str, deleted: list[str]) -> None:
        run.uncovered.add(folder)
        cause = f"{folder} changed while this ran, and is outside the command's workspace"
        if deleted:
            command.notes.append(losses.beyond_undo(deleted, cause))
        else:
            self._session.note(
                f"{cause}, so undo does not cover that", once=f"uncovered {folder}", by=[command]
            )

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
                if self._processes:
                    timeline.background.sandboxes = [*timeline.background.sandboxes, self._processes]
            return self._timelines[root]


class LocalHistory(History):
    """A local sandbox can also write other worktrees and opened folders, and its processes can be seen."""

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._sandbox = sandbox
        self._plan: object = None
        super().__init__(session, policy, SandboxProcesses(sandbox))

    def _trees_of(self, command: Command) -> list[Path]:
        policy = command.policy
        cwd, root, home = map(str, (command.cwd, policy.workspace.root, policy.folders.home))
        trees = reach.worktrees(command.text, cwd, root, home, lambda: grants.worktrees(policy))
        return [policy.workspace.root if tree == root else Path(tree) for tree in trees]

    def _follow_plan(self, policy: Policy) -> UncoveredChanges | None:
        if self._sandbox.plan is not self._plan:
            with self._lock:
                root, *others = grants.worktrees(policy)
                folders = list(dict.fromkeys([root, *grants.opened(policy, write=True).values(), *others]))
                old, shared = self._uncovered, self._session.workspaces
                self._uncovered = (
                    UncoveredChanges(folders, shared.watchers, shared.timelines)
                    if len(folders) > 1 and not self._closed
                    else None
                )
                self._plan = self._sandbox.plan
                if old:
                    old.close()
        return self._uncovered


class RemoteHistory(History, RemoteMiddleware):
    """A remote sandbox changes only the workspace, and only through a sync."""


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


def _end(timeline: Timeline, run: ActiveRun, command: Command) -> None:
    result = recording.end(timeline, run, command.outcome.state, command.outcome.status)
    command.notes += result.notes
    if run.first is None:
        command.changed, command.undo_id = result.changed, result.record
