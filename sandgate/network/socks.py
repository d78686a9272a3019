"""SOCKS5 (RFC 1928), as a server for the sandbox and as a client of an upstream proxy. TCP only."""

import socket

from sandgate.config import hosts
from sandgate.config.hosts import HostEntry

VERSION = b"\x05"
GRANTED, NOT_ALLOWED, UNREACHABLE, UNSUPPORTED = 0, 2, 4, 7
_NO_LOGIN, _LOGIN, _NO_METHOD = b"\x00", b"\x02", b"\xff"
_CONNECT, _IPV4, _NAME, _IPV6 = 1, 1, 3, 4


def exactly(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (piece := sock.recv(count - len(data))):
            raise ConnectionError("it closed the connection")
        data += piece
    return data


def accept(client: socket.socket) -> tuple[str, int]:
    """The host and port that a client asks for. Raises ConnectionError once it has been turned away."""
    exactly(client, 1)
    if _NO_LOGIN not in _counted(client):
        client.sendall(VERSION + _NO_METHOD)
        raise ConnectionError("it insists on a login")
    client.sendall(VERSION + _NO_LOGIN)
    try:
        command, host, port = _message(client)
        if command == _CONNECT and port:
            return hosts.normal(host), port
    except ValueError:
        pass
    answer(client, UNSUPPORTED)
    raise ConnectionError("it asks for something other than a TCP connection")


def answer(client: socket.socket, code: int) -> None:
    client.sendall(VERSION + bytes([code, 0, _IPV4]) + bytes(6))


def request(proxy: socket.socket, target: HostEntry, login: tuple[bytes, bytes] | None) -> None:
    proxy.sendall(VERSION + _with_count(_NO_LOGIN + (_LOGIN if login else b"")))
    method = exactly(proxy, 2)[1:]
    if method == _LOGIN and login:
        proxy.sendall(b"\x01" + b"".join(map(_with_count, login)))
        method = exactly(proxy, 2)[1:]
    if method != _NO_LOGIN:
        raise ConnectionError("it refused the login")
    if address := hosts.address(target.host):
        place = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    else:
        place = bytes([_NAME]) + _with_count(target.host.encode())
    proxy.sendall(VERSION + bytes([_CONNECT, 0]) + place + (target.port or 0).to_bytes(2))
    if (code := _message(proxy)[0]) != GRANTED:
        raise ConnectionError(f"it answered with SOCKS code {code}")


def _message(sock: socket.socket) -> tuple[int, str, int]:
    """A request and a reply have one shape: a code, a host and a port."""
    _, code, _, form = exactly(sock, 4)
    if form == _NAME:
        host = _counted(sock).decode(errors="replace")
    elif form in (_IPV4, _IPV6):
        family, size = (socket.AF_INET, 4) if form == _IPV4 else (socket.AF_INET6, 16)
        host = socket.inet_ntop(family, exactly(sock, size))
    else:
        raise ConnectionError("it does not speak SOCKS5")
    return code, host, int.from_bytes(exactly(sock, 2))


def _counted(sock: socket.socket) -> bytes:
    return exactly(sock, exactly(sock, 1)[0])


def _with_count(data: bytes) -> bytes:
    return bytes([len(data[:255])]) + data[:255]
