"""Brings `remote.ports` to this machine's loopback. Each connection is a small command inside.

A provider's own public addresses would show the server to anyone who learns the sandbox's id.
"""

import contextlib
import socket
from collections.abc import Callable

from sandgate import wire
from sandgate.backends import guest_command
from sandgate.backends.remote import direct
from sandgate.backends.remote.lease import Lease
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.protocol.start import StartMessage

_PUMP = """
import os,socket,sys,threading
s=socket.create_connection(("localhost",int(sys.argv[1])))
def inward():
    while d:=os.read(0,65536):s.sendall(d)
    s.shutdown(socket.SHUT_WR)
threading.Thread(target=inward,daemon=True).start()
while d:=s.recv(65536):sys.stdout.buffer.write(d);sys.stdout.flush()
os._exit(0)
"""


class ForwardedPorts:
    def __init__(self, lease: Lease, connect: Callable[[], socket.socket]) -> None:
        self._lease, self._connect = lease, connect
        self._listeners: dict[int, socket.socket] = {}

    def offer(self, ports: tuple[int, ...]) -> list[int]:
        """Listen on just these. Returns those that are taken."""
        for port in self._listeners.keys() - set(ports):
            with self._listeners.pop(port) as listener, contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        taken = []
        for port in set(ports) - self._listeners.keys():
            try:
                self._listeners[port] = socket.create_server(("127.0.0.1", port))
            except OSError:
                taken.append(port)
            else:
                threads.start(self, self._accept, self._listeners[port], port)
        return taken

    def _accept(self, listener: socket.socket, port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                threads.start(self, self._carry, listener.accept()[0], port)

    def _carry(self, client: socket.socket, port: int) -> None:
        argv = ["python3", "-I", "-S", "-c", _PUMP, str(port)]
        with client, contextlib.suppress(OSError, SandgateError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._lease.name == "container":
                direct.attach(self._lease, client, argv)
            else:
                self._through_guest(client, argv)

    def _through_guest(self, client: socket.socket, argv: list[str]) -> None:
        start = StartMessage(argv, umask=0o077)
        start.aside = True

        def pass_on(kind: bytes, data: bytes) -> None:
            if kind == wire.STDOUT:
                client.sendall(data)

        with self._connect() as sock:
            guest_command.run(sock, start, pass_on, stdin=client)
