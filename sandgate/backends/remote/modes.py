"""The network modes in force in a container. A connection has no known owner, so the strictest wins."""

import collections
import contextlib
from collections.abc import Callable
from dataclasses import replace

from sandgate.backends.remote.caller import GuestCaller
from sandgate.base.errors import SandgateError
from sandgate.config.network import MODES, Mode, Network

Choice = Mode | None
"""None stands for the configured mode, whatever that is by the time of the connection."""


class ContainerModes:
    """Only `mixed` and what `judge` returns may be called from several threads at once."""

    def __init__(self, caller: GuestCaller, lifting: Callable[[], None]) -> None:
        """`lifting` is called before a mode ceases to apply."""
        self._caller, self._lifting = caller, lifting
        self.era = 0
        """Whoever cuts the lines raises it, so that nothing sent under one mode is judged by a looser."""
        self._running: collections.Counter[Choice] = collections.Counter()
        known = caller.lease.state.modes  # What an earlier daemon's commands left may still run.
        self._older_processes: dict[Choice, set[str]] = {one: set() for one in (None, *MODES) if one in known}
        """For each choice in force, the processes that were there before it, and so are not under it."""

    def judge(self, configured: Callable[[], Network]) -> Callable[[], Network]:
        """For a line that is opened now: gives the settings with the strictest mode, until the era ends."""
        era = self.era

        def network() -> Network:
            now = configured()
            mode = max((one or now.mode for one in self._older_processes), key=MODES.index, default=now.mode)
            if era != self.era:
                raise ConnectionAbortedError("the network mode has changed")
            return replace(now, mode=mode)

        return network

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
