"""Opens a connection from the host, if the rules allow it: one lookup, then those very addresses."""

import contextlib
import errno
import os
import selectors
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sandgate.base.folders import Folders
from sandgate.config import hosts
from sandgate.config.hosts import Address, HostEntry
from sandgate.config.network import Network
from sandgate.network import reserved, rules, upstream

CONNECT_SECONDS = 30.0
_HEAD_START_SECONDS = 0.25


class Denied(Exception):
    """The rules forbid a connection. Its text is the note, with the fix."""

    def __init__(self, note: str, entry: HostEntry | None = None, *, grantable: bool = False) -> None:
        """`entry` names what was refused. If it is `grantable`, allowing that would open it."""
        super().__init__(note)
        self.entry, self.grantable = entry, grantable


@dataclass
class Outbound:
    sock: socket.socket
    proxy_headers: list[tuple[bytes, bytes]] | None = field(default=None, repr=False)
    """Set where `sock` leads to an HTTP proxy, which wants these and the whole URL."""


def denial(network: Network, host: str, port: int, address: Address | None = None) -> Denied:
    entry = rules.needed(host, port, address)
    if network.mode == "off":
        return Denied(
            f'{rules.needed(host, port)} was not reached: the network mode is "off" for this command', entry
        )
    if address is not None and not hosts.address(host) and host != "localhost":
        kind = rules.kind(address)
        cause = f"{host} resolves to {address}, a {'local' if kind == 'public' else kind} address"
    elif entry.host == "localhost":
        cause = f"port {port} of this machine is outside the sandbox"
    else:
        cause = f"{entry} is not an allowed host"
    return Denied(
        f"{cause}, so the connection was refused. To open it: sandgate allow {shlex.quote(str(entry))}",
        entry,
        grantable=True,
    )


def dial(
    network: Network, host: str, port: int, env: Mapping[str, str], folders: Folders, *, plain: bool = False
) -> Outbound:
    """`host` is in normal form. `plain`: for one HTTP request, not a tunnel. Raises Denied or OSError."""
    if not rules.may_resolve(network, host, port):
        raise denial(network, host, port)
    found = resolve(host)
    if any(rules.kind(one) == "loopback" for one in found) and reserved.holds(folders, port):
        raise Denied(f"port {port} is `sandgate ui`, which no sandbox may reach", rules.needed(host, port))
    fit = [one for one in found if rules.may_connect(network, host, port, one)]
    fit = [one for one in fit if rules.may_connect(network, host, port, one, own=_is_own(one))]
    refused = [one for one in found if one not in fit]
    if refused and not fit:
        raise denial(network, host, port, refused[0])
    here = any(rules.kind(one) in ("loopback", "link-local") for one in fit)
    via = None if here else upstream.choose("http" if plain else "https", host, port, env, folders)
    # An upstream proxy looks the name up again, and might choose an address that was refused.
    if via and refused:
        raise denial(network, host, port, refused[0])
    if via and not found and not rules.may_delegate(network, host, port):
        raise denial(network, host, port)
    return reach(host, port, fit, via, plain=plain)


def reach(
    host: str,
    port: int,
    addresses: Sequence[Address],
    via: upstream.Upstream | None,
    *,
    plain: bool = False,
    seconds: float = CONNECT_SECONDS,
) -> Outbound:
    """Connect with no further check."""
    if via is None:
        return Outbound(connect(addresses, port, seconds))
    if plain and via.speaks_http:
        return Outbound(via.open(None, seconds), via.headers())
    return Outbound(via.open(HostEntry(host, port), seconds))


def resolve(host: str) -> list[Address]:
    """Empty if the name has no address. The names that RFC 6761 settles are not looked up."""
    if host == "localhost" or host.endswith(".localhost"):
        texts = list(rules.LOCALHOST)
    elif hosts.address(host):
        texts = [host]
    else:
        try:
            found = (
                [] if host.endswith(".invalid") else socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            )
        except socket.gaierror:
            found = []
        texts = [str(place[0]) for *_, place in found]
    return [address for text in dict.fromkeys(texts) if (address := hosts.address(text))]


def connect(addresses: Sequence[Address], port: int, seconds: float = CONNECT_SECONDS) -> socket.socket:
    """The first address to answer. Each has a short head start, so a dead IPv6 route costs little."""
    waiting, deadline = list(addresses), time.monotonic() + seconds
    failure = OSError(errno.EHOSTUNREACH, "the name does not resolve")
    with selectors.PollSelector() as attempts, contextlib.ExitStack() as opened:
        while waiting or attempts.get_map():
            if waiting:
                address = waiting.pop(0)
                try:
                    sock = opened.enter_context(socket.socket(family(address)))
                    sock.setblocking(False)
                    with contextlib.suppress(BlockingIOError):
                        sock.connect((str(address), port))
                    attempts.register(sock, selectors.EVENT_WRITE, sock)
                except OSError as error:
                    failure = error
                    continue
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
            for key, _ in attempts.select(_HEAD_START_SECONDS if waiting else left):
                attempts.unregister(sock := key.data)
                if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    winner = socket.socket(fileno=sock.detach())
                    winner.settimeout(seconds)
                    return winner
                failure = OSError(code, os.strerror(code))
    raise failure


def leads_here(sock: socket.socket) -> bool:
    address = hosts.address(sock.getpeername()[0])
    return address is not None and address.is_loopback


def family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _is_own(address: Address) -> bool:
    """Asks the routing table only: connecting a datagram socket sends nothing."""
    with contextlib.suppress(OSError), socket.socket(family(address), socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return hosts.address(probe.getsockname()[0]) == address
    return False
