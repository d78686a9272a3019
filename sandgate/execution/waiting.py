"""Lets a client leave while a remote sandbox is being made ready, which can take many minutes."""

import contextlib
import signal
import socket
import threading

from sandgate.base import threads
from sandgate.protocol import wire

_LOOK_SECONDS = 0.1


class Waiting:
    """An upload or bootstrap goes on alone, or a client with a time limit might never get past it."""

    def __init__(self, client: wire.Channel) -> None:
        self._sock, self._over = client.sock, threading.Event()
        self._status: int | None = None
        self._thread = threads.start(self, self._watch)

    def end(self) -> int | None:
        """The status that the client got, if it has left. Its command must then not start."""
        self._over.set()
        self._thread.join()
        return self._status

    def _watch(self) -> None:
        while self._status is None:
            last = self._over.wait(_LOOK_SECONDS)
            self._status = self._look()
            if self._status is not None:
                with contextlib.suppress(OSError):
                    self._sock.send(wire.frame(wire.EXIT, b"%d" % self._status), socket.MSG_DONTWAIT)
                    self._sock.shutdown(socket.SHUT_RDWR)
            if last:
                return

    def _look(self) -> int | None:
        try:
            data = self._sock.recv(32, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if data[:1] not in (b"", wire.SIGNAL):
            return None
        name = data[5 : 5 + int.from_bytes(data[1:5])].decode(errors="replace")
        return 128 + signal.Signals.__members__.get(f"SIG{name}", signal.SIGKILL)
