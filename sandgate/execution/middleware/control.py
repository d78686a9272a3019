"""Checks the control files that a sandbox can write: on each change, after each command, and at its end.

The guard is open from a command's start until nothing runs that could write, and is shut only after a full
check. While it is open, a marker on disk tells the next daemon to check if this one dies. One thread polls
for the end of background processes, and renews the proof that a change is the user's. The guard is used
under its workspace's lock, which is not held while the sandbox is asked whether it is busy.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sandgate.backends.base import Sandbox
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.control import pending
from sandgate.control.authorship import SupervisedAuthorship, SyncAuthorship, Unsupervised
from sandgate.control.guard import Guard, Reach
from sandgate.control.inside import InsideView
from sandgate.control.open_guards import OpenGuards
from sandgate.execution import throwaway
from sandgate.git import gitconfig
from sandgate.policy import Policy, grants
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.workspace import writable

if TYPE_CHECKING:
    from sandgate.backends.local.plan import MountPlan
    from sandgate.backends.local.sandbox import LocalSandbox
    from sandgate.sessions.session import SandboxSession

_LOCAL_POLL_SECONDS, _REST_SECONDS = 0.05, 1.0
"""How often a sandbox is asked whether its background processes have ended: usually, and while they are
known to change nothing."""
_BUSY_SECONDS = 0.4
_BATCH_SECONDS = 0.02


def for_local(session: "SandboxSession", sandbox: "LocalSandbox", policy: Policy) -> "Control | None":
    reach = _reach(policy, sandbox, [])
    if not reach.trees:
        return None
    control = Control(session.workspaces.guards, sandbox, policy, reach, sandbox, _LOCAL_POLL_SECONDS)
    supervisor = sandbox.supervisor
    control.guard.authorship = (
        SupervisedAuthorship(supervisor, sandbox.gate) if supervisor else Unsupervised()
    )
    if policy.source is None:
        control.guard.view = InsideView(
            policy.folders,
            sandbox.storage.copies,
            sandbox.storage.held_keys,
            mounted=lambda: sandbox.plan.copied,
            shared=lambda: sandbox.plan.shared,
            remount=lambda: sandbox.prepare(control.policy),
        )
    return control


def for_remote(session: "SandboxSession", sandbox: Sandbox, policy: Policy) -> "RemoteControl | None":
    reach = _reach(policy, None, [])
    return RemoteControl(session.workspaces.guards, sandbox, policy, reach) if reach.trees else None


class Control(Middleware):
    after_step = "check the files that make the host run code"
    essential = True

    def __init__(
        self,
        guards: OpenGuards,
        sandbox: Sandbox,
        policy: Policy,
        reach: Reach,
        local: "LocalSandbox | None",
        poll_seconds: float | None,
    ) -> None:
        """`poll_seconds` is None if background processes cannot write the host's folders."""
        self._lock = guards.lock_of(policy.workspace)
        self._sandbox, self._folders = sandbox, policy.folders
        self._local, self._poll_seconds = local, poll_seconds
        self._reach = reach
        self.policy = policy
        """That of the latest command."""
        self._plan: MountPlan | None = None
        self._start: list[str] | None = None
        self._closed = self._polling = False
        self._started = 0
        if policy.source is None:
            writable.remember(policy.folders, reach.trees)
        with contextlib.ExitStack() as failure:
            self._marker = pending.Marker(policy.folders)
            failure.callback(self._marker.close, finished=True)
            self.guard = Guard(policy.folders, guards, reach, self._on_event)
            failure.callback(self.guard.close)
            self.guard.discover()
            with self._lock:
                self.guard.check()
            failure.pop_all()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise SandgateError("the sandbox was stopped as the command began. Run it again")
            self._follow(command)
            if self.guard.view:
                self.guard.view.follow_host()
            self.guard.begin(self._reach)
            if self.guard.view:
                gitconfig.add_to_environment(command.env, self.guard.view.outranking())
            self._started += 1
            try:
                self._marker.open(self._reach)
            except OSError:
                self.guard.commands -= 1
                raise
        if self.guard.authorship.renews:
            command.lasting.append(self._keep_polling)
        try:
            yield
        finally:
            with self._lock:
                self.guard.commands -= 1
            self._settle(check=True)
            with self._lock:
                command.notes += self.guard.take_notes()
                if self._closed:
                    command.notes += pending.take_notes(self._folders, self._reach.trees[0])
                else:
                    self._keep_polling()

    def _keep_polling(self) -> None:
        with self._lock:
            if self.guard.is_open and not self._polling:
                self._polling = True
                threads.start(self, self._poll)

    def close(self) -> None:
        with self._lock:
            self._closed, finished = True, False
            try:
                if self.guard.is_open:
                    commands, self.guard.commands = self.guard.commands, 0
                    self.guard.check_in_full()
                    self.guard.commands = commands
                pending.save_notes(self._folders, self._reach.trees[0], self.guard.take_notes())
                finished = True
            finally:
                self.guard.close()
                self._marker.close(finished=finished)

    def _follow(self, command: Command) -> None:
        """Keep up with what the sandbox is given."""
        policy, plan = command.policy, self._local.plan if self._local else None
        self.policy = policy
        if self._start is None:
            # An agent that was started in a subfolder reads its settings there.
            inside = within(command.cwd, policy.workspace.root) and policy.source is None
            self._start = [str(command.cwd)] if inside else []
            command.notes += pending.take_notes(self._folders, self._reach.trees[0])
        if plan is None or plan is not self._plan:
            self._plan, reach = plan, _reach(policy, self._local, self._start)
            self._reach = reach if reach.trees else self._reach

    def _settle(self, *, check: bool) -> None:
        """Shut the guard if nothing runs. That is asked first: a process may write up to its very end."""
        started = self._started
        idle = not self.guard.commands and not (self._poll_seconds and self._sandbox.busy())
        with self._lock:
            idle = idle and started == self._started and not self.guard.commands
            if self.guard.is_open and (check or idle):
                self.guard.check_in_full()
                if idle:
                    self.guard.shut()
                    self._marker.shut()
            self.guard.renew()

    def _poll(self) -> None:
        spent = pause = 0.0
        while True:
            self.guard.authorship.rest(_REST_SECONDS)
            # While calls keep coming, each proof is out of date at once.
            pause = min(2 * pause, _BUSY_SECONDS) if self.guard.authorship.outdated else 0
            pause = max(pause, self._poll_seconds or 1)
            time.sleep(max(pause, 10 * spent))  # A tenth of a core at most.
            try:
                before = time.thread_time()
                self._settle(check=False)
                spent = time.thread_time() - before
            except (OSError, SandgateError):
                logging.exception("cannot check the control files of %s", self._reach.trees[0])
                time.sleep(5)
            with self._lock:
                if not self.guard.is_open:
                    self._polling = False
                    return

    def _on_event(self) -> None:
        """It stays for as long as a new repository is waiting for its check."""
        while True:
            with self._lock:
                if not self._started or not self.guard.is_open:
                    return
                self.guard.check()
                if self.guard.view:
                    self.guard.view.follow_host()
                waiting = self.guard.waiting
            if not waiting:
                return
            time.sleep(_BATCH_SECONDS)


class RemoteControl(Control, RemoteMiddleware):
    """A remote sandbox writes to the host only through a sync, which is always part of a command."""

    def __init__(self, guards: OpenGuards, sandbox: Sandbox, policy: Policy, reach: Reach) -> None:
        super().__init__(guards, sandbox, policy, reach, None, None)
        self.guard.authorship = self._authorship = SyncAuthorship()

    def writing(self, path: str) -> contextlib.AbstractContextManager[object]:
        return self._authorship.writing(path)


def _reach(policy: Policy, local: "LocalSandbox | None", start: list[str]) -> Reach:
    opened = list(grants.opened(policy, write=True).values())
    if policy.source is not None:
        # Nothing on the host will use a copy that is thrown away.
        tops = [str(policy.source)] * throwaway.is_kept(policy) + opened
        return Reach(tops, tops)
    root, *others = grants.worktrees(policy)
    common = [str(path) for path in [policy.workspace.common_dir] if path and not within(path, root)]
    tops = list(dict.fromkeys([root, *start, *opened, *others]))
    if local is None:
        return Reach([root, *opened, *common, *others], tops)
    plan = local.plan
    trees = list(dict.fromkeys([root, *opened, *others, *sorted(plan.shared)]))
    return Reach(trees, tops, _read_only(plan, local.mount_table.from_now()))


def _read_only(plan: "MountPlan", stays: Callable[[str], bool]) -> Callable[[str], bool]:
    def sealed(path: str) -> bool:
        """The mount goes along if the host renames what it stands on, and is lost if that is deleted."""
        mount = plan.at(path)
        try:
            if mount is None or (mount.kind != "guard" and mount.role != "control"):
                return False
            return os.lstat(mount.target).st_ino == mount.inode and stays(mount.target)
        except OSError:
            return False

    return sealed
