"""A session: one workspace, and the sandbox that is kept alive for it.

A session outlasts its sandboxes. It has at most one at a time, with that one's middleware, and both are
made and closed together. A dead sandbox is replaced only before a guest has answered, so no command runs
twice. `_lifecycle` is held to start, prepare or end the sandbox, and never while a command runs. `_lock`
guards only the count of commands.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from sandgate import __version__, wire
from sandgate.backends.base import Memory, Sandbox
from sandgate.base import threads
from sandgate.base.errors import SandboxGone, SandgateError
from sandgate.base.folders import Folders, within
from sandgate.config import files
from sandgate.grants import store
from sandgate.policy import Policy, grants, restrictions
from sandgate.policy.agent_files import AgentFiles
from sandgate.sessions.backend import Backend
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.notes import Notes
from sandgate.sessions.records import SessionRecord
from sandgate.sessions.user_lines import UserLines
from sandgate.sessions.workspaces import Workspaces
from sandgate.workspace.locate import Workspace

if TYPE_CHECKING:
    from sandgate.sessions.deferred_cd import DeferredCd

_READY_SECONDS = 30


class SandboxSession:
    def __init__(
        self,
        record: SessionRecord,
        backend: Backend,
        folders: Folders,
        save: Callable[[SessionRecord], None],
        workspaces: Workspaces,
    ) -> None:
        self.record, self.backend = record, backend
        self.workspaces = workspaces
        self.folders = replace(folders, config=Path(record.config_folder))
        git_dir, common_dir = (Path(path) if path else None for path in (record.git_dir, record.common_dir))
        self.workspace = Workspace(Path(record.workspace), git_dir, common_dir)
        self.sandbox: Sandbox | None = None
        self.middleware: list[Middleware] = []
        self.notes = Notes()
        self.commands = 0
        """How many are running."""
        self.last_used = time.time()
        self.idle_seconds = 0.0
        self.deferred_cd: DeferredCd | None = None
        self.user_lines = UserLines()
        self.agent_files = AgentFiles()
        """As its agent's last hook call gave them."""
        self._save = save
        self._lifecycle = threading.RLock()
        self._lock = threading.Lock()
        self._prepared_for: Policy | None = None

    @property
    def id(self) -> str:
        return self.record.id

    def policy(self, env: Mapping[str, str]) -> Policy:
        """What applies now, for a caller with this environment."""
        root = self.workspace.root
        if self.workspace.git_dir is None and (root / ".git").is_dir() and not (root / ".git").is_symlink():
            self.workspace = Workspace(root, root / ".git", root / ".git")
        granted = store.in_force(self.folders, self.workspace, self.id)
        config = store.widen(files.load(self.folders, root), granted)
        if config.sandbox.backend != self.record.backend:
            config = replace(config, sandbox=replace(config.sandbox, backend=cast(Any, self.record.backend)))
        self.idle_seconds = config.sandbox.idle_minutes * 60
        extra = tuple(map(Path, self.record.extra_folders))
        own = restrictions.load(self.record.restrictions)
        config, env = own.narrow(config, root), own.environment(env)
        return Policy(
            self.id,
            self.workspace,
            self.folders,
            config,
            env,
            extra,
            agent_files=self.agent_files,
            restrictions=own,
            grants=granted,
        )

    def save(self) -> None:
        self._save(self.record)

    def note(self, message: str, *, once: str | None = None, by: Sequence[Command] | None = None) -> bool:
        """Tell the caller after its command, and only once for the cause `once`. Returns whether it will be.

        `by` is what may have caused it: by default any running command. If empty, the next to end is told.
        """
        return self.notes.add(message, once, by)

    def busy(self) -> bool:
        sandbox = self.sandbox
        return self.commands > 0 or (sandbox is not None and sandbox.busy())

    def warm(self, env: Mapping[str, str]) -> None:
        """Start the sandbox in the background. A failure is met again, and reported, by the first command."""

        def start() -> None:
            with contextlib.suppress(SandgateError, OSError):
                self.ensure(self.policy(env))

        threads.start(self, start)

    def ensure(self, policy: Policy) -> Sandbox:
        """The sandbox, started if need be and brought in line with `policy`."""
        with self._lifecycle:
            self.last_used = time.time()
            self._prepared_for = policy
            cause = "the sandbox had died" if self.sandbox else self._how_its_daemon_went()
            if self.sandbox is not None and self.sandbox.alive():
                try:
                    self.sandbox.prepare(policy)
                    return self.sandbox
                except SandboxGone as gone:
                    cause = str(gone)
            if self.sandbox is not None or (self.record.running and not self.record.memory):
                self.note(f"{cause}, so this is a new one: background processes and /tmp are gone")
            self._dismantle()
            return self._start(policy)

    def prepare_again(self, changed: Collection[str]) -> None:
        """These folders have changed on the host, perhaps under processes that wait for no command."""
        sandbox, last = self.sandbox, self._prepared_for
        if sandbox and last and last.source is None and self.backend.capabilities.shares_files:
            opened = [path for write in (True, False) for path in grants.opened(last, write=write).values()]
            seen = [*grants.worktrees(last), *opened]
            if any(within(one, other) or within(other, one) for one in changed for other in seen):
                sandbox.prepare(self.policy(last.env))

    @contextlib.contextmanager
    def channel(self, policy: Policy) -> Iterator[tuple[Sandbox, list[Middleware], wire.Channel]]:
        """A guest that has just answered. Only until then may a dead sandbox be replaced."""
        with self._lock:
            self.commands += 1
        try:
            try:
                reached = self._reach(policy)
            except SandboxGone:
                reached = self._reach(policy)
            with contextlib.closing(reached[2].sock):
                yield reached
        finally:
            with self._lock:
                self.commands -= 1
                self.last_used = time.time()

    def end(self, *, if_idle: bool = False) -> bool:
        """End the sandbox and all that runs in it. Returns whether there was one."""
        if not self._lifecycle.acquire(blocking=not if_idle):
            return False
        try:
            if if_idle and self.busy():
                self.last_used = time.time()
            if if_idle and time.time() - self.last_used < self.idle_seconds:
                return False
            had_one = self.sandbox is not None
            self._dismantle("rest" if if_idle else "stop")
            if self.record.running:
                self.record.running = False
                self.save()
            return had_one
        finally:
            self._lifecycle.release()

    def release(self) -> None:
        """The daemon is leaving. The record stays as it is, so its successor tells what was lost."""
        with self._lifecycle:
            self._dismantle("release")

    def _how_its_daemon_went(self) -> str:
        if self.record.started_by != __version__:
            return f"the sandbox ended when Sandgate was updated to {__version__}"
        return "the sandbox ended when Sandgate's daemon stopped"

    def _reach(self, policy: Policy) -> tuple[Sandbox, list[Middleware], wire.Channel]:
        with self._lifecycle:
            sandbox, chain = self.ensure(policy), self.middleware
        with contextlib.ExitStack() as failure:
            failure.callback(sandbox.stop)
            sock = failure.enter_context(sandbox.connect())
            guest = wire.Channel(sock)
            sock.settimeout(_READY_SECONDS)
            try:
                ready = guest.receive()[0] == wire.READY
            except OSError:
                ready = False
            if not ready:
                raise SandboxGone("the sandbox does not answer. Run `sandgate doctor`")
            sock.settimeout(None)
            failure.pop_all()
        return sandbox, chain, guest

    def _start(self, policy: Policy) -> Sandbox:
        self.backend.before_start(self, policy)
        stack = self.backend.stack()
        memory = Memory(self.record.memory, self.save)
        sandbox: Sandbox = stack.start(
            policy, memory, self.workspaces.watchers, self.workspaces.workers, self.middleware
        )
        self.sandbox = sandbox
        try:
            for make in stack.middleware:
                if (made := make(self, sandbox, policy)) is not None:
                    self.middleware.append(made)
            self.record.running, self.record.started_by = True, __version__
            self.save()
        except BaseException:
            self._dismantle()
            raise
        return sandbox

    def _dismantle(self, how: Literal["stop", "rest", "release"] = "stop") -> None:
        sandbox, chain = self.sandbox, self.middleware
        self.sandbox, self.middleware = None, []
        # The sandbox goes first, so that the middleware's last look sees all that it did.
        ends: list[Callable[[], None]] = []
        if sandbox:
            ends.append(sandbox.stop if how == "stop" else sandbox.rest if how == "rest" else sandbox.release)
        for close in ends + [one.close for one in reversed(chain)]:
            try:
                close()
            except Exception:
                logging.exception("cannot clean up after session %s", self.id)
