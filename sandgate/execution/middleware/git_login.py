"""Gives git's service what it needs of a session."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sandgate import wire
from sandgate.backends import guest_command
from sandgate.control import remotes
from sandgate.control.survey import Known, Place
from sandgate.execution.middleware.gate import Gate
from sandgate.grants import Grant
from sandgate.logins.service import Caller
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

_SILENT_SECONDS = 60


@dataclass
class SessionGitHost:
    """Implements `logins.git.service.GitHost`."""

    session: SandboxSession
    gate: Gate
    running: Sequence[Command]
    last: Callable[[], Policy]
    own_command: Callable[[], str]

    def policy(self) -> Policy:
        return self.last()

    def lasting_grants(self) -> Sequence[Grant]:
        return self.session.policy(self.last().env).grants

    def repositories(self) -> Mapping[Place, Known]:
        return remotes.last_checked(
            self.session.workspaces.guards, self.session.folders, self.last().workspace
        )

    def run_inside(self, start: StartMessage, output: Callable[[bytes], None]) -> None:
        if (sandbox := self.session.sandbox) is None:
            raise ConnectionError("the sandbox has ended")
        with sandbox.connect() as sock:
            guest_command.run(
                sock,
                start,
                lambda kind, piece: output(piece) if kind == wire.STDOUT else None,
                silent_seconds=_SILENT_SECONDS,
            )

    def tell(self, message: str, commands: Sequence[Caller]) -> None:
        self.gate.note(message, once=message, by=[one for one in self.running if one in commands] or None)
