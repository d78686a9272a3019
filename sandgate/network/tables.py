"""What the Linux kernel knows of one network namespace's TCP sockets."""

import array
import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sandgate.config import hosts

Opener = Callable[[int, int, int], socket.socket]
"""Makes a socket in the namespace, from a family, a kind and a protocol."""

_SOCK_DIAG, _DUMP_TCP, _DUMP_REQUEST, _DONE, _LISTEN = 4, 18, 0x301, 3, 10
# The older of the two request forms, as it covers IPv4 and IPv6 in one pass.
_REQUEST = struct.pack("=IHHII4x48xII", 76, _DUMP_TCP, _DUMP_REQUEST, 0, 0, 1 << _LISTEN, 0)
_ATTACH_FILTER = 26


class SocketAddress(NamedTuple):
    address: str
    port: int


def _address(packed: bytes) -> str:
    text = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
    return str(hosts.address(text)) if text.startswith("::ffff:") else text


class Listeners:
    def __init__(self, opener: Opener, process: int | str) -> None:
        """`process` is any in the namespace, for kernels without sock_diag."""
        self._process = process
        self._netlink: socket.socket | None = None
        with contextlib.suppress(OSError):
            self._netlink = opener(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)

    def now(self) -> set[SocketAddress]:
        if self._netlink is not None:
            try:
                return set(_dump(self._netlink))
            except OSError:
                self.close()
        return {row.local for row in _rows(self._process) if row.state == _LISTEN}

    def close(self) -> None:
        if self._netlink is not None:
            self._netlink.close()
            self._netlink = None


def _dump(netlink: socket.socket) -> Iterator[SocketAddress]:
    netlink.send(_REQUEST)
    while True:
        data, start = netlink.recv(32768), 0
        while start < len(data):
            length, kind, family = struct.unpack_from("=IH10xB", data, start)
            if kind == _DONE and not family:  # There, the byte is part of an error number.
                return
            if kind != _DUMP_TCP:
                raise OSError("the kernel has no sock_diag for TCP")
            packed = data[start + 24 : start + (28 if family == socket.AF_INET else 40)]
            yield SocketAddress(_address(packed), int.from_bytes(data[start + 20 : start + 22]))
            start += (length + 3) & ~3


class _SocketRow(NamedTuple):
    local: SocketAddress
    remote: SocketAddress
    state: int
    user: int
    inode: int


def _rows(process: int | str, protocol: str = "tcp") -> Iterator[_SocketRow]:
    """Every socket. This takes milliseconds."""

    def place(field: str) -> SocketAddress:
        words, _, port = field.partition(":")
        parts = (int(words[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(words), 8))
        return SocketAddress(_address(b"".join(parts)), int(port, 16))

    for name in (protocol, protocol + "6"):
        with contextlib.suppress(OSError), open(f"/proc/{process}/net/{name}") as table:
            for fields in map(str.split, table.readlines()[1:]):
                ends = place(fields[1]), place(fields[2])
                yield _SocketRow(*ends, int(fields[3], 16), int(fields[7]), int(fields[9]))


def listening(process: int) -> set[int]:
    """The inodes of the namespace's listeners."""
    return {row.inode for row in _rows(process) if row.state == _LISTEN}


def other_programs_ports() -> set[int]:
    """Where the host listens, less the ports that this process holds for sandboxes."""
    own = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            own.add(os.readlink(f"/proc/self/fd/{fd}"))
    rows = _rows("self")
    return {row.local.port for row in rows if row.state == _LISTEN and f"socket:[{row.inode}]" not in own}


def peer_inode(process: int, accepted: socket.socket) -> int | None:
    """The socket at the other end of a connection within the namespace."""
    ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
    return next((row.inode for row in _rows(process) if (row.local, row.remote) == ends), None)


def peer_user(client: SocketAddress, server: SocketAddress) -> int | None:
    """Who opened a connection between two sockets of this machine. None without Linux's tables."""
    return next((row.user for row in _rows("self") if (row.local, row.remote) == (client, server)), None)


def sender_inode(process: int, port: int) -> int | None:
    """The UDP socket that sends from this port."""
    return next((row.inode for row in _rows(process, "udp") if row.local.port == port), None)


class Refusals:
    """Sees connections to closed ports, by the resets that answer them. Those have sequence number 0."""

    def __init__(self, opener: Opener) -> None:
        self._taps: list[socket.socket] = []
        for family, header in ((socket.AF_INET, 20), (socket.AF_INET6, 0)):
            steps = [
                (0x30, 0, 0, header + 13), (0x45, 0, 3, 0x04),  # Unless RST is set, drop it.
                (0x20, 0, 0, header + 4), (0x15, 0, 1, 0),  # And unless the sequence number is 0.
                (0x06, 0, 0, 64), (0x06, 0, 0, 0),
            ]  # fmt: skip
            program = array.array("B", b"".join(struct.pack("HBBI", *step) for step in steps))
            described = struct.pack("HP", len(steps), program.buffer_info()[0])
            with contextlib.suppress(OSError), contextlib.ExitStack() as failure:
                tap = failure.enter_context(opener(family, socket.SOCK_RAW, socket.IPPROTO_TCP))
                tap.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, described)
                tap.setblocking(False)
                self._taps.append(tap)
                failure.pop_all()

    def take(self) -> set[SocketAddress]:
        """The places that have refused a connection since the last call."""
        found = set()
        for tap in self._taps:
            start = 20 if tap.family == socket.AF_INET else 0
            with contextlib.suppress(OSError):
                for _ in range(1024):
                    data, sender = tap.recvfrom(64)
                    found.add(SocketAddress(sender[0], int.from_bytes(data[start : start + 2])))
        return found

    def close(self) -> None:
        for tap in self._taps:
            tap.close()
