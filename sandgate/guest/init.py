"""The guest as pid 1 of a local sandbox. The daemon passes it one socket for each command."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys

from sandgate.guest import loop
from sandgate.protocol import wire

_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15


def main() -> None:
    # Commands cannot trace it or open its descriptors, and pid 1 gets no signal that it has no handler for.
    libc = ctypes.CDLL(None)
    if libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("the guest cannot protect itself")
    libc.prctl(_PR_SET_NAME, b"sandgate-guest", 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)

    def admit() -> socket.socket | None:
        message, fds, _, _ = socket.recv_fds(control, 1, 1)
        if not message or not fds:
            return None
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    os.dup2(1, 2)
    control.send(wire.READY)
    loop.serve(control, admit)
    os._exit(0)  # The daemon is gone, and the kernel ends every other process with this one.
