"""Tells which command a connection comes from, when commands with different `--network` share a sandbox.

The guest starts each command as a kernel session, which a process can leave but no other can join.
A process that has left, and whose parents are gone, gets the strictest mode that it could have come from.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Container, Iterator

from sandgate.backends.local.processes import Process, Processes
from sandgate.config.network import MODES, Mode
from sandgate.network import tables
from sandgate.sessions.command import Command

Choices = frozenset[Mode | None]
"""None stands for the configured mode, whatever that is by the time of the connection."""


class CommandModes:
    def __init__(self, processes: Processes, guest: int) -> None:
        self._processes, self._guest = processes, guest
        self._lock = threading.Lock()
        self._running: dict[int, tuple[Command, Mode | None]] = {}
        self._possible: Choices = frozenset()
        self._sessions: dict[int, Choices] = {}

    def close(self) -> None:
        with self._lock:
            self._processes.close()

    @contextlib.contextmanager
    def running(self, command: Command, choice: Mode | None) -> Iterator[None]:
        with self._lock:
            if self._possible - {choice}:
                self._attribute()
            self._possible |= {choice}
            self._running[id(command)] = command, choice
        try:
            yield
        finally:
            with self._lock:
                if len(self._possible) > 1:
                    self._attribute(ended=command)
                self._running.pop(id(command))

    def commands(self) -> list[Command]:
        return [command for command, _ in list(self._running.values())]

    def loosest(self, configured: Mode) -> Mode:
        return min((one or configured for one in self._possible), key=MODES.index, default=configured)

    def of(self, client: socket.socket, configured: Mode) -> Mode:
        choices = self._possible
        if len(choices) > 1:
            self._await_pids()
            inode = tables.peer_inode(self._guest, client)
            with self._lock:
                holders = [
                    one for one in self._attribute() if inode and self._processes.holds_socket(one.pid, inode)
                ]
                choices = frozenset().union(*(self._sessions[one.session] for one in holders)) or choices
                # The kernel is older than the call that it serves, so that call's choice binds everyone.
                choices |= {own for one, own in self._running.values() if own and one.start.kernel}
        return max((one or configured for one in choices), key=MODES.index, default=configured)

    def owner(self, inode: Callable[[], int | None]) -> list[Command] | None:
        """The running commands whose processes hold a socket. None if that is not known, or cannot matter."""
        if len(self._running) < 2:
            return None
        self._await_pids()
        wanted = inode()
        with self._lock:
            found = {process.pid: process for process in self._processes.all()}
            leaders = {command.pid: command for command, _ in self._running.values()}
            holders = [
                one for one in found.values() if wanted and self._processes.holds_socket(one.pid, wanted)
            ]
        sessions = {_eldest(one, found, leaders).session for one in holders}
        return [command for pid, command in leaders.items() if pid in sessions] or None

    def _await_pids(self) -> None:
        """A quick client can be here before the guest's word of its start."""
        for _ in range(20):
            if all(one.pid or one.start.kernel for one, _ in list(self._running.values())):
                break
            time.sleep(0.01)

    def _attribute(self, ended: Command | None = None) -> list[Process]:
        """Give every live session its choices, and forget those that nothing runs under any more."""
        found = {process.pid: process for process in self._processes.all()}
        known = self._sessions | {
            command.pid: frozenset({choice}) for command, choice in self._running.values() if command.pid
        }
        self._sessions = {}
        for process in found.values():
            inherited = known.get(_eldest(process, found, known).session, self._possible)
            self._sessions[process.session] = self._sessions.get(process.session, inherited) | inherited
        if self._processes.pids() == found.keys():  # Otherwise one may have slipped past by forking.
            running = {choice for command, choice in self._running.values() if command is not ended}
            self._possible = frozenset(running).union(*self._sessions.values())
        return list(found.values())


def _eldest(process: Process, found: dict[int, Process], sessions: Container[int | None]) -> Process:
    """The nearest of it and its ancestors that is in one of these sessions, or else the furthest."""
    for _ in found:
        if process.session in sessions or process.parent not in found:
            break
        process = found[process.parent]
    return process
