"""The guest as pid 1 of a local sandbox. The daemon passes it one socket for each command."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import struct
import sys

from sandgate import wire
from sandgate.guest import loop

_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32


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
    listener = _install(libc, bytes.fromhex(sys.argv[2])) if sys.argv[2] else -1
    if listener < 0:
        control.send(wire.READY)
    else:
        # No command has run yet, and none ever finds the listener in here.
        socket.send_fds(control, [wire.READY], [listener])
        os.close(listener)
    loop.serve(control, admit)
    os._exit(0)  # The daemon is gone, and the kernel ends every other process with this one.


def _install(libc: ctypes.CDLL, rules: bytes) -> int:
    """Install the supervisor's filter. Returns its listener, or -1 where that is forbidden."""
    steps = ctypes.create_string_buffer(rules)
    program = struct.pack("HP", len(rules) // 8, ctypes.addressof(steps))
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # The first needs Linux 5.19.
        numbers = map(ctypes.c_long, (_SECCOMP[os.uname().machine], _SET_FILTER, flags))
        if (listener := libc.syscall(*numbers, program)) >= 0:
            return int(listener)
    return -1
