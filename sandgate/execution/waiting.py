"""Lets a client leave while a remote sandbox is being made ready, which can take many minutes."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from sandgate import wire
from sandgate.backends.base import AtCapacity
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.text import note
from sandgate.sessions.command import Command, Outcome
from sandgate.sessions.session import SandboxSession

T = TypeVar("T")
_LOOK_SECONDS = 0.1


class Waiting:
    """A kept session's upload or bootstrap goes on alone, or a client with a time limit might never get past
    it. A sandbox that is for this command only is ended.
    """

    def __init__(self, client: wire.Channel, session: SandboxSession, *, kept: bool, answers: bool) -> None:
        """Unless it `answers`, the client stays until its request has been served, as for a receipt."""
        self._client, self._session, self._kept, self._answers = client, session, kept, answers
        self._over, self._left = threading.Event(), threading.Event()
        self._status: int | None = None
        self._thread = threads.start(self, self._watch)

    def end(self) -> int | None:
        """The client's status, if it has left. Its command must then not start."""
        self._over.set()
        self._thread.join()
        return self._status

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        """What fails because the client has left is no error."""
        try:
            yield
        except SandgateError:
            if not (status := self.end()):
                raise
            command.outcome = Outcome(status, "abandoned")
        finally:
            self.end()

    def in_turn(self, command: Command, start: Callable[[], T], *, tell: bool) -> T:
        """`start` the sandbox, after waiting for room at the provider if need be."""
        try:
            started = start()
        except AtCapacity as full:
            patience = command.policy.config.remote.queue_minutes * 60
            if tell and patience:
                with contextlib.suppress(ConnectionError):
                    self._client.send(wire.STDERR, note(f"{full}. Waiting for room"))
            queue = self._session.workspaces.queues[self._session.record.backend]
            try:
                started = queue.wait(start, full, patience, self._left.wait)
            except AtCapacity as still:
                raise SandgateError(f"{still}. End some sandboxes, or raise remote.queue_minutes") from None
        if self._left.is_set() and not self._kept:
            raise SandgateError("the client has left")
        return started

    def _watch(self) -> None:
        while self._status is None:
            last = self._over.wait(_LOOK_SECONDS)
            self._status = self._look()
            if self._status is not None:
                self._leave(self._status)
            if last:
                return

    def _leave(self, status: int) -> None:
        self._left.set()
        if self._answers:
            with contextlib.suppress(OSError):
                self._client.sock.send(wire.frame(wire.EXIT, b"%d" % status), socket.MSG_DONTWAIT)
                self._client.sock.shutdown(socket.SHUT_RDWR)
        if not self._kept:
            self._session.end()

    def _look(self) -> int | None:
        try:
            data = self._client.sock.recv(32, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if data[:1] not in (b"", wire.SIGNAL):
            return None
        name = data[5 : 5 + int.from_bytes(data[1:5])].decode(errors="replace")
        return 128 + signal.Signals.__members__.get(f"SIG{name}", signal.SIGKILL)
