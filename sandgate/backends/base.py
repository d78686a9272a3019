"""What the daemon needs from a backend."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from sandgate.base.watch import Watchers
from sandgate.policy import Policy


@dataclass
class Memory:
    """What a backend stores in the session file to find its sandbox again. It holds no key."""

    data: dict[str, Any] = field(default_factory=dict)
    save: Callable[[], None] = lambda: None


class Sandbox(Protocol):
    def identity(self) -> dict[str, str]:
        """What is running it, for `sandgate sessions` and receipts."""

    def alive(self) -> bool:
        """Cheap: it is asked before every command."""

    def busy(self) -> bool:
        """Whether any process but the guest is running."""

    def prepare(self, policy: Policy) -> None:
        """Bring the sandbox in line with `policy` and the host, before each command."""

    def environment(self, policy: Policy) -> dict[str, str]:
        """The variables that a command gets."""

    def connect(self) -> socket.socket:
        """A new channel to the guest, for one command. Raises SandboxGone."""

    def stop(self) -> None:
        """End it and all that runs in it. Safe to repeat."""

    def rest(self) -> None:
        """It has been idle: `stop`, or pause it for a later start with the same `Memory`."""

    def release(self) -> None:
        """The daemon lets go of it: `stop`, unless it can run on for the next daemon."""


Start = Callable[[Policy, Memory, Watchers], Sandbox]
