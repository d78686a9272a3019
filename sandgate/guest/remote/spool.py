"""Stands in for the daemon on one command's channel, so that the command outlasts any connection.

One thread reads the channel, and numbers and keeps its frames. Asking for a number confirms all before it.
The command is held up while too much is unconfirmed, and some confirmed output is kept for a daemon that died
before passing it on. A command's last frame is CHANGES. `_changed` guards the frames. `_sending` guards input
and writes to the channel, and neither is taken while the other is held.
"""

from __future__ import annotations

import collections
import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from typing import Callable  # noqa: UP035

from sandgate import wire
from sandgate.base import threads
from sandgate.guest.remote import protocol

_AHEAD_BYTES = 2 * protocol.REPLY_BYTES
"""How much output may wait for the daemon before the command is held up."""
_BEHIND_BYTES = 6 << 20
"""How much delivered output is kept: a daemon that dies may not have passed it on."""


class ChannelSpool:
    def __init__(self, sock: socket.socket, changes: Callable[[], bytes] | None) -> None:
        """Without `changes`, it is a service of Sandgate's own that leaves the workspace alone."""
        self.is_command = changes is not None
        self.status_known = False
        self.finished = False
        self.unclaimed_since: float | None = None
        """Set while no daemon is known to want this command."""
        self.stdin_bytes = 0
        self._channel, self._changes = wire.Channel(sock), changes
        self._changed = threading.Condition()
        self._frames: collections.deque[bytes] = collections.deque()
        self._first = self._delivered = 0
        """The numbers of the oldest frame that is kept, and of the oldest that the daemon lacks."""
        self._ahead = self._behind = 0
        self._others: list[int] = []
        self._stdin: collections.deque[bytes] = collections.deque()
        self._wanted = self._dropped = False
        self._taken: collections.deque[str] = collections.deque(maxlen=256)
        self._sending = threading.Lock()
        threads.start(self, self._gather)

    def give(self, name: str, frames: bytes) -> None:
        """Frames for the command. Those that come again under the same name are ignored."""
        with self._sending:
            if name in self._taken:
                return
            self._taken.append(name)
            for kind, payload in protocol.frames([frames]):
                if kind == wire.STDIN:
                    self.stdin_bytes += len(payload)
                    self._stdin.append(payload)
                else:
                    self._send(kind, payload)
        self._feed()

    def backlog(self, seconds: float) -> int:
        """The bytes of input that the command has not read, once they are few or `seconds` have passed."""

        def unread() -> int:
            return sum(map(len, list(self._stdin)))

        with self._changed:
            self._changed.wait_for(lambda: unread() < protocol.REPLY_BYTES or self.status_known, seconds)
            return unread()

    def holds(self, number: int) -> bool:
        return not self._dropped and self._first <= number <= self._first + len(self._frames)

    def number_after(self, outputs: int) -> int:
        """The number of the frame that follows this many frames of output, which is what a client counts."""
        for other in self._others:
            outputs += other < outputs
        return outputs

    def follow(self, number: int) -> Iterator[bytes]:
        """The frames from `number` on, as they come, for as long as one call may last."""
        self._release(number)
        deadline, sent = time.monotonic() + protocol.HOLD_SECONDS, 0
        while sent < protocol.REPLY_BYTES:
            with self._changed:
                while number == self._first + len(self._frames):
                    if self.finished or self._dropped or not self._changed.wait(deadline - time.monotonic()):
                        return
                if not self.holds(number):
                    return
                data = bytearray()
                while number < self._first + len(self._frames) and len(data) < wire.CHUNK:
                    data += self._frames[number - self._first]
                    number += 1
            sent += len(data)
            yield bytes(data)
            if time.monotonic() > deadline:
                return

    def drop(self) -> None:
        """Hang up, which ends the command if it still runs."""
        with contextlib.suppress(OSError):
            self._channel.sock.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._dropped = True
            self._changed.notify_all()

    def _release(self, number: int) -> None:
        with self._changed:
            while self._delivered < number:
                size = len(self._frames[self._delivered - self._first])
                self._ahead, self._behind = self._ahead - size, self._behind + size
                self._delivered += 1
            while self._behind > _BEHIND_BYTES and self._first < number:
                self._behind -= len(self._frames.popleft())
                self._first += 1
            self._changed.notify_all()

    def _send(self, kind: bytes, payload: bytes) -> None:
        with contextlib.suppress(OSError):  # The command has ended.
            self._channel.send(kind, payload)

    def _feed(self) -> None:
        with self._sending:
            if self._wanted and self._stdin:
                self._wanted = False
                self._send(wire.STDIN, self._stdin.popleft())
        with self._changed:
            self._changed.notify_all()

    def _keep(self, kind: bytes, payload: bytes) -> None:
        with self._changed:
            if self.is_command and kind not in (wire.STDOUT, wire.STDERR):
                self._others.append(self._first + len(self._frames))
            self._frames.append(wire.frame(kind, payload))
            self._ahead += len(self._frames[-1])
            self.finished = kind == protocol.CHANGES
            self._changed.notify_all()

    def _gather(self) -> None:
        try:
            while not self.status_known:
                kind, payload = self._channel.receive()
                if kind == wire.WANT_STDIN:
                    self._wanted = True
                    self._feed()
                elif kind != wire.READY:
                    self.status_known = kind == wire.EXIT
                    self._keep(kind, payload)
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._ahead < _AHEAD_BYTES or self._dropped or self.status_known
                    )
        except OSError:
            self.status_known = True
            self.drop()
            return
        finally:
            self._channel.sock.close()
        self._keep(protocol.CHANGES, self._changes() if self._changes else b"{}")
