"""What runs on the host beside a sandbox, and acts before and after each of its commands."""

import functools
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from sandgate.backends.base import Sandbox
from sandgate.policy import Policy
from sandgate.sessions.command import Command

if TYPE_CHECKING:
    from sandgate.sessions.session import SandboxSession

_MAKERS = (
    "sandgate.execution.middleware.denials:attach",
    "sandgate.execution.middleware.history:attach",
    "sandgate.execution.middleware.control:attach",
    "sandgate.execution.middleware.tmp:attach",
    "sandgate.execution.middleware.network:attach",
    "sandgate.execution.middleware.container_network:attach",
    "sandgate.execution.middleware.limits:attach",
    "sandgate.execution.middleware.sync:attach",
    "sandgate.execution.middleware.host:HostServices",
)  # fmt: skip
"""Outermost first. Each is called when a sandbox has started, and may return None."""


class Middleware(Protocol):
    def around(self, command: Command) -> AbstractContextManager[None]:
        """Entered before the command starts, which an error prevents; left once `outcome` is set."""

    def close(self) -> None:
        """The sandbox has ended. Commands that it took with it may still have to leave `around`."""


@functools.cache
def makers() -> list[Callable[["SandboxSession", Sandbox, Policy], Middleware | None]]:
    return [pkgutil.resolve_name(name) for name in _MAKERS]
