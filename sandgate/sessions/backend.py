"""All that differs by backend, as the rest of the daemon sees it. `daemon/wiring.py` fills it in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sandgate.backends.base import Capabilities, Memory, Sandbox
from sandgate.backends.worker_table import WorkerTable
from sandgate.base.watch import Watchers
from sandgate.policy import Policy
from sandgate.protocol.request import Request
from sandgate.sessions.middleware import Middleware

if TYPE_CHECKING:
    from sandgate.routing.model import View
    from sandgate.sessions.registry import Sessions
    from sandgate.sessions.session import SandboxSession

S = TypeVar("S", bound=Sandbox)
M = TypeVar("M", bound=Middleware)


@dataclass(frozen=True)
class Stack(Generic[S, M]):
    """A kind of sandbox, and the middleware that takes that kind."""

    start: Callable[[Policy, Memory, Watchers, WorkerTable, Sequence[M]], S]
    """Its last argument is the sandbox's middleware, which is empty until the call returns."""
    middleware: Sequence[Callable[["SandboxSession", S, Policy], M | None]]
    """Outermost first. Each returns None if this sandbox has no need of it."""


@dataclass(frozen=True)
class Backend:
    capabilities: Capabilities
    stack: Callable[[], Stack[Any, Any]]
    view: Callable[["Sessions", Policy], "View"]
    """What routing needs to know, without starting a sandbox."""
    reset: Callable[["SandboxSession", Request], None]
    """Discards what outlasts the sandbox of a session that was just forgotten."""
    before_start: Callable[["SandboxSession", Policy], None] = lambda *_: None
    """May put a sandbox that is ready into the session's memory."""
    after_command: Callable[["Sessions", "SandboxSession", Policy], None] = lambda *_: None
    """May start such sandboxes, in the background."""
