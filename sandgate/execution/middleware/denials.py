"""Explains what the local sandbox kept from a command, since a denial looks like an unrelated error."""

import contextlib
import os
from collections.abc import Iterator

from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.errors import SandboxGone
from sandgate.execution.explanations import logins, processes, reads, variables, writes
from sandgate.execution.explanations.evidence import Evidence
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession

_MOST_NOTES = 3


class Denials(Middleware):
    after_step = "explain what the sandbox denied"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._session, self._sandbox = session, sandbox
        self._home = str(session.folders.home)
        self._watched_for: object = None

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        sandbox, plan = self._sandbox, self._sandbox.plan
        if sandbox.supervisor and plan is not self._watched_for:
            sandbox.supervisor.watch(writes.places(plan, self._home))
            self._watched_for = plan
        before = None if sandbox.supervisor and not command.start.kernel else self._home_entries()
        evidence = Evidence(command, plan.shared)
        command.underway.append(lambda: evidence.calls)  # Its text is parsed while its shell starts.
        yield
        if command.outcome.state == "lost":
            return
        with contextlib.suppress(SandboxGone):
            if before is not None:  # Nobody saw its writes, so only what is new in the home can be told.
                tried = [f"{self._home}/{name}" for name in sorted(self._home_entries() - before - {"go"})]
            else:
                tried = sandbox.supervisor.tried(command.pid) if sandbox.supervisor and command.pid else []
            found: dict[str, str] = {}
            for cause, message in (
                *writes.explain([] if command.start.read_only else tried, evidence, sandbox),
                *(pair for pair in reads.explain(evidence, sandbox) if not _wrote_in(pair[0], tried)),
                *logins.explain(evidence),
                *variables.explain(evidence),
                *processes.explain(evidence, sandbox),
            ):
                found.setdefault(cause, message)
            for cause, message in list(found.items())[:_MOST_NOTES]:
                self._session.note(message, once=cause, by=[command])

    def _home_entries(self) -> set[str]:
        try:
            return set(os.listdir(self._sandbox.storage.home))
        except OSError:
            return set()


def _wrote_in(path: str, tried: list[str]) -> bool:
    """Then the note about the write has the advice that works."""
    return any(path in (one, os.path.dirname(one)) for one in tried)
