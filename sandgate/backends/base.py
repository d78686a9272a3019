"""What the daemon needs from a backend."""

import contextlib
import socket
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

from sandgate.base.errors import SandgateError
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage


class AtCapacity(SandgateError):
    """No sandbox was made, as the provider runs all that it may or can. There is room once one ends."""


@dataclass
class Memory:
    """What a backend stores in the session file to find its sandbox again. It holds no key."""

    data: dict[str, Any] = field(default_factory=dict)
    save: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Capabilities:
    """What code outside a backend may ask, in place of its name."""

    shares_files: bool = False
    """Commands see the host's own files, at the host's paths, and not a copy."""
    shares_kernel: bool = False
    """The guest runs on this machine: it can take on the caller's limits, and asking for input is cheap."""
    starts_at_once: bool = False
    """No upload comes before a command, so there is no wait for a signal to cut short."""
    outlives_daemon: bool = False
    """A sandbox and its commands run on without the daemon, and the next one can take them up."""


class RemoteEvents:
    """How a remote sandbox calls its middleware back. Each does nothing unless overridden."""

    def catch_up(self) -> None:
        """Bring back what background processes have written."""

    def open_network(self) -> None:
        """The workspace is uploaded: let a sandbox that has no network reach the proxy. Raises Gone."""

    def set_up(self) -> None:
        """Run `remote.bootstrap`. The caller does not hold the sync lock."""

    def writing(self, path: str) -> contextlib.AbstractContextManager[object]:
        """Surrounds each change that a sync makes to a path on the host."""
        return contextlib.nullcontext()

    def reoffer(self, start: StartMessage) -> StartMessage:
        """Fit a START to a sandbox that had to be made anew for it."""
        return start


class Sandbox(Protocol):
    def identity(self) -> dict[str, str]:
        """What is running it, for `sandgate sessions` and receipts."""

    def alive(self) -> bool:
        """Cheap: it is asked before every command."""

    def busy(self) -> bool:
        """Whether any process but the guest is running."""

    def processes(self) -> dict[int, str] | None:
        """Each one's command line, untrusted, by its number inside. None if they cannot be seen from here."""

    def writes_to(self) -> Set[str]:
        """The host's folders that its processes can change, directly or through a sync."""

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
