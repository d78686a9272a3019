"""The network modes in force in a container. A connection has no known owner, so the strictest wins."""

import collections
import contextlib
from collections.abc import Callable

from sandgate.backends.remote.caller import GuestCaller
from sandgate.base.errors import SandgateError
from sandgate.config.network import MODES, Mode

Choice = Mode | None
"""None stands for the configured mode, whatever that is by the time of the connection."""


class ContainerModes:
    """Only `strictest` and `mixed` may be called from several threads at once."""

    def __init__(self, caller: GuestCaller, lifting: Callable[[], None]) -> None:
        """`lifting` is called before a mode ceases to apply."""
        self._caller, self._lifting = caller, lifting
        self._running: collections.Counter[Choice] = collections.Counter()
        known = caller.lease.state.modes  # What an earlier daemon's commands left may still run.
        self._older_processes: dict[Choice, set[str]] = {one: set() for one in (None, *MODES) if one in known}
        """For each choice in force, the processes that were there before it, and so are not under it."""

    def strictest(self, configured: Mode) -> Mode:
        return max((one or configured for one in self._older_processes), key=MODES.index, default=configured)

    def mixed(self, configured: Mode) -> bool:
        return len({one or configured for one in self._older_processes}) > 1

    def enter(self, choice: Choice) -> None:
        if self._older_processes.keys() != {choice}:
            alive = self._processes() if self._older_processes else set()
            self._keep({choice: alive or set()} | self._lasting(alive, choice))
        self._running[choice] += 1

    def leave(self, choice: Choice) -> None:
        self._running[choice] -= 1
        if len(self._older_processes) > 1:
            self._keep(self._lasting(self._processes()))

    def _lasting(self, alive: set[str] | None, *coming: Choice) -> dict[Choice, set[str]]:
        return {
            one: older_processes
            for one, older_processes in self._older_processes.items()
            if alive is None or alive - older_processes or self._running[one] or one in coming
        }

    def _keep(self, older_processes: dict[Choice, set[str]]) -> None:
        if self._older_processes.keys() - older_processes.keys():
            self._lifting()
        self._older_processes = older_processes
        self.save()

    def save(self) -> None:
        self._caller.lease.remember(modes=list(self._older_processes))

    def _processes(self) -> set[str] | None:
        """None if the guest does not say."""
        instance = self._caller.lease.state.instance
        with contextlib.suppress(SandgateError):
            if isinstance(pids := self._caller.ask("processes")[0].get("pids"), list):
                return {f"{instance}:{pid}" for pid in pids}
        return None
