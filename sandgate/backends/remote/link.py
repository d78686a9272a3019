"""One command's channel, carried over calls. To the daemon, its socket is a local guest's.

A provider offers no lasting connection, so the guest numbers and keeps a command's frames, and one thread
here asks for them from the last number that it has. A second thread sends input and signals. Every call is
safe to repeat, and the guest starts a job of one name only once. The command moves to a new sandbox only if
it is certain that it never started. It waits for the lock of `Sync` before it starts, and runs without it.
`_writing` keeps the two threads' frames whole.
"""

import contextlib
import logging
import os
import select
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from sandgate import wire
from sandgate.backends.remote import caller as calls
from sandgate.backends.remote import gateway
from sandgate.backends.remote.caller import GuestCaller
from sandgate.backends.remote.provider import Gone, Unavailable
from sandgate.backends.remote.sync import Sync
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.guest.remote import protocol
from sandgate.protocol.start import StartMessage

_FIRST_INPUT_SECONDS = 0.01
"""Input that is at hand, above all its end, goes with the start and saves a call."""
_MORE_INPUT_SECONDS = 0.002
_OUTPUT_AFTER_SIGNAL = 3 << 20
"""The relay buffers only so much for a stalled reader, and the status must still get through."""
_SCAN_SECONDS = 900


class LinkOwner(Protocol):
    """What a link needs from its sandbox."""

    caller: GuestCaller
    sync: Sync

    def translate(self, start: StartMessage) -> StartMessage: ...

    def revive(self, cause: Gone, instance: str) -> None: ...

    def bring_in_step(self) -> None: ...

    def bootstrap_due(self) -> bool: ...

    def set_up(self) -> None: ...

    def reoffer(self, start: StartMessage) -> StartMessage: ...


class CommandLink:
    """Its first frame is START, or LINE for a channel that runs no command."""

    def __init__(
        self, host: LinkOwner, sock: socket.socket, named: Callable[[str, "CommandLink"], None]
    ) -> None:
        self.finished = threading.Event()
        self.changes: dict[str, Any] | None = None
        self.error: SandgateError | None = None
        """Why it ended with status 125, though the sandbox may be well."""
        self.started = self.exited = False
        self._host, self._caller, self._named = host, host.caller, named
        self._channel, self._writing = wire.Channel(sock), threading.Lock()
        self._job = os.urandom(8).hex()
        self._number = 0
        self._wants_input = self._asked = self._hung_up = False
        self._exited_at: float | None = None
        self._room = float("inf")
        self._channel.send(wire.READY)
        threads.start(self, self._run)

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.sock.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        try:
            self._carry(*self._channel.receive())
        except (Gone, ConnectionError):
            pass  # A channel that closes without a status is a lost command.
        except SandgateError as error:
            self._fail(error)
        except Exception as error:
            logging.exception("a remote command failed")
            self._fail(SandgateError(f"internal error {error!r}. Run `sandgate doctor`"))
        finally:
            self._caller.done.add(self._job)
            self.finished.set()
            if self._exited_at is None:
                self.cut()
            if not self.started:
                self._close()

    def _close(self) -> None:
        """Only after the daemon has: until it has read the status, a failed write would look like a loss."""
        with contextlib.closing(self._channel.sock) as sock, contextlib.suppress(OSError):
            while sock.recv(wire.CHUNK):
                pass

    def _fail(self, error: SandgateError) -> None:
        self.error = self.error or error
        if self._exited_at is None:
            self._exited_at = time.monotonic()
            self._caller.done.add(self._job)
            self._send(wire.EXIT, b"%d" % SandgateError.status)
            self.finished.set()  # The call that follows the output may be held for a while yet.

    def _carry(self, kind: bytes, payload: bytes) -> None:
        start = StartMessage.decode(payload) if kind == wire.START else None
        if start and start.job:
            self._job, start.job = start.job, None
            self._named(self._job, self)
        self._wants_input = start is not None
        if start and start.resume:
            outputs, stdin_bytes = start.resume
            return self._follow(lambda: self._call("resume", outputs=outputs, stdin_bytes=stdin_bytes))
        early = self._gather(_FIRST_INPUT_SECONDS, calls.INLINE_BYTES // 2)
        for last_try in (False, True):
            with self._turn(start):
                instance = self._caller.lease.state.instance
                first = wire.frame(kind, self._host.translate(start).encode() if start else payload)
            try:
                return self._follow(self._starter(first + early))
            except _NeverStarted as refusal:
                if last_try or (start and start.aside):
                    raise
                with self._host.sync.lock:
                    self._host.revive(refusal.cause, instance)
                    self._host.bring_in_step()
                start = start and self._host.reoffer(start)

    @contextlib.contextmanager
    def _turn(self, start: StartMessage | None) -> Iterator[None]:
        """A command waits for an upload and the bootstrap. Sandgate's own commands may be a part of those."""
        while not (start and start.aside):
            with self._host.sync.lock:
                if not (start and self._host.bootstrap_due()):
                    yield
                    return
            self._host.set_up()
        yield

    def _starter(self, frames: bytes) -> Callable[[], Iterator[tuple[bytes, bytes]]]:
        def start() -> Iterator[tuple[bytes, bytes]]:
            if len(frames) <= calls.INLINE_BYTES:
                return self._call("start", frames, parts=[])
            with tempfile.TemporaryFile() as file:
                file.write(frames)
                return self._call("start", parts=self._caller.stage(file)[0])

        return start

    def _call(self, operation: str, data: bytes = b"", **fields: Any) -> Iterator[tuple[bytes, bytes]]:
        return self._caller.call(
            operation, data, extra_seconds=protocol.HOLD_SECONDS, job=self._job, **fields
        )

    def _follow(self, begin: Callable[[], Iterator[tuple[bytes, bytes]]]) -> None:
        """The guest starts a job of one name only once, so even the first call can be repeated."""
        lease, backoff, doubtful = self._caller.lease, None, False
        while self.changes is None and not self._hung_up and self.error is None:
            if self._exited_at is not None and time.monotonic() - self._exited_at > _SCAN_SECONDS:
                raise SandgateError("the sandbox does not say what changed")
            try:
                for kind, payload in self._call("follow", number=self._number) if self.started else begin():
                    backoff = None
                    self._hear(kind, payload)
                    if self.changes is not None or self._hung_up:
                        break
            except Unavailable as error:
                doubtful = True
                patience = lease.policy.config.remote.reconnect_seconds if self.started else 0
                backoff = backoff or gateway.Backoff(lease.access(), patience)
                backoff.wait(error)
            except Gone as gone:
                if self.started or doubtful:
                    raise
                raise _NeverStarted(gone) from None

    def _hear(self, kind: bytes, payload: bytes) -> None:
        if kind == protocol.ANSWER:
            if not self.started:
                self.started, self._number = True, int(calls.parse(payload).get("number", 0))
                threads.start(self, self._feed)
            return
        self._number += 1
        if kind == protocol.CHANGES:
            self.changes = calls.parse(payload)
        elif kind == wire.EXIT:
            self.exited, self._exited_at = self._exited_at is None, time.monotonic()
            self._send(kind, payload)
        elif self._room > 0:
            self._room -= len(payload)
            self._send(kind, payload)

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        with self._writing, contextlib.suppress(OSError):
            self._channel.sock.sendall(wire.frame(kind, payload))

    def _gather(self, seconds: float | None, room: int) -> bytes:
        """The frames that come within `seconds`, and those right behind. Asks for input up to `room`."""
        frames = bytearray()
        while True:
            # A blocked writer means a stalled reader, and a signal must not wait for that.
            if self._wants_input and not self._asked and len(frames) < room:
                if self._writing.acquire(timeout=0.05):
                    self._writing.release()
                    self._asked = True
                    self._send(wire.WANT_STDIN)
                elif seconds is None:
                    seconds = 0.05
            while (found := self._channel.take()) is None:
                poller = select.poll()
                poller.register(self._channel, select.POLLIN)
                if not poller.poll(None if seconds is None else seconds * 1000):
                    return bytes(frames)
                self._channel.fill()
            frames += wire.frame(*found)
            if found[0] == wire.STDIN:
                self._asked, self._wants_input = False, bool(found[1])
            elif found[0] == wire.SIGNAL:
                self._room = min(self._room, _OUTPUT_AFTER_SIGNAL)
            if len(frames) >= calls.INLINE_BYTES - 2 * wire.CHUNK:
                return bytes(frames)
            seconds = _MORE_INPUT_SECONDS if self._wants_input else 0

    def _feed(self) -> None:
        backlog = 0
        try:
            while True:
                full = backlog >= protocol.REPLY_BYTES
                frames = self._gather(0 if full else None, 0 if full else calls.INLINE_BYTES)
                if (frames or full) and self._exited_at is None:
                    backlog = self._give(frames)
                elif self._exited_at is not None:
                    backlog, self._wants_input = 0, False
        except (OSError, ValueError):
            if self._exited_at is None and not self.finished.is_set():
                self._hung_up = True
                self._caller.done.add(self._job)
                with contextlib.suppress(SandgateError):
                    self._caller.ask("status")
        except Gone:
            self.cut()
        except SandgateError as error:
            self._fail(error)
        finally:
            self.finished.wait()
            self._close()

    def _give(self, frames: bytes) -> int:
        lease, name = self._caller.lease, os.urandom(8).hex()
        backoff = gateway.Backoff(lease.access(), lease.policy.config.remote.reconnect_seconds)
        while self._exited_at is None:
            try:
                answers = dict(self._caller.call("give", frames, job=self._job, name=name))
                return int(calls.parse(answers.get(protocol.ANSWER, b"")).get("backlog", 0))
            except Unavailable as error:
                backoff.wait(error)
        return 0


class _NeverStarted(Gone):
    def __init__(self, cause: Gone) -> None:
        super().__init__(str(cause))
        self.cause = cause
