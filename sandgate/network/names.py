"""A name server inside the sandbox, for programs that ignore proxy settings. It looks nothing up.

An allowed name gets a loopback address of its own, where the daemon listens. A connection to that address
is then treated like a CONNECT to the name.
"""

import contextlib
import functools
import ipaddress
import itertools
import socket
import struct
import threading
from collections.abc import Callable

from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.network import proxy, rules
from sandgate.network.ports import Ports
from sandgate.network.tables import SocketAddress

SERVER = SocketAddress("127.0.0.1", 53)
_STAND_INS = ipaddress.IPv4Network("127.96.0.0/12")
_MOST_NAMES = 256
_WEB_PORTS = (80, 443)
_NOWHERE = (".invalid", ".local", ".arpa")
_A, _AAAA, _NO_SUCH_NAME = 1, 28, 3


class Names:
    def __init__(
        self,
        ports: Ports,
        dialler: proxy.Dialler,
        network: Callable[[], Network],
        refuse: Callable[[str, int], None],
    ) -> None:
        """`refuse` is told the name and the port that asked for it, before the answer is sent."""
        self._ports, self._dialler, self._network, self._refuse = ports, dialler, network, refuse
        self._addresses: dict[str, str] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def name_at(self, address: str) -> str | None:
        with self._lock:
            return next((name for name, given in self._addresses.items() if given == address), None)

    def answer(self, server: socket.socket) -> None:
        query, asker = server.recvfrom(512)
        try:
            name, kind, end = _question(query)
        except (ValueError, struct.error):
            return
        known, record = True, b""
        if kind in (_A, _AAAA):
            address = self._address(name, asker[1])
            known = address is not None
            if address and kind == _A:
                record = struct.pack("!HHHIH", 0xC00C, _A, 1, 0, 4) + socket.inet_aton(address)
        flags = 0x8580 | (0 if known else _NO_SUCH_NAME)
        server.sendto(
            query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0) + query[12:end] + record, asker
        )

    def _address(self, name: str, asker: int) -> str | None:
        if name == "localhost" or name.endswith(".localhost"):
            return "127.0.0.1"
        network = self._network()
        entries = rules.listed(network, name)
        if not entries and ("." not in name or name.endswith(_NOWHERE)):
            return None
        if network.mode == "off" or not (entries or network.mode == "public"):
            self._refuse(name, asker)
            return None
        with self._lock:
            address = self._addresses.pop(name, None)
            address = address or str(_STAND_INS[next(self._numbers) % _STAND_INS.num_addresses])
            self._addresses[name] = address
            if len(self._addresses) > _MOST_NAMES:
                oldest = self._addresses.pop(next(iter(self._addresses)))
                self._ports.stop_inside(lambda place: place.address == oldest)
        for port in {*_WEB_PORTS, *(entry.port for entry in entries if entry.port)}:
            with contextlib.suppress(OSError):  # A server of the sandbox's may hold that port.
                attend = functools.partial(proxy.relay, self._dialler, name, port)
                self._ports.serve_inside(SocketAddress(address, port), attend)
        return address


def _question(query: bytes) -> tuple[str, int, int]:
    """The name, the record type, and where the question ends."""
    labels, at = [], 12
    while size := struct.unpack_from("B", query, at)[0]:
        labels.append(query[at + 1 : at + 1 + size].decode("ascii"))
        at += 1 + size
    return hosts.normal(".".join(labels)), struct.unpack_from("!HH", query, at + 1)[0], at + 5
