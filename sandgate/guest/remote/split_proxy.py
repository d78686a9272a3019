"""An HTTP proxy inside a sandbox that has a network of its own.

It hands connections for the hosts that have a credential to the line, and so to the gateway. All others go
the way that they would have gone: straight out, or through the proxy that the command's variables named. It
guards nothing, as the daemon checks what reaches it. It lasts as long as the guest, so that a job keeps its
network when the daemon has gone. Each connection has two threads, which end with it, and those beyond
`_MOST_CONNECTIONS` wait their turn. `point` is called by one thread at a time.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import os
import re
import socket
import struct
import threading
import time
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from sandgate.base import threads
from sandgate.guest.line import GATEWAY, QUIET_ADDRESS, GuestLine
from sandgate.protocol.start import GatewayOffer

_LOCALHOST = ("localhost", "127.0.0.1", "::1")
_PROXY_NAMES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_JVM_NAMES = ("MAVEN_OPTS", "GRADLE_OPTS")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_MOST_HEAD, _PIECE, _CONNECT_SECONDS = 1 << 18, 1 << 16, 30
_MOST_CONNECTIONS = 2048
_FIRST_LINE = re.compile(
    rb"(?P<method>[A-Z-]{1,32}) (?P<scheme>(?i:http|ws)://)?(?:[^\0- /?#@]*@)?"
    rb"(?P<host>[\w.-]{1,254}|\[[0-9A-Fa-f:.]{2,45}\])(?::(?P<port>[0-9]{1,5}))?"
    rb"(?P<path>(?:[/?][^\0- ]*)?) (?P<version>HTTP/1\.[01])"
)
_HEADER = re.compile(rb"[!-9;-~]+:[^\0\r\n]*")
_to_gateway: set[tuple[str, int]] = set()
"""The latest command's holds for all processes."""


def point(env: dict[str, str], offer: GatewayOffer) -> None:
    """Have a command use the proxy, and trust the gateway beside all that it trusted before."""
    global _to_gateway
    _to_gateway = {(_plain(host), port) for host, port in offer["hosts"]}
    own = [_setting(env, f"{scheme}_proxy") or _setting(env, "all_proxy") for scheme in ("http", "https")]
    port = _listen(own[0], own[1], _setting(env, "no_proxy"))
    local = () if any(host == "localhost" for host, _ in _to_gateway) else _LOCALHOST
    direct = ",".join((*local, QUIET_ADDRESS))
    env.update(dict.fromkeys(_PROXY_NAMES, f"http://{QUIET_ADDRESS}:{port}"))
    env.update(no_proxy=direct, NO_PROXY=direct, NODE_USE_ENV_PROXY="1")
    for name in _JVM_NAMES:
        options = [f"-D{one}.proxyHost={QUIET_ADDRESS} -D{one}.proxyPort={port}" for one in ("http", "https")]
        options += ["-Daether.connector.http.useSystemProperties=true"]
        options += [f"-Djavax.net.ssl.trustStore={offer['java_store']}", env.get(name, "")]
        env[name] = " ".join(options).rstrip()
    # npm reads its variables in any case.
    trusted = [env.pop(name) for name in (*offer["variables"], "NPM_CONFIG_CAFILE") if name in env]
    env.update(dict.fromkeys(offer["variables"], _joined([offer["bundle"], *_SYSTEM_BUNDLES, *trusted])))


def _setting(env: dict[str, str], name: str) -> str:
    return env.get(name) or env.get(name.upper(), "")


def _plain(host: str) -> str:
    return "localhost" if host in _LOCALHOST else host.rstrip(".")


def _joined(paths: list[str]) -> str:
    """A file beside the first, with the certificates of them all."""
    found: list[bytes] = []
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found += _CERTIFICATE.findall(file.read())
    data = b"\n".join([*dict.fromkeys(found), b""])
    joined = f"{paths[0]}.{hashlib.sha256(data).hexdigest()[:16]}"
    if not os.path.exists(joined):
        with contextlib.suppress(OSError):  # With a full disk, the command may be the one that frees it.
            with open(f"{joined}.new", "wb") as copy:
                copy.write(data)
            os.replace(copy.name, joined)
    return joined if os.path.exists(joined) else paths[0]


@functools.cache
def _listen(http: str, https: str, bypass: str) -> int:
    """The port of a proxy for commands that had these settings."""
    listener = socket.create_server((QUIET_ADDRESS, 0), backlog=socket.SOMAXCONN)

    places = threading.Semaphore(_MOST_CONNECTIONS)

    def attend(client: socket.socket) -> None:
        try:
            _attend(client, http, https, bypass)
        finally:
            places.release()

    def serve() -> None:
        while places.acquire():
            try:
                threads.start(listener, attend, listener.accept()[0])
            except (OSError, RuntimeError):
                places.release()
                time.sleep(0.05)  # Descriptors or threads have run out.

    threads.start(listener, serve)
    return int(listener.getsockname()[1])


def _attend(client: socket.socket, http: str, https: str, bypass: str) -> None:
    with client, contextlib.suppress(OSError):
        try:
            server = _open(client, http, https, bypass)
        except (OSError, ValueError) as error:
            text = f"sandgate: cannot pass this request on: {error}\n".encode()
            head = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(text)
            client.sendall(head + text)
            return
        with server:
            for sock in (client, server):
                sock.settimeout(None)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending = threads.start(client, _copy, client, server)
            _copy(server, client)
            sending.join()


def _open(client: socket.socket, http: str, https: str, bypass: str) -> socket.socket:
    """Reads a request's head, and returns the connection that takes all that follows it."""
    (first, *headers), early = _head(client)
    host, port, direct = _destination(first)
    tunnel = not direct
    via = https if tunnel else http
    if (_plain(host), port) in _to_gateway:
        if not ((line := GuestLine.current.get(GATEWAY)) and line.ports):
            raise ValueError("the daemon, which adds the login, is away. The next command brings it back")
        via = f"{QUIET_ADDRESS}:{line.ports[0]}"
    elif host in (*_LOCALHOST, QUIET_ADDRESS) or proxy_bypass_environment(f"{host}:{port}", {"no": bypass}):
        via = ""
    headers = [one for one in headers if not one.lower().startswith(b"proxy-")]
    if not tunnel and not any(one.lower().startswith(b"upgrade:") for one in headers):
        # The client's next request may be for another host.
        headers = [one for one in headers if not one.lower().startswith(b"connection:")]
        headers.append(b"Connection: close")
    if via:
        proxy = urlsplit(via if "://" in via else f"http://{via}")
        if proxy.scheme != "http":
            raise ValueError("beside a login, the sandbox's own proxy must have an http:// address")
        if proxy.username:
            login = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
            headers.append(b"Proxy-Authorization: Basic " + base64.b64encode(login))
        host, port = proxy.hostname or "", proxy.port or 80
    else:
        first = direct
    with contextlib.ExitStack() as failure:
        server = failure.enter_context(socket.create_connection((host, port), _CONNECT_SECONDS))
        if tunnel and not via:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            early = b"\r\n".join([first, *headers, b"", early])
        server.sendall(early)
        failure.pop_all()
    return server


def _destination(first: bytes) -> tuple[str, int, bytes]:
    """The host, the port, and the first line as the server itself takes it. A tunnel has no such line."""
    found = _FIRST_LINE.fullmatch(first)
    if found and 0 < (port := int(found["port"] or 80)) < 1 << 16:
        method, path, host = found["method"], found["path"], found["host"].decode().strip("[]").lower()
        if method == b"CONNECT" and found["port"] and not (found["scheme"] or path):
            return host, port, b""
        if method != b"CONNECT" and found["scheme"]:
            return (
                host,
                port,
                b" ".join((method, path if path[:1] == b"/" else b"/" + path, found["version"])),
            )
    raise ValueError("the proxy takes an http:// URL, or CONNECT HOST:PORT")


def _head(client: socket.socket) -> tuple[list[bytes], bytes]:
    """Its lines, and what came after it."""
    data, searched = bytearray(), 0
    while (end := data.find(b"\r\n\r\n", searched, _MOST_HEAD)) < 0:
        if len(data) >= _MOST_HEAD or not (piece := client.recv(_PIECE)):
            raise ValueError("it is not HTTP, or its head is over 256 KiB")
        searched = max(0, len(data) - 3)
        data += piece
    lines = bytes(data[:end]).split(b"\r\n")
    if not all(map(_HEADER.fullmatch, lines[1:])):
        raise ValueError("one of its headers is malformed")
    return lines, bytes(data[end + 4 :])


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(_PIECE):
            try:
                sink.sendall(data)
            except OSError:
                return  # What the sink said before it closed is still passed back.
    except OSError:
        # A reset, so that a cut stream does not pass for a whole one. This also wakes the other thread.
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sink.shutdown(socket.SHUT_RD)
    else:
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
