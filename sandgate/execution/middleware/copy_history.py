"""Notes what each command changed in the private copies, under the id of its undo record."""

import contextlib
from collections.abc import Iterator

from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.control.copy_history import CopyHistory, Versions
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession


def for_local(session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> "CopyRecording | None":
    return CopyRecording(sandbox, policy) if policy.source is None else None


class CopyRecording(Middleware):
    after_step = "record what it changed in agents' folders and git's hooks"

    def __init__(self, sandbox: LocalSandbox, policy: Policy) -> None:
        self._sandbox, self._history = sandbox, CopyHistory(policy.folders, policy.workspace)

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        for folder in self._sandbox.plan.copied:
            with contextlib.suppress(OSError):
                copy = self._sandbox.storage.copies.of(folder)
                if copy.held:  # It may have been applied or discarded since.
                    copy.follow_host()
                copy.follow_sandbox()
        before = self._versions()
        yield
        if command.undo_id and before is not None and (after := self._versions()) is not None:
            self._history.record(command.undo_id, before, after)

    def _versions(self) -> Versions | None:
        return self._history.versions(map(self._sandbox.storage.copies.of, self._sandbox.plan.copied))
