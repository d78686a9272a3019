"""The daemon's end of the line that guest/line.py describes. All that arrives on it is untrusted."""

import contextlib
import json
import logging
import select
import socket
import threading
from collections.abc import Callable, Mapping, Sequence

from sandgate import wire
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.guest.line import MOST_STREAMS, LineAnswer, LineRequest
from sandgate.guest.streams import Streams

_ANSWER_SECONDS = 30
_MOST_BUFFERED = 4 << 20


class HostLine:
    """`attend(service, connection)` is called in a thread of its own for each connection."""

    def __init__(
        self,
        sock: socket.socket,
        command: str,
        attend: Callable[[str, socket.socket], None],
        *,
        purpose: str = "",
        places: Sequence[tuple[str, int]] = (),
        files: Mapping[str, str] | None = None,
    ) -> None:
        self._sock, self._guest, self._attend = sock, wire.Channel(sock), attend
        self._streams = Streams(self._guest.queue)
        self._places = threading.Semaphore(2 * MOST_STREAMS)
        try:
            sock.settimeout(_ANSWER_SECONDS)
            self._guest.receive()
            spec = LineRequest(command=command, purpose=purpose, places=list(places), files=dict(files or {}))
            self._guest.send(wire.LINE, json.dumps(spec).encode())
            answer: LineAnswer = json.loads(self._guest.receive()[1])
            if "error" in answer:
                raise ValueError(answer["error"])
            self.ports = [int(answer["ports"][index]) for index in range(len(places))]
            self.name, self.command = str(answer["name"]), str(answer["command"])
            sock.settimeout(None)
        except (OSError, ValueError, LookupError, TypeError) as error:
            sock.close()
            raise SandgateError(
                f"cannot offer {purpose or 'host tools'} in the sandbox: {error}. Reset the session"
            ) from None
        self._thread = threads.start(self, self._serve)

    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _serve(self) -> None:
        with self._sock, contextlib.closing(self._streams), contextlib.suppress(OSError, ValueError):
            while True:
                self._turn()

    def _turn(self) -> None:
        guest = self._guest
        while (found := guest.take()) is not None:
            if found[0] == wire.STREAM_OPEN:
                self._open(found[1][:4], found[1][4:20].decode())
            else:
                self._streams.receive(*found)
        if guest.outbox:
            guest.flush()
        behind = len(guest.outbox) > _MOST_BUFFERED
        watches = [] if behind else self._streams.watches()
        poller = select.poll()
        poller.register(guest, (0 if behind else select.POLLIN) | (select.POLLOUT if guest.outbox else 0))
        for fd, events, _ in watches:
            poller.register(fd, events)
        ready = dict(poller.poll())
        for fd, _, handle in watches:
            if fd in ready:
                handle(fd)
        if ready.get(guest.fileno(), 0) & ~select.POLLOUT:
            guest.fill()

    def _open(self, number: bytes, service: str) -> None:
        if len(self._streams) >= 2 * MOST_STREAMS or not self._places.acquire(blocking=False):
            self._guest.queue(wire.STREAM_BROKEN, number)
            return
        ours, theirs = socket.socketpair()
        self._streams.add(number, ours)
        threads.start(self, self._hand_over, service, theirs)

    def _hand_over(self, service: str, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(ConnectionError, TimeoutError):
                self._attend(service, connection)
        except Exception:
            logging.exception("a request from a sandbox failed")
        finally:
            self._places.release()
