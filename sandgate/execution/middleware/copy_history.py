"""Notes what each command changed of what is held from the host, under the id of its undo record.

Nothing tells which of two overlapping commands did it, so it counts for the first to end that has written.
The lock covers the list of running commands.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sandgate.backends.base import Sandbox
from sandgate.control import copies
from sandgate.control.copies import Copies, Copy
from sandgate.control.copy_history import CopyHistory, Versions
from sandgate.policy import Policy
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.backends.local.sandbox import LocalSandbox
    from sandgate.backends.remote.sandbox import RemoteSandbox


def for_local(session: SandboxSession, sandbox: "LocalSandbox", policy: Policy) -> "CopyRecording | None":
    def mounted() -> list[Copy]:
        return [sandbox.storage.copies.of(folder) for folder in sandbox.plan.copied]

    return CopyRecording(sandbox, policy, mounted) if policy.source is None else None


def for_remote(
    session: SandboxSession, sandbox: "RemoteSandbox", policy: Policy
) -> "RemoteCopyRecording | None":
    stored = Copies(policy.folders, copies.location(policy.folders, policy.workspace))
    root, git = policy.workspace.root, policy.workspace.common_dir or policy.workspace.root / ".git"
    private = [
        stored.of(folder) for folder in (*(f"{root}/{name}" for name in AGENT_FOLDERS), f"{git}/hooks")
    ]

    def made() -> list[Copy]:
        return [copy for copy in private if os.path.isdir(copy.tree)]

    return RemoteCopyRecording(sandbox, policy, made) if policy.source is None else None


class CopyRecording(Middleware):
    after_step = "record what it changed in agents' folders and git's hooks"

    def __init__(self, sandbox: Sandbox, policy: Policy, in_use: Callable[[], list[Copy]]) -> None:
        self._sandbox, self._in_use = sandbox, in_use
        self._history = CopyHistory(policy.folders, policy.workspace)
        self._git = {str(policy.workspace.common_dir or policy.workspace.root)}
        self._lock = threading.Lock()
        self._running: dict[int, Versions] = {}
        """How things stood before each, but for what others have been charged with since."""

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if (before := self._versions()) is None:
            yield
            return
        with self._lock:
            self._running[id(command)] = before
        command.find_held = lambda: self._history.changed(before, self._versions())
        try:
            yield
        finally:
            with self._lock:
                del self._running[id(command)]
        if command.undo_id and (after := self._versions()) is not None:
            self._history.record(command.undo_id, before, after)
            with self._lock:
                for other in self._running.values():
                    for path in before.keys() - after.keys():
                        other.pop(path, None)
                    other.update(after.items() - before.items())

    def _versions(self) -> Versions | None:
        in_use = self._in_use()
        for copy in in_use:
            with contextlib.suppress(OSError):
                if copy.held:  # It may have been applied or discarded since.
                    copy.follow_host()
                copy.follow_sandbox()
        return self._history.versions(in_use, self._sandbox.writes_to() | self._git)


class RemoteCopyRecording(CopyRecording, RemoteMiddleware):
    """Its copies are written by the sync."""
