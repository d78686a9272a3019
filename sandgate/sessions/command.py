"""One command on its way through the daemon."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sandgate.backends.base import Capabilities
from sandgate.grants import Grant
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage

MAX_COMMAND = 1 << 20
"""The most bytes of text that a command may have."""


@dataclass
class Outcome:
    status: int = 125
    state: Literal["completed", "timed_out", "abandoned", "lost"] = "lost"
    """`abandoned`: the client went away. `lost`: the sandbox did, or the command never started."""
    head: bytes = b""
    tail: bytes = b""
    """The first and last few KiB of both streams, untrusted, for explaining a denial."""


@dataclass(eq=False)
class Command:
    text: str
    """As its author wrote it. It may hold secrets."""
    argv: list[str]
    cwd: Path
    umask: int
    policy: Policy
    env: dict[str, str] = field(default_factory=dict)
    """What it gets inside. Middleware adds to it."""
    capabilities: Capabilities = field(default_factory=Capabilities)
    """Its backend's."""
    grants: tuple[Grant, ...] = ()
    """What it alone was granted, for as long as it runs. `policy` has the grants that last longer."""
    timeout: float | None = None
    start: StartMessage = field(default_factory=StartMessage)
    """How the guest is to run it. `start_message` adds the fields above."""
    progress: Callable[[str], None] = lambda _: None
    """Shows a passing line if the caller has a terminal. An empty one clears it."""
    passing: list[str] = field(default_factory=list)
    """Lines for `progress` from other threads, which the relay shows while the command runs."""
    taps: list[Callable[[bytes, bytes], None]] = field(default_factory=list)
    """Each sees every piece of output, with its frame kind."""
    underway: list[Callable[[], object]] = field(default_factory=list)
    """Each is called once the guest has been told to start it: work that need not hold it up."""
    lasting: list[Callable[[], object]] = field(default_factory=list)
    """Each is called if it still runs a moment later: work that the shortest commands can do without."""
    caller: int | None = None
    """The client's process, if the agent's shell started it on this kernel."""
    pid: int | None = None
    """Its first process, as the sandbox numbers it. A call to the kernel has none."""
    agent_pid: int | None = None
    """The agent whose MCP server sent it. It belongs to that agent's turn."""
    reached: frozenset[str] = frozenset()
    """The servers outside the sandbox that it connected to, other than the web's."""
    hosts: frozenset[str] = frozenset()
    refused: frozenset[str] = frozenset()
    """All the hosts that it reached, and those that it could not, as `sandgate allow` names them."""
    hosts_grew: Callable[[], None] = lambda: None
    outcome: Outcome = field(default_factory=Outcome)
    find_held: Callable[[], list[str]] = list
    """Once it has ended: the control files whose held version has changed while it ran."""
    undo_id: int | None = None
    """What takes those changes back, if there were any."""
    notes: list[str] = field(default_factory=list)
    """Shown after its output."""

    def start_message(self) -> StartMessage:
        start = self.start.copy()
        start.argv, start.cwd, start.env, start.umask = self.argv, str(self.cwd), self.env, self.umask
        return start
