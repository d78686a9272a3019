"""Connections into a container, each through one lasting `exec`, which spares a process for each message."""

import contextlib
import socket
import subprocess

from sandgate.backends.remote.lease import Lease
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.guest.remote import protocol

_WRITE_SECONDS = 60
# Its name keeps it out of the way of `pkill python`.
_BRIDGE = f"""
import ctypes, os, socket, sys, threading
ctypes.CDLL(None).prctl(15, b"sandgate-line", 0, 0, 0)
os.chdir(sys.argv[1])
guest = socket.socket(socket.AF_UNIX)
guest.connect("{protocol.DIRECT}")
def copy(source, sink):
    try:
        while data := os.read(source, 1 << 18):
            while data:
                data = data[os.write(sink, data):]
    finally:
        os._exit(0)
threading.Thread(target=copy, args=(0, guest.fileno())).start()
copy(guest.fileno(), 1)
"""


def connect(lease: Lease) -> socket.socket:
    """A channel to the guest. Either end's leaving ends it, and one that fails to start reads as closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        attach(lease, theirs, ["python3", "-I", "-S", "-c", _BRIDGE, lease.folder])
    return ours


def write_file(lease: Lease, path: str, data: bytes) -> None:
    if not _feed(lease, 'cat >"$0.new" && mv "$0.new" "$0"', path, data):
        raise SandgateError(f"cannot write {path} in the container. Reset the session")


def append(lease: Lease, path: str, data: bytes) -> bool:
    """Whether that worked."""
    return _feed(lease, 'cat >>"$0"', path, data)


def _feed(lease: Lease, script: str, path: str, data: bytes) -> bool:
    ours, theirs = socket.socketpair()
    with ours, contextlib.suppress(OSError):
        with theirs:
            attach(lease, theirs, ["sh", "-c", f"{script} && echo", path])
        ours.settimeout(_WRITE_SECONDS)
        ours.sendall(data)
        ours.shutdown(socket.SHUT_WR)
        return bool(ours.recv(1))
    return False


def attach(lease: Lease, sock: socket.socket, argv: list[str]) -> None:
    """Start a program inside that has `sock` for its input and output."""
    access = lease.access()
    try:
        engine = subprocess.Popen(
            [*access.engine, "exec", "-i", lease.id, *argv],
            stdin=sock.fileno(),
            stdout=sock.fileno(),
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=dict(access.env),
            start_new_session=True,
        )
    except OSError as error:
        raise SandgateError(f"cannot run {access.engine[0]}: {error}. Check [remote.container]") from None
    threads.start(engine, engine.wait)
