"""The gateway: serves a sandbox's connection to a host that has a credential, a request at a time.

The destination is the one that the client dialled, and a request that names another is refused. The server
is dialled only once a request has been decided, and a credential goes to it only after its certificate has
been verified. Redirects go back to the client, so each hop is judged by itself. Bodies stream both ways. One
thread serves a connection from start to end, and this module has no lock.
"""

import contextlib
import functools
import select
import socket
import ssl
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import h11

from sandgate.base.errors import Refused, SandgateError
from sandgate.base.secrets import secret_name
from sandgate.config import hosts
from sandgate.logins import authority
from sandgate.logins.masking import Mask
from sandgate.logins.registry_relay import Links, Place
from sandgate.logins.service import PORTS, Body, Caller, Credential, HttpRequest, Origin, Reply, Service
from sandgate.network import dial, forward, pump, upstream

_TLS_HANDSHAKE = b"\x16"
_HANDSHAKE_SECONDS = 30
# With these, a server might act on another request than the one that was judged.
_OVERRIDES = frozenset({
    "x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url",
    "x-forwarded-host", "x-host", "forwarded",
})  # fmt: skip
# A compressed answer could not be masked.
_COMPRESSION = frozenset({"accept-encoding", "te", "sec-websocket-extensions"})
_SHORTEST_SECRET = 6
"""Shorter ones occur by chance, and masking them would corrupt downloads."""
_SHORTEST_UNNAMED = 20
_MOST_REWRITTEN = 16 << 20
_SPARED = 4
"""A websocket message that ends like the start of a secret must not wait for the next one."""

Reach = Literal["allowed", "public", "any"]
"""Where a request may go: to an allowed host, also to a public address, or to its origin wherever that is."""


class GatewaySession(Protocol):
    """What the gateway needs of the session whose sandbox made a connection."""

    def services(self, origin: Origin) -> Sequence[Service]: ...

    def authorities(self) -> tuple[str, ...]:
        """The company's bundles."""

    def note(self, message: str, request: HttpRequest | None) -> None: ...

    def log(self, service: Service, use: str, request: HttpRequest, status: int, refused: bool) -> None: ...


@dataclass(frozen=True)
class Route:
    """How one connection of a sandbox's gets out."""

    check: Callable[[], None]
    """Raises Denied if the network is closed to it now."""
    dial: Callable[[Origin, Reach], dial.Outbound]
    commands: Callable[[], Sequence[Caller]]


class OpenedConnection:
    def __init__(self, session: GatewaySession, route: Route, names: tuple[str, ...], port: int) -> None:
        """`names` all lead to the same server."""
        self._session, self._route, self._names, self._port = session, route, names, port
        self._server: forward.Peer | None = None
        self._dialled_for: tuple[Origin, Reach] | None = None
        self._proxy_headers: forward.Headers | None = None
        self._links: Links | None = None

    def serve(self, sock: socket.socket) -> None:
        """A tunnel, in which the client speaks TLS or plain HTTP."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._hang_up)
            secure = sock.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            if secure:
                sock = stack.enter_context(self._accept_tls(sock))
            client = forward.Client(sock)
            for head in client.requests():
                self._attend(client, head, "https" if secure else "http", head.target.decode())
            if secure and client.http.our_state in (h11.MUST_CLOSE, h11.IDLE):
                sock.setblocking(False)  # Say that the end is meant, without waiting to hear the same.
                with contextlib.suppress(OSError, ValueError):
                    sock.unwrap()  # type: ignore[attr-defined]

    def serve_request(self, client: forward.Client, head: h11.Request, target: str) -> None:
        """One request for an http:// URL."""
        try:
            self._attend(client, head, "http", target)
        finally:
            self._hang_up()

    def serve_relay(self, sock: socket.socket, scheme: str, place: Place) -> None:
        """Plain HTTP from a client that knows the server only as `place`."""
        self._links = Links(Origin(scheme, self._names[0], self._port), place)
        with contextlib.ExitStack() as stack:
            stack.callback(self._hang_up)
            client = forward.Client(sock)
            for head in client.requests():
                self._attend(client, head, scheme, head.target.decode())

    def _accept_tls(self, sock: socket.socket) -> ssl.SSLSocket:
        # A duplicate, since the session ends a connection through the original.
        copy = sock.dup()
        copy.settimeout(_HANDSHAKE_SECONDS)
        pump.no_delay(copy)
        try:
            return authority.current().context(self._names).wrap_socket(copy, server_side=True)
        except ssl.SSLError as error:
            if "ALERT" in str(error.reason):
                self._session.note(
                    f"a program would not trust the gateway that adds the login for {self._names[-1]}. "
                    "Restart it if it is older than that login, or have it trust $SSL_CERT_FILE",
                    None,
                )
            raise

    def _attend(self, client: forward.Client, head: h11.Request, scheme: str, target: str) -> None:
        headers: dict[str, str] = {}
        unsent = forward.connection_options(head)  # A request is judged as the server will get it.
        for key, value in head.headers:
            if key in unsent:
                continue
            name, text = key.decode(), value.decode("latin-1")
            headers[name] = f"{headers[name]}, {text}" if name in headers else text
        origins = [Origin(scheme, name, self._port) for name in self._names]
        if self._links and _names(headers.get("host", ""), self._links.relay):
            headers["host"] = origins[0].authority
        origin = next((one for one in origins if _names(headers.get("host", one.authority), one)), None)
        if origin is None or not target.startswith("/"):
            client.refuse(421, f"this connection leads to {origins[-1].authority} alone")
            return
        if "#" in target:  # Many servers would cut it there, and act on another path than was judged.
            client.refuse(400, "a request's URL cannot hold a #. Write it as %23")
            return
        body, commands = Body(client.body()), functools.cache(self._route.commands)
        request = HttpRequest(origin, head.method.decode(), target, headers, body, commands)
        service, decision, status, refused = None, None, 502, True
        try:
            self._route.check()
            for service in self._session.services(origin):
                if decision := service.decide(request):
                    break
            else:
                service = None
            if isinstance(decision, Reply):
                status, refused = _reply(client, request, decision), decision.refused
            else:
                status, refused = self._forward(client, head, request, decision), False
        except (SandgateError, dial.Denied) as error:
            if isinstance(error, SandgateError):
                self._session.note(str(error), request)
            client.refuse(status := 403, str(error))  # Not 5xx, which clients would try again for minutes.
        except ssl.SSLCertVerificationError as error:
            message = (
                f"{origin.authority} was sent nothing, as its certificate is not trusted "
                f"({error.verify_message}). The user can name its authority in $SSL_CERT_FILE"
            )
            self._session.note(message, request)
            client.refuse(502, message)
        except _Stale:
            pump.reset(client.sock)
        except OSError as error:
            client.refuse(502, f"{origin.authority} did not answer: {error.strerror or error}")
        except (h11.ProtocolError, zlib.error):  # Their text may quote a secret.
            client.refuse(502, "the request or its answer broke off, or is not HTTP")
        finally:
            if service:
                self._session.log(service, decision.use if decision else "", request, status, refused)

    def _forward(
        self, client: forward.Client, head: h11.Request, request: HttpRequest, credential: Credential | None
    ) -> int:
        names = {name.replace("_", "-") for name in request.headers}  # CGI and its heirs take either.
        if credential and (request.method in ("TRACE", "TRACK") or _OVERRIDES & names):
            raise Refused("no login is added to a TRACE, or to a request that overrides its method or URL")
        kept = self._server
        reach: Reach = "allowed" if credential is None else "public" if credential.public_only else "any"
        server = self._connect(request.origin, reach)
        whole = "" if self._proxy_headers is None else str(request.origin)
        headers = [*_headers(head, request, credential), *(self._proxy_headers or ())]
        try:
            server.send(h11.Request(method=head.method, target=whole + request.target, headers=headers))
            for piece in request.body:
                if not _sent(server, h11.Data(piece)):
                    break
            else:
                _sent(server, h11.EndOfMessage())
            while isinstance(answer := client.await_from(server), h11.InformationalResponse):
                if answer.status_code == 101:
                    break
        except (OSError, h11.RemoteProtocolError):
            if server is kept:
                raise _Stale from None
            raise
        if not isinstance(answer, h11.Response | h11.InformationalResponse):
            raise ConnectionError("it hung up")
        if credential and 300 <= answer.status_code < 400:
            credential.redirected(dict(answer.headers).get(b"location", b"").decode("latin-1"))
        if credential and (reply := credential.answered(answer.status_code)):
            self._hang_up()
            return _reply(client, request, reply)
        _pass_answer(client, server, answer, credential, self._links)
        return answer.status_code

    def _connect(self, origin: Origin, reach: Reach) -> forward.Peer:
        """The last request's connection, if it is still open and was made under the same rules."""
        server = self._server
        if server and (origin, reach) == self._dialled_for and _idle(server):
            server.http.start_next_cycle()
            return server
        self._hang_up()
        link = self._route.dial(origin, reach)
        sock = link.sock
        if origin.scheme == "https":
            context = upstream.tls_context(self._session.authorities())
            sock = context.wrap_socket(pump.plain_socket(sock), server_hostname=origin.host)
        self._server = forward.Peer(sock, h11.CLIENT)
        self._dialled_for, self._proxy_headers = (origin, reach), link.proxy_headers
        return self._server

    def _hang_up(self) -> None:
        if self._server:
            self._server.sock.close()
        self._server = None


class _Stale(Exception):
    """A kept connection broke. The client learns it the same way, and knows whether to try again."""


def _names(header: str, origin: Origin) -> bool:
    try:
        host, port = hosts.split(header)
    except ValueError:
        return False
    return host == origin.host and (port or PORTS[origin.scheme]) == origin.port


def _idle(server: forward.Peer) -> bool:
    poller = select.poll()
    poller.register(server.sock, select.POLLIN)
    done = server.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
    return done and not server.http.trailing_data[0] and not poller.poll(0)


def _sent(server: forward.Peer, event: h11.Event) -> bool:
    """False if the server has stopped reading, as it may once it has answered."""
    try:
        server.send(event)
    except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        return False
    return True


def _headers(head: h11.Request, request: HttpRequest, credential: Credential | None) -> forward.Headers:
    own, dropped = {"Host": request.origin.authority}, set()
    if credential:
        own |= {"Accept-Encoding": "identity", **credential.headers}
        unwanted = {name for name in request.headers if name in _COMPRESSION or not credential.keeps(name)}
        dropped = unwanted - {"content-length", "transfer-encoding"}
    if "upgrade" in request.headers.keys() - dropped:
        if credential and request.headers["upgrade"].lower() != "websocket":
            dropped |= {"upgrade", "http2-settings"}  # Later requests in it would go unseen.
        else:
            own["Connection"] = "Upgrade"
    replaced = {name.lower().encode() for name in (*own, *dropped)}
    return [*_encoded(own.items()), *forward.passed(head, replaced)]


def _encoded(headers: Iterable[tuple[str, str]]) -> forward.Headers:
    return [(name.encode(), value.encode()) for name, value in headers]


def _reply(client: forward.Client, request: HttpRequest, reply: Reply) -> int:
    for _ in request.body:
        pass
    headers = _encoded(reply.headers.items())
    if isinstance(reply.body, bytes):
        headers.append((b"Content-Length", b"%d" % len(reply.body)))
    client.send(h11.Response(status_code=reply.status, headers=headers))
    if request.method != "HEAD":
        for piece in [reply.body] if isinstance(reply.body, bytes) else reply.body:
            client.send(h11.Data(piece))
    client.send(h11.EndOfMessage())
    return reply.status


def _secret_words(credential: Credential) -> list[str]:
    """`http.extraHeader` may also hold a plain word, and masking that would rename a branch."""
    last = {name: value.rpartition(" ")[2] for name, value in credential.headers.items()}
    return [word for name, word in last.items() if secret_name(name) or len(word) >= _SHORTEST_UNNAMED]


def _pass_answer(
    client: forward.Client,
    server: forward.Peer,
    answer: h11.Response | h11.InformationalResponse,
    credential: Credential | None,
    links: Links | None,
) -> None:
    secrets, dropped, pieces = [], set(), client.body_from(server)
    if credential:
        secrets = [*credential.secrets, *_secret_words(credential)]
        dropped = {b"set-cookie"}  # A session's cookie is as good as the login that it was given for.
    mask = Mask(secret.encode() for secret in secrets if len(secret) >= _SHORTEST_SECRET)
    codings = [value.lower() for name, value in answer.headers if name == b"content-encoding"]
    if credential and credential.rewrite and 200 <= answer.status_code < 300:
        whole = Body(pieces).peek(_MOST_REWRITTEN)
        if codings in ([b"gzip"], [b"deflate"]):
            whole = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(whole, _MOST_REWRITTEN)
        if len(whole) == _MOST_REWRITTEN:
            raise ConnectionError("its answer is too large to check")
        dropped |= {b"content-length", b"content-encoding"}
        pieces = iter([credential.rewrite(whole)])
    elif secrets and codings in ([b"gzip"], [b"deflate"]):
        pieces = mask.screen_compressed(pieces)
    elif secrets and codings not in ([], [b"identity"]):
        raise ConnectionError("its answer is compressed in a way that hides it from the gateway")
    if links and links.are_in(answer.status_code, dict(answer.headers)):
        dropped.add(b"content-length")
        pieces = links.streamed(pieces)
    headers = [(mask.whole(name), mask.whole(value)) for name, value in forward.passed(answer, dropped)]
    if links:
        headers = [(name, links.whole(value)) for name, value in headers]
    status, reason = answer.status_code, mask.whole(answer.reason)
    if isinstance(answer, h11.InformationalResponse):
        headers.append((b"Connection", b"Upgrade"))
        client.send(h11.InformationalResponse(status_code=status, reason=reason, headers=headers))
        masked = functools.partial(mask.feed, spare=_SPARED)
        early = masked(server.http.trailing_data[0])
        pump.pump(client.sock, server.sock, client.http.trailing_data[0], early, from_far=masked)
        return
    client.send(h11.Response(status_code=status, reason=reason, headers=headers))
    for piece in pieces:
        if passed := mask.feed(piece):
            client.send(h11.Data(passed))
    if rest := mask.finish():
        client.send(h11.Data(rest))
    client.send(h11.EndOfMessage())
