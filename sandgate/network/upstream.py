"""Connections through a company's HTTP, HTTPS or SOCKS5 proxy. Its login goes to it and nowhere else."""

import base64
import contextlib
import functools
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit

from sandgate.base.folders import Folders
from sandgate.config import hosts
from sandgate.config.hosts import HostEntry
from sandgate.network import settings, socks
from sandgate.workspace import writable

if TYPE_CHECKING:
    import ssl

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080, "socks": 1080}
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_MOST_HEAD = 16384


class UpstreamError(OSError):
    """Its text never holds the login."""


@dataclass(frozen=True)
class Upstream:
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)
    bundles: tuple[str, ...] = ()

    @property
    def speaks_http(self) -> bool:
        return self.scheme in ("http", "https")

    def headers(self) -> list[tuple[bytes, bytes]]:
        if self.login is None:
            return []
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(b":".join(self.login)))]

    def open(self, target: HostEntry | None, seconds: float) -> socket.socket:
        """A tunnel to `target`; without one, a connection that takes requests for whole URLs."""
        try:
            with contextlib.ExitStack() as failure:
                sock = failure.enter_context(socket.create_connection((self.host, self.port), seconds))
                if self.scheme == "https":
                    secure = tls_context(self.bundles).wrap_socket(sock, server_hostname=self.host)
                    sock = failure.enter_context(secure)
                if target is not None and self.speaks_http:
                    self._tunnel(sock, target)
                elif target is not None:
                    socks.request(sock, target, self.login)
                failure.pop_all()
        except OSError as error:
            where = HostEntry(self.host, self.port)
            raise UpstreamError(f"the upstream proxy {where} failed: {error.strerror or error}") from None
        return sock

    def _tunnel(self, sock: socket.socket, target: HostEntry) -> None:
        lines = [f"CONNECT {target} HTTP/1.1\r\nHost: {target}".encode(), *map(b": ".join, self.headers())]
        sock.sendall(b"\r\n".join(lines) + b"\r\n\r\n")
        head = b""
        # A byte at a time, as what follows the head belongs to the tunnel.
        while not head.endswith((b"\r\n\r\n", b"\n\n")) and len(head) < _MOST_HEAD:
            head += socks.exactly(sock, 1)
        status = re.match(rb"HTTP/1\.\d (\d{3})", head)
        if status is None or not status[1].startswith(b"2"):
            raise OSError(f"it answered {status[1].decode()}" if status else "it does not speak HTTP")


def choose(scheme: str, host: str, port: int, env: Mapping[str, str], folders: Folders) -> Upstream | None:
    """The proxy that the caller's own tools would use for this host."""
    url, bypass = settings.proxy(scheme, env, folders)
    if not url or bypassed(bypass, host, port):
        return None
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        where = hosts.normal(parts.hostname or ""), parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        raise UpstreamError("the upstream proxy's address is not an http, https or socks5 URL") from None
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    trusted = bundles(env, folders) if parts.scheme == "https" else ()
    return Upstream(parts.scheme, *where, login if any(login) else None, trusted)


def bypassed(no_proxy: str, host: str, port: int) -> bool:
    """`no_proxy` lists domains, addresses and CIDR ranges, each with an optional port; `*` is all."""
    address = hosts.address(host)
    for item in no_proxy.replace(",", " ").split():
        with contextlib.suppress(ValueError):
            if item == "*":
                return True
            if "/" in item:
                if address and address in ipaddress.ip_network(item, strict=False):
                    return True
                continue
            domain, only = hosts.split(item.lstrip("*."))
            if only in (None, port) and (host == domain or host.endswith(f".{domain}")):
                return True
    return False


def bundles(env: Mapping[str, str], folders: Folders) -> tuple[str, ...]:
    paths = [*(env.get(name, "") for name in _BUNDLES), *settings.certificates(env, folders)]
    return tuple(
        path for path in dict.fromkeys(paths) if os.path.isfile(path) and writable.trusted(path, folders)
    )


def tls_context(extra: tuple[str, ...]) -> "ssl.SSLContext":
    """Trusts the system's authorities and those in the `extra` bundles."""
    return _tls_context(extra, tuple(os.stat(path).st_mtime_ns for path in extra))


@functools.lru_cache(maxsize=8)
def _tls_context(extra: tuple[str, ...], _stamps: tuple[int, ...]) -> "ssl.SSLContext":
    import ssl

    context = ssl.create_default_context()
    for path in extra:
        with contextlib.suppress(OSError):
            context.load_verify_locations(path)
    return context
