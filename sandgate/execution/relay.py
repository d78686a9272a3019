"""Carries one command's frames between the client and the guest, and ends the command when it must.

One poll loop on the client's thread serves both sockets, so there are no locks. The guest is not read while
the client has output waiting, so a slow reader slows the command. Once a signal is sent, some output is
buffered, so that the status can get through. A signal or a time-out is followed by SIGKILL, and a client that
leaves means SIGKILL at once. A guest that then stays silent, or that breaks the protocol, makes the command
`lost`.
"""

import select
import time

from sandgate import wire
from sandgate.backends.guest_command import GuestCommand
from sandgate.base import debug
from sandgate.sessions.command import Command

_SAMPLE = 4096
_GRACE_SECONDS = 2.0
"""From a signal to SIGKILL."""
_ANSWER_SECONDS = 10.0
"""From SIGKILL to giving up on the guest."""
_PROGRESS_SECONDS, _LATER_PROGRESS_SECONDS, _EARLY_SECONDS = 0.2, 2.0, 10.0
"""How often progress is looked for: early in a command, and later, when it may be a server."""
_LASTING_SECONDS = 0.02
_MOST_BUFFERED = 4 << 20
_MOST_NOTES = 30
_FROM_CLIENT = (wire.STDIN, wire.SIGNAL, wire.RESIZE, wire.CLOSED)


def run(command: Command, client: wire.Channel, guest: wire.Channel) -> None:
    """Fills in `command.outcome`. The guest is untrusted: only its bytes and a status get through."""
    _Relay(command, client, guest).run()


class _Relay:
    def __init__(self, command: Command, client: wire.Channel, guest: wire.Channel) -> None:
        self._command, self._guest = command, guest
        self._running = GuestCommand(guest, command.start_message())
        self._client: wire.Channel | None = client
        self._deadline = None if command.timeout is None else time.monotonic() + command.timeout
        self._later = time.monotonic() + _EARLY_SECONDS
        self._signals = 0
        self._killed = self._timed_out = False

    def run(self) -> None:
        try:
            self._guest.flush()
            while self._command.underway:
                self._command.underway.pop(0)()
            lasting = time.monotonic() + _LASTING_SECONDS
            while self._running.status is None:
                while self._command.lasting and time.monotonic() >= lasting:
                    self._command.lasting.pop(0)()
                self._turn()
            debug.guest.debug("exit status %d", self._running.status)
        except (ConnectionError, ValueError) as error:
            debug.log.debug("lost the guest: %s", error)
            self._command.outcome.state = "lost"

    def _turn(self) -> None:
        client, guest = self._client, self._guest
        if guest.outbox:
            guest.flush()
        poller = select.poll()
        # The guest waits for a slow reader, unless the command is being ended.
        behind = client is not None and len(client.outbox) > (_MOST_BUFFERED if self._signals else 0)
        if not behind or guest.outbox:
            poller.register(guest, (0 if behind else select.POLLIN) | (select.POLLOUT if guest.outbox else 0))
        if client is not None:
            poller.register(client, select.POLLIN | (select.POLLOUT if client.outbox else 0))
        now = time.monotonic()
        pause = _PROGRESS_SECONDS if now < self._later else _LATER_PROGRESS_SECONDS
        pause = _LASTING_SECONDS if self._command.lasting else pause
        left = pause if self._deadline is None else max(0, self._deadline - now)
        ready = dict(poller.poll(min(left, pause) * 1000))
        while self._command.passing and client is not None:
            self._command.progress(self._command.passing.pop(0))
        if ready.get(guest.fileno(), 0) & ~select.POLLOUT:
            guest.fill()
        for found in self._running.frames():
            self._from_guest(*found)
        if self._running.status is not None:
            return self._finish(self._running.status)
        if client is not None:
            self._serve_client(client, bool(ready.get(client.fileno(), 0) & ~select.POLLOUT))
        if self._deadline is not None and time.monotonic() >= self._deadline:
            if self._killed:
                raise ConnectionError("the guest does not end the command")
            self._timed_out |= not self._signals
            self._signal(b"TERM")

    def _serve_client(self, client: wire.Channel, readable: bool) -> None:
        try:
            if client.outbox:
                client.flush()
            if readable:
                client.fill()
            while (found := client.take()) is not None:
                if found[0] == wire.SIGNAL:
                    self._signal(found[1])
                elif found[0] in _FROM_CLIENT:
                    self._guest.queue(*found)
        except ConnectionError:
            client.outbox.clear()
            self._client = None
            self._signal(b"KILL")

    def _signal(self, name: bytes) -> None:
        """The first signal is passed on. The next, or the end of the grace, is SIGKILL."""
        if not self._killed:
            self._killed = name == b"KILL" or self._signals > 0
            self._signals += 1
            self._guest.queue(wire.SIGNAL, b"KILL" if self._killed else name)
            self._deadline = time.monotonic() + (_ANSWER_SECONDS if self._killed else _GRACE_SECONDS)

    def _finish(self, status: int) -> None:
        outcome = self._command.outcome
        outcome.status = 124 if self._timed_out else status
        outcome.state = "timed_out" if self._timed_out else "completed" if self._client else "abandoned"

    def _from_guest(self, kind: bytes, payload: bytes) -> None:
        outcome = self._command.outcome
        if kind == wire.STARTED:
            self._command.pid = int(payload)
            debug.guest.debug("started pid %d", self._command.pid)
            return
        if kind == wire.NOTE:
            if len(self._command.notes) < _MOST_NOTES:
                self._command.notes.append(payload[:_SAMPLE].decode(errors="replace"))
            return
        if kind in (wire.STDOUT, wire.STDERR):
            room = _SAMPLE - len(outcome.head)
            outcome.head += payload[:room]
            outcome.tail = (outcome.tail + payload[room:][-_SAMPLE:])[-_SAMPLE:]
            for tap in self._command.taps:
                tap(kind, payload)
        if self._client is not None:
            self._client.queue(kind, payload)
