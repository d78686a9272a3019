"""What the daemon needs from a backend."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from sandgate.config import Config
from sandgate.folders import Folders
from sandgate.workspace.locate import Workspace


@dataclass(frozen=True)
class Policy:
    """Everything that decides what a sandbox is given."""

    session: str
    workspace: Workspace
    folders: Folders
    config: Config
    env: Mapping[str, str]
    """The caller's whole environment. It may hold keys, and never goes inside as it is."""
    extra_folders: tuple[Path, ...] = ()
    """The agent's additional directories, opened read-write."""
    source: Path | None = None
    """A throwaway copy that stands at the workspace's path in place of the real folder."""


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


Start = Callable[[Policy, Memory], Sandbox]
