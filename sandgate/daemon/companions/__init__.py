"""What runs on the host beside a sandbox, and acts before and after each of its commands."""

import functools
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from sandgate.backends.base import Policy, Sandbox
from sandgate.daemon.command import Command

if TYPE_CHECKING:
    from sandgate.daemon.session import Session

_MAKERS = (
    "sandgate.daemon.companions.denials:attach",
    "sandgate.daemon.companions.history:attach",
    "sandgate.daemon.companions.control:attach",
    "sandgate.daemon.companions.tmp:attach",
    "sandgate.daemon.companions.network:attach",
    "sandgate.daemon.companions.container_network:attach",
    "sandgate.daemon.companions.limits:attach",
    "sandgate.daemon.companions.sync:attach",
    "sandgate.daemon.companions.host:HostServices",
)  # fmt: skip
"""Outermost first. Each is called when a sandbox has started, and may return None."""


class Companion(Protocol):
    def around(self, command: Command) -> AbstractContextManager[None]:
        """Entered before the command starts, which an error prevents; left once `outcome` is set."""

    def close(self) -> None:
        """The sandbox has ended. Commands that it took with it may still have to leave `around`."""


@functools.cache
def makers() -> list[Callable[["Session", Sandbox, Policy], Companion | None]]:
    return [pkgutil.resolve_name(name) for name in _MAKERS]
