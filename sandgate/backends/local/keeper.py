"""The daemon's handle on a keeper process."""

import json
import socket
import threading

from sandgate import wire
from sandgate.backends.local.child_process import ChildProcess
from sandgate.base.errors import SandboxGone


class Keeper(ChildProcess):
    def __init__(self) -> None:
        self._sock, theirs = socket.socketpair()
        super().__init__("sandgate.backends.local.keeper_process", theirs)
        self._lock = threading.Lock()

    def ask(self, operation: str, *arguments: object) -> int:
        """Returns the descriptor that the operation made, or -1. Raises the OSError that it met."""
        with self._lock:
            try:
                self._sock.sendall(wire.frame(wire.START, json.dumps([operation, arguments]).encode()))
                answer, fds, _, _ = socket.recv_fds(self._sock, wire.CHUNK, 1)
            except OSError:
                answer, fds = b"", []
        if not answer:
            raise SandboxGone("the sandbox has ended")
        if failure := json.loads(answer):
            raise OSError(*failure)
        return fds[0] if fds else -1

    def stop(self) -> None:
        super().stop()
        with self._lock:
            self._sock.close()
