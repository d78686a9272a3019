"""The proxy: HTTP, CONNECT and SOCKS5 on one port."""

import re
import socket
from typing import TYPE_CHECKING, Protocol

from sandgate.config import hosts
from sandgate.network import pump, socks
from sandgate.network.dial import Denied, Outbound

if TYPE_CHECKING:
    import h11

    from sandgate.network.forward import Client

_URL = re.compile(r"(?i)(?:http|ws)://(?:[^/?#@]*@)?([^/?#@]+)([^#]*)")


class Opened(Protocol):
    """Stands in for the server, where the daemon reads the requests itself."""

    def serve(self, sock: socket.socket) -> None: ...

    def serve_request(self, client: "Client", head: "h11.Request", target: str) -> None: ...


class Dialler(Protocol):
    def __call__(
        self, client: socket.socket, host: str, port: int, *, plain: bool = False
    ) -> Outbound | Opened:
        """Raises Denied or OSError."""


def attend(dial: Dialler, client: socket.socket) -> None:
    if client.recv(1, socket.MSG_PEEK) == socks.VERSION:
        _socks(dial, client)
    else:
        _http(dial, client)


def relay(dial: Dialler, host: str, port: int, client: socket.socket) -> None:
    """For a client that knows of no proxy, and can only be refused by a reset."""
    try:
        link = dial(client, host, port)
    except (Denied, OSError):
        pump.reset(client)
        return
    _carry(client, link)


def _carry(client: socket.socket, link: Outbound | Opened, early: bytes = b"") -> None:
    if isinstance(link, Outbound):
        with link.sock:
            pump.pump(client, link.sock, early)
    elif early:
        pump.reset(client)  # TLS can start only on a socket of which nothing has been read.
    else:
        link.serve(client)


def _socks(dial: Dialler, client: socket.socket) -> None:
    host, port = socks.accept(client)
    try:
        link = dial(client, host, port)
    except (Denied, OSError) as error:
        socks.answer(client, socks.NOT_ALLOWED if isinstance(error, Denied) else socks.UNREACHABLE)
        return
    socks.answer(client, socks.GRANTED)
    _carry(client, link)


def _http(dial: Dialler, sock: socket.socket) -> None:
    from sandgate.network import forward  # Its parser is slow to import, and most sessions never need it.

    client = forward.Client(sock)
    # Each request is judged by itself and gets a connection of its own, whatever came before it.
    for request in client.requests():
        tunnel = request.method == b"CONNECT"
        try:
            server, path = _destination(request.target.decode("latin-1"), tunnel)
        except ValueError:
            client.refuse(400, "the proxy takes an http:// URL, or CONNECT HOST:PORT")
            return
        try:
            link = dial(sock, server.host, server.port or 80, plain=not tunnel)
        except Denied as denied:
            client.refuse(403, str(denied))
            return
        except OSError as error:
            client.refuse(502, f"cannot reach {server}: {error.strerror or error}")
            return
        if tunnel:
            _carry(sock, link, client.grant_tunnel())
            return
        if not isinstance(link, Outbound):
            link.serve_request(client, request, path)
            continue
        with link.sock:
            target = path if link.proxy_headers is None else f"http://{server}{path}"
            own = [(b"Host", str(server).encode()), *(link.proxy_headers or ())]
            client.forward(request, link.sock, target.encode("latin-1"), own)


def _destination(target: str, tunnel: bool) -> tuple[hosts.HostEntry, str]:
    if tunnel and (server := hosts.split(target)).port:
        return server, ""
    if not tunnel and (url := _URL.match(target)):
        return hosts.split(url[1]), url[2] if url[2].startswith("/") else f"/{url[2]}"
    raise ValueError(target)
