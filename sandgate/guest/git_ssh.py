"""Stands in for ssh when git or Git LFS starts it, and has the host's ssh do the work.

It reaches the daemon through the proxy, under a name that leads nowhere else. It sends one frame with its
arguments, and waits for READY. Its input then goes as it is, and the output comes back in frames.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import sys

from sandgate import wire
from sandgate.base import threads

OPTION = "--git-ssh"
HOST, PORT = "git-ssh.sandgate.invalid", 22
PROXY_VARIABLE = "SANDGATE_GIT_PROXY"
"""ADDRESS:PORT. The usual variables may have been unset by a script."""
UNKNOWN = 254
"""The status with which the daemon says that it has no login for this repository."""
_FAILED = 255


def main(arguments: list[str]) -> int:
    address, _, port = os.environ.get(PROXY_VARIABLE, "").rpartition(":")
    question = {"arguments": arguments, "protocol": os.environ.get("GIT_PROTOCOL", ""), "cwd": os.getcwd()}
    try:
        with socket.create_connection((address, int(port))) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _tunnel(sock)
            status = _relay(sock, json.dumps(question).encode())
    except (OSError, ValueError) as error:
        print(f"sandgate: the host's ssh was not reached: {error}. Try again", file=sys.stderr)
        return _FAILED
    if status == UNKNOWN and _has_own_key():
        with contextlib.suppress(OSError):
            os.execvp("ssh", ["ssh", *arguments])
    return _FAILED if status == UNKNOWN else status


def _tunnel(sock: socket.socket) -> None:
    sock.sendall(f"CONNECT {HOST}:{PORT} HTTP/1.1\r\nHost: {HOST}:{PORT}\r\n\r\n".encode())
    head = b""
    while b"\r\n\r\n" not in head and (piece := sock.recv(4096)):
        head += piece
    if not re.match(rb"HTTP/1\.1 200", head):
        raise ConnectionError("the network is closed to this command")


def _relay(sock: socket.socket, question: bytes) -> int:
    host = wire.Channel(sock)
    host.send(wire.REQUEST, question)
    while (found := host.receive())[0] != wire.EXIT:
        if found[0] == wire.READY:
            threads.start(sock, _send_input, sock)
        else:
            stream = sys.stdout.buffer if found[0] == wire.STDOUT else sys.stderr.buffer
            stream.write(found[1])
            stream.flush()
    return int(found[1])


def _send_input(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while piece := os.read(0, wire.CHUNK):
            sock.sendall(piece)
        sock.shutdown(socket.SHUT_WR)


def _has_own_key() -> bool:
    """The user may have given the sandbox a key and a host, as for a deploy key."""
    return "SSH_AUTH_SOCK" in os.environ or os.path.isdir(os.path.expanduser("~/.ssh"))
