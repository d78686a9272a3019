"""Host names and `HOST[:PORT]` entries, each in one spelling so that they can be compared."""

import contextlib
import functools
import ipaddress
import re
import socket
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_WITH_PORT = re.compile(r"(?:\[([^\]]*:[^\]]*)\]|([^:\[\]]*))(?::([0-9]{1,5}))?")


class HostEntry(NamedTuple):
    host: str
    """A name, an address, or `*.` and a domain for every name below it."""
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def address(host: str) -> Address | None:
    """The address that `host` spells, if it is not a name."""
    try:
        found = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(found, "ipv4_mapped", None) or found


def normal(host: str) -> str:
    """Raises ValueError for what is neither a name nor an address."""
    if "%" not in host and (found := address(host)):
        return str(found)
    name = (host if host.isascii() else host.encode("idna").decode()).lower().removesuffix(".")
    if len(name) <= 253 and _NAME.fullmatch(name):
        if not _NUMBER.fullmatch(name.rpartition(".")[2]):
            return name
        with contextlib.suppress(OSError):  # Resolvers read 0x7f.1 and 2130706433 as addresses.
            return socket.inet_ntoa(socket.inet_aton(name))
    raise ValueError(f"{host!r} is not a host name or address")


def split(text: str) -> HostEntry:
    """One host, and its port if it has one. Raises ValueError."""
    if text.count(":") > 1 and not text.startswith("["):
        return HostEntry(normal(text))
    parts = _WITH_PORT.fullmatch(text)
    if parts is None or (parts[3] and not 0 < int(parts[3]) < 65536):
        raise ValueError(f"{text!r} is not HOST or HOST:PORT with a port from 1 to 65535")
    return HostEntry(normal(parts[1] or parts[2]), int(parts[3]) if parts[3] else None)


@functools.lru_cache(maxsize=4096)
def entry(text: str) -> HostEntry:
    """An item of `network.allow`. Raises ValueError."""
    if not text.startswith("*."):
        return split(text)
    domain, port = split(text[2:])
    if address(domain):
        raise ValueError(f"{text!r} puts * before an address")
    return HostEntry(f"*.{domain}", port)
