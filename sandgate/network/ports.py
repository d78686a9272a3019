"""Joins two loopbacks: the sandbox's ports appear on the host's, and the host's allowed ones inside."""

import contextlib
import errno
import functools
import socket
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.network import dial, proxy, pump, rules, tables
from sandgate.network.acceptor import Acceptor, Handler
from sandgate.network.tables import Opener, SocketAddress

_MOST_PORTS = 256
_ANSWERS = {"0.0.0.0": ("127.0.0.1",), "::": rules.LOCALHOST}
"""The loopback addresses on which a wildcard listener may answer."""
_LATELY_SECONDS = 2.0
_listeners: dict[int, list[socket.socket]] = {}
_carried: dict[int, float] = {}
"""For every sandbox of this daemon, by port: what published it last, and when it last led inside."""


def lately_published(port: int) -> bool:
    """Whether a connection that was just made to this port of the host may have led into a sandbox."""
    listening = any(sock.fileno() >= 0 for sock in _listeners.get(port, ()))
    return listening or (port in _carried and time.monotonic() - _carried[port] < _LATELY_SECONDS)


class NoteSink(Protocol):
    def __call__(self, message: str, *, once: str) -> object: ...


def listen(opener: Opener, place: SocketAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in place.address else socket.AF_INET
    with contextlib.ExitStack() as failure:
        sock = failure.enter_context(opener(family, socket.SOCK_STREAM, 0))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(place)
        sock.listen(socket.SOMAXCONN)
        failure.pop_all()
    return sock


def _spread(listeners: Iterable[SocketAddress]) -> set[SocketAddress]:
    return {
        SocketAddress(one, port) for address, port in listeners for one in _ANSWERS.get(address, (address,))
    }


class Ports:
    def __init__(
        self, board: Acceptor, opener: Opener, pid: int, dialler: proxy.Dialler, note: NoteSink
    ) -> None:
        self._board, self._opener, self._dialler, self._note = board, opener, dialler, note
        self._lock = threading.RLock()
        self._inside = tables.Listeners(opener, pid)
        self._outside = tables.Listeners(socket.socket, "self")
        self._refusals = tables.Refusals(opener)
        self._ours: dict[SocketAddress, socket.socket] = {}
        """The daemon's own listeners inside, which are never published."""
        self._mirrored: set[SocketAddress] = set()
        self._published: dict[int, list[socket.socket]] = {}
        self._theirs: set[SocketAddress] = set()
        self._refused: set[SocketAddress] = set()
        self._closed = False

    def serve_inside(self, place: SocketAddress, attend: Handler) -> None:
        with self._lock:
            if place not in self._ours:
                self._ours[place] = listen(self._opener, place)
                self._board.serve(self._ours[place], attend)

    def stop_inside(self, chosen: Callable[[SocketAddress], bool]) -> None:
        with self._lock:
            for place in list(filter(chosen, self._ours)):
                self._board.drop(self._ours.pop(place))

    def sync(self, network: Network) -> None:
        """Follow what listens on each side now. `network` holds the loosest mode in use."""
        with self._lock:
            if self._closed:
                return
            self._theirs = _spread(self._inside.now() - self._ours.keys())
            wanted = {port for address, port in self._theirs if address in rules.LOCALHOST}
            for port in self._published.keys() - wanted:
                for listener in self._published.pop(port):
                    self._board.drop(listener)
            for port in sorted(wanted - self._published.keys())[: _MOST_PORTS - len(self._published)]:
                self._publish(port)
            self.mirror(network)
            # Whoever was waiting for a server that has come up since has no need of an explanation.
            served = {port for _, port in self._theirs | self._mirrored}
            self._take_refusals()
            self._refused = {place for place in self._refused if place.port not in served}

    def mirror(self, network: Network) -> None:
        """An allowed port is held inside only while the host listens on it, so that probes tell the truth."""
        with self._lock:
            wanted = set()
            if _opens_loopback(network) and not self._closed:
                served, listed = {port for _, port in self._theirs}, replace(network, mode="allowlist")
                wanted = {place for place in self._host_places() if place.port not in served}
                wanted = {place for place in wanted if rules.may_resolve(listed, *place)}
            if gone := self._mirrored - wanted:
                self.stop_inside(gone.__contains__)
                self._mirrored -= gone
            for place in wanted - self._ours.keys():
                with contextlib.suppress(OSError):
                    self.serve_inside(place, functools.partial(proxy.relay, self._dialler, *place))
                    self._mirrored.add(place)

    def in_use(self) -> bool:
        """Whether anything listened inside at the last `sync`, or has been refused since `refused`."""
        with self._lock:
            self._take_refusals()
            return bool(self._theirs or self._refused)

    def _take_refusals(self) -> None:
        if len(self._refused) < _MOST_PORTS and not self._closed:
            self._refused |= self._refusals.take()

    def published(self) -> list[int]:
        with self._lock:
            return sorted(self._published)

    def refused(self) -> list[tuple[SocketAddress, bool]]:
        """Where connections inside were refused since the last call, and whether the host would answer."""
        with self._lock:
            places, self._refused = self._refused, set()
            answered = self._host_places() if places and not self._closed else set()
            return [(place, place in answered) for place in sorted(places)]

    def reach_inside(self, addresses: Iterable[str], port: int) -> socket.socket | None:
        """A connection to the sandbox's own server, if it has one there."""
        with self._lock:
            found = [
                place for address in addresses if (place := SocketAddress(address, port)) in self._theirs
            ]
        for place in found:
            sock = self._opener(
                socket.AF_INET6 if ":" in place.address else socket.AF_INET, socket.SOCK_STREAM, 0
            )
            try:
                sock.settimeout(dial.CONNECT_SECONDS)
                sock.connect(place)
                if place not in self._ours:  # The server may have gone, and a relay taken its place.
                    return sock
            except OSError:
                pass
            sock.close()
        return None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for table in (self._inside, self._outside, self._refusals):
                table.close()

    def _host_places(self) -> set[SocketAddress]:
        return {
            place
            for place in _spread(self._outside.now())
            if place.address.startswith(("127.", "::1")) and place.port not in self._published
        }

    def _publish(self, port: int) -> None:
        """On both addresses or on neither: `localhost` must not lead to two different servers."""
        listeners = []
        for address in rules.LOCALHOST:
            try:
                listeners.append(listen(socket.socket, SocketAddress(address, port)))
            except OSError as error:
                if address == "::1" and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue
                for listener in listeners:
                    listener.close()
                cause = (
                    "is taken" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
                )
                self._note(
                    f"port {port} {cause} on the host, so this server is reachable inside the sandbox only. "
                    "For a browser to reach it, use another port",
                    once=f"taken {port}",
                )
                return
        self._published[port] = _listeners[port] = listeners
        for listener in listeners:
            self._board.serve(listener, self._carry_in)

    def _carry_in(self, client: socket.socket) -> None:
        address, port = client.getsockname()[:2]
        _carried[port] = time.monotonic()
        server = self.reach_inside(dict.fromkeys((address, *rules.LOCALHOST)), port)
        if server is None:
            pump.reset(client)
            return
        with self._board.hold(server):
            pump.pump(client, server)


@functools.lru_cache(maxsize=16)
def _opens_loopback(network: Network) -> bool:
    literals = filter(None, (hosts.address(entry.host) for entry in network.entries()))
    some = rules.listed(network, "localhost") or any(address.is_loopback for address in literals)
    return network.mode != "off" and bool(some)
