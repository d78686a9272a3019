"""HTTP/1 between a client and a server, a request at a time. Bodies stream; nothing is cached."""

import contextlib
import select
import socket
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import h11

from sandgate.network import pump

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse
_ONE_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"expect"})
# The next hop gets the same framing and the same offer to upgrade, whatever `Connection` names.
_RENEWED = frozenset({b"content-length", b"transfer-encoding", b"host", b"upgrade", b"http2-settings"})
_MOST_HEAD = 1 << 18


class Peer:
    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(role, max_incomplete_event_size=_MOST_HEAD)
        sock.settimeout(None)
        pump.no_delay(sock)

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.sock.recv(pump.PIECE))
        return event

    def send(self, event: h11.Event) -> None:
        self.sock.sendall(self.http.send(event) or b"")


class Client(Peer):
    """One connection from a client. Deal with each of its `requests` by `forward`, a tunnel or `refuse`."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock, h11.SERVER)
        self._method = b""

    def requests(self) -> Iterator[h11.Request]:
        try:
            while isinstance(request := self.receive(), h11.Request):
                self._method = request.method
                yield request
                if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self.http.start_next_cycle()
        except h11.ProtocolError:
            self.refuse(400, "this is not an HTTP request")

    def refuse(self, status: int, text: str) -> None:
        """Answer with an error and end the connection; too late for that, cut it."""
        body = f"sandgate: {text}\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        try:
            self.send(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers))
            self.send(h11.Data(b"" if self._method == b"HEAD" else body))
        except h11.ProtocolError:
            pump.reset(self.sock)
            return
        # Closing on an unread body would reset the connection, and lose the answer.
        self.sock.shutdown(socket.SHUT_WR)
        self.sock.settimeout(1)
        with contextlib.suppress(OSError):
            while self.sock.recv(pump.PIECE):
                pass

    def grant_tunnel(self) -> bytes:
        """Answer a CONNECT. Returns what the client has sent into it already."""
        self.sock.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return self.http.trailing_data[0]

    def body(self) -> Iterator[bytes]:
        if self.http.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def body_from(self, server: Peer) -> Iterator[bytes]:
        while isinstance(event := self.await_from(server), h11.Data):
            yield bytes(event.data)

    def forward(
        self, request: h11.Request, far: socket.socket, target: bytes, own: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """Send it to `far`, which serves this request alone, and stream the answer back.

        The `own` headers, of which Host must be one, replace the client's.
        """
        server = Peer(far, h11.CLIENT)
        upgrade = any(name == b"upgrade" for name, _ in request.headers)
        headers = [*own, *passed(request, {name.lower() for name, _ in own})]
        headers.append((b"Connection", b"Upgrade" if upgrade else b"close"))
        try:
            server.send(h11.Request(method=request.method, target=target, headers=headers))
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # It may have answered early.
                for piece in self.body():
                    server.send(h11.Data(piece))
                server.send(h11.EndOfMessage())
            self._pass_answer(server)
        except (h11.ProtocolError, OSError):
            self.refuse(502, "the server's answer broke off, or is not HTTP")

    def _pass_answer(self, server: Peer) -> None:
        while isinstance(head := self.await_from(server), h11.InformationalResponse):
            if head.status_code == 101:
                self.send(head)
                pump.pump(self.sock, server.sock, self.http.trailing_data[0], server.http.trailing_data[0])
                return
        if not isinstance(head, h11.Response):
            raise ConnectionError
        self.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=passed(head, set())))
        while isinstance(event := self.await_from(server), h11.Data):
            self.send(event)
        self.send(h11.EndOfMessage())

    def await_from(self, server: Peer) -> object:
        """The server's next event. A silent server is given up once the client has gone."""
        while (event := server.http.next_event()) is h11.NEED_DATA:
            poller = select.poll()
            poller.register(server.sock, select.POLLIN)
            poller.register(self.sock, 0)
            buffered = getattr(server.sock, "pending", int)()
            if not buffered and self.sock.fileno() in dict(poller.poll()):
                raise ConnectionError
            server.http.receive_data(server.sock.recv(pump.PIECE))
        return event


def connection_options(message: Head) -> set[bytes]:
    """The headers that the sender meant for this hop alone (RFC 9110, 7.6.1)."""
    listed = b",".join(value for name, value in message.headers if name == b"connection")
    return {name.strip() for name in listed.lower().split(b",")} - _RENEWED


def passed(message: Head, replaced: set[bytes]) -> Headers:
    dropped = replaced | _ONE_HOP | connection_options(message)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # With both, the next hop might see a second message in the body.
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]
