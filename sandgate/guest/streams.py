"""Carries many connections over one channel. The guest and the daemon each run one end of it.

Each connection has a number and a window. An end sends no more than its peer has room for, and gets credit
back as the bytes are passed on, so memory is bounded and one slow reader holds up no other. A peer that
exceeds the window is an error. One poll loop owns each end, so there are no locks.
"""

from __future__ import annotations

import contextlib
import functools
import select
import socket
from typing import Callable  # noqa: UP035

from sandgate import wire
from sandgate.guest.process import Watch

_WINDOW = 16 * wire.CHUNK
"""Bytes that may be on their way for one connection, so that a slow reader holds up no other."""


class _Stream:
    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.unwritten = bytearray()
        self.credit = _WINDOW
        self.read_all = self.received_all = False


class Streams:
    """Each frame's payload begins with the connection's number."""

    def __init__(self, send: Callable[[bytes, bytes], None]) -> None:
        self._send = send
        self._open: dict[bytes, _Stream] = {}

    def __len__(self) -> int:
        return len(self._open)

    def add(self, number: bytes, sock: socket.socket) -> None:
        self._drop(number)
        sock.setblocking(False)
        self._open[number] = _Stream(sock)

    def close(self) -> None:
        for number in list(self._open):
            self._drop(number)

    def watches(self) -> list[Watch]:
        found: list[Watch] = []
        for number, stream in self._open.items():
            events = select.POLLIN if stream.credit > 0 and not stream.read_all else 0
            events |= select.POLLOUT if stream.unwritten else 0
            if events:
                found.append((stream.sock.fileno(), events, functools.partial(self._move, number)))
        return found

    def receive(self, kind: bytes, payload: bytes) -> None:
        number, data = payload[:4], payload[4:]
        stream = self._open.get(number)
        if stream is None:
            return
        if kind == wire.STREAM_TAKEN:
            stream.credit = min(_WINDOW, stream.credit + int(data))
        elif kind == wire.STREAM_DATA:
            stream.unwritten += data
            stream.received_all |= not data
            if len(stream.unwritten) > _WINDOW:
                raise ValueError("more was sent than was asked for")
            self._settle(number, stream)
        else:
            self._drop(number)

    def _move(self, number: bytes, _: int) -> None:
        stream = self._open.get(number)
        if stream is None:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                if stream.unwritten:
                    count = stream.sock.send(stream.unwritten)
                    del stream.unwritten[:count]
                    self._send(wire.STREAM_TAKEN, number + b"%d" % count)
            with contextlib.suppress(BlockingIOError):
                if stream.credit > 0 and not stream.read_all:
                    data = stream.sock.recv(min(stream.credit, wire.CHUNK))
                    stream.credit -= len(data)
                    stream.read_all = not data
                    self._send(wire.STREAM_DATA, number + data)
        except OSError:
            self._send(wire.STREAM_BROKEN, number)
            self._drop(number)
        else:
            self._settle(number, stream)

    def _settle(self, number: bytes, stream: _Stream) -> None:
        if stream.received_all and not stream.unwritten:
            with contextlib.suppress(OSError):
                stream.sock.shutdown(socket.SHUT_WR)
            if stream.read_all:
                self._drop(number)

    def _drop(self, number: bytes) -> None:
        if (stream := self._open.pop(number, None)) is not None:
            stream.sock.close()
