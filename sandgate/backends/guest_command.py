"""Runs one command on a guest. Nothing else in the daemon starts one, or interprets a guest's answers.

A channel carries one command: the guest says READY, gets START, and sends frames until EXIT. It asks for each
piece of input with WANT_STDIN. The guest is untrusted, so a frame that it has no reason to send ends the
command as a broken channel does. A `GuestCommand` belongs to one thread, and takes no lock.

A client's command is driven by execution/relay.py, which adds signals and a time limit. Sandgate's own
commands, such as `remote.bootstrap`, use `run`.
"""

import select
import socket
from collections.abc import Callable, Iterator

from sandgate import wire
from sandgate.protocol.start import StartMessage


class GuestCommand:
    """It never waits: its owner flushes and fills the channel, on which READY has been received."""

    def __init__(self, channel: wire.Channel, start: StartMessage) -> None:
        self.status: int | None = None
        self._channel, self._trial = channel, start.trial
        channel.queue(wire.START, start.encode())

    def frames(self) -> Iterator[tuple[bytes, bytes]]:
        """What has arrived, up to EXIT, which sets `status`. Raises ConnectionError."""
        while self.status is None and (found := self._channel.take()) is not None:
            kind, payload = found
            if kind == wire.EXIT:
                if not 0 <= (status := _number(payload)) <= 255:
                    raise ConnectionError("the guest sent an impossible status")
                self.status = status
            elif kind == wire.STARTED or (kind == wire.STDIN_READ and self._trial):
                yield kind, b"%d" % max(0, _number(payload))
            elif kind in (wire.STDOUT, wire.STDERR, wire.NOTE, wire.FIGURE) or found == (
                wire.WANT_STDIN,
                b"",
            ):
                yield found
            else:
                raise ConnectionError("the guest sent an unexpected frame")


def run(
    sock: socket.socket,
    start: StartMessage,
    output: Callable[[bytes, bytes], None],
    *,
    stdin: socket.socket | None = None,
    silent_seconds: float | None = None,
) -> int:
    """Run it on a new channel, and return its status. Raises OSError, also if it is silent for too long.

    `output` gets each piece of output with its frame kind. Closing `sock` ends a command that still runs.
    """
    sock.settimeout(silent_seconds)
    channel, wanted = wire.Channel(sock), False
    channel.receive()
    command = GuestCommand(channel, start)
    while True:
        for kind, payload in command.frames():
            wanted |= kind == wire.WANT_STDIN
            if kind in (wire.STDOUT, wire.STDERR):
                output(kind, payload)
        if command.status is not None:
            return command.status
        if channel.outbox:
            channel.drain()
        if wanted and (stdin is None or _has_input(stdin, sock, silent_seconds)):
            wanted = False
            channel.send(wire.STDIN, stdin.recv(wire.CHUNK) if stdin else b"")
        else:
            channel.fill()


def _has_input(stdin: socket.socket, sock: socket.socket, seconds: float | None) -> bool:
    """Waits until either can be read."""
    poller = select.poll()
    for source in (stdin, sock):
        poller.register(source, select.POLLIN)
    if not (ready := dict(poller.poll(None if seconds is None else seconds * 1000))):
        raise TimeoutError("timed out")
    return stdin.fileno() in ready


def _number(payload: bytes) -> int:
    try:
        return int(payload)
    except ValueError:
        raise ConnectionError("the guest sent text in place of a number") from None
