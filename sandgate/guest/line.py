"""The guest's end of the line to the host's services: it listens, and passes each connection on.

A line is a channel that began with a LINE frame, which the guest answers with another. Nothing is decided
here: the daemon checks every request. A new line replaces the last one of the same purpose.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import select
import shlex
import socket
import struct
from typing import Callable, ClassVar, TypedDict  # noqa: UP035

from sandgate import wire
from sandgate.guest import process
from sandgate.guest.streams import Streams

MOST_STREAMS = 64
GATEWAY = "the gateway"
"""The purpose of the line that guest/remote/split_proxy.py uses."""
QUIET_ADDRESS = "127.83.71.1"
"""Not the usual loopback address, whose ports a provider may publish."""


class LineRequest(TypedDict):
    command: str
    """The path of a `sandgate` command inside, or empty to have one written."""
    purpose: str
    """Empty for the host's services. Any other line listens at those of its `places` that are free."""
    places: list[tuple[str, int]]
    """Port 0 stands for any."""
    files: dict[str, str]
    """To write first, by path, in Base64."""


class LineAnswer(TypedDict, total=False):
    """It holds either `error` or all the rest."""

    name: str
    """Of the socket for calls."""
    ports: list[int]
    """Those that were given, and 0 for a place that is taken."""
    command: str
    error: str


class GuestLine:
    current: ClassVar[dict[str, GuestLine]] = {}

    def __init__(self, spec: LineRequest, send: Callable[[bytes, bytes], None]) -> None:
        purpose = spec["purpose"]
        if purpose in GuestLine.current:
            GuestLine.current[purpose].close()  # Its daemon is gone, or has given it up.
        GuestLine.current[purpose] = self
        self.streams = Streams(send)
        self._send, self._count = send, 0
        self._listeners: dict[bytes, socket.socket] = {}
        self.ports: list[int] = []
        try:
            for path, data in spec["files"].items():
                with open(f"{path}.new", "wb") as file:
                    file.write(base64.b64decode(data))
                os.replace(file.name, path)
            if purpose:
                self.ports = [self._place(b"%d" % index, *one) for index, one in enumerate(spec["places"])]
                command = ""
            else:
                self._listen(b"calls", socket.AF_UNIX, "\0" + process.LINE_NAME)
                command = spec["command"] or _write_command()
            answer = LineAnswer(name=process.LINE_NAME, ports=self.ports, command=command)
        except OSError as error:
            answer = LineAnswer(error=str(error))
        send(wire.LINE, json.dumps(answer).encode())

    def close(self) -> None:
        self.ports = []
        self.streams.close()
        while self._listeners:
            self._listeners.popitem()[1].close()

    def watches(self) -> list[process.Watch]:
        found = self.streams.watches()
        if len(self.streams) < MOST_STREAMS:
            for service, listener in self._listeners.items():
                found.append((listener.fileno(), select.POLLIN, functools.partial(self._accept, service)))
        return found

    def _place(self, service: bytes, address: str, port: int) -> int:
        try:
            self._listen(service, socket.AF_INET6 if ":" in address else socket.AF_INET, (address, port))
        except OSError:
            return 0
        return int(self._listeners[service].getsockname()[1])

    def _listen(self, service: bytes, family: int, address: str | tuple[str, int]) -> None:
        self._listeners[service] = socket.create_server(address, family=family)
        self._listeners[service].setblocking(False)

    def _accept(self, service: bytes, _: int) -> None:
        with contextlib.suppress(OSError, KeyError):
            sock = self._listeners[service].accept()[0]
            if sock.family == socket.AF_UNIX and _peer_uid(sock) not in (0, os.geteuid()):
                sock.close()
                return
            if sock.family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._count += 1
            number = (self._count % (1 << 32)).to_bytes(4, "big")
            self.streams.add(number, sock)
            self._send(wire.STREAM_OPEN, number + service)


def _peer_uid(sock: socket.socket) -> int:
    return int(struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


def _write_command() -> str:
    path = f"/tmp/.{process.LINE_NAME}/sandgate"
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(path, "w") as file:
        file.write(f'#!/bin/sh\nexec {shlex.join(process.own_command())} "$@"\n')
    os.chmod(path, 0o700)
    return path
