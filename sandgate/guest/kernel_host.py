"""The guest's side of the Python kernel: starts it, hands it one call at a time, and holds it when idle.

An idle kernel is stopped, so it cannot touch the workspace and need not count as a running process.

Calls wait in order, and each is finished exactly once: by the kernel's status, by a signal while it waits, or
by the kernel's death. Code that has begun is never run again. Everything here runs on the guest's one thread,
so there are no locks.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
from typing import Callable  # noqa: UP035

from sandgate import wire
from sandgate.guest import process
from sandgate.protocol.start import StartMessage

# Python puts the current folder first on the path, where a project's `json.py` would shadow the kernel's.
_PROGRAM = (
    "import sys;first=sys.path[:];sys.path[:]=[sys.argv[1],*filter(None,first)];"
    "from sandgate.guest.kernel import main;sys.path[:]=first;main()"
)
_PTRACE_DETACH, _PTRACE_SEIZE = 17, 0x4206


class KernelCall:
    """One piece of code, with the far ends of its command's pipes."""

    def __init__(
        self,
        spec: StartMessage,
        streams: list[int],
        send: Callable[[bytes, bytes], None],
        finish: Callable[[int], None],
    ) -> None:
        self.spec, self.streams, self.send, self._finish = spec, streams, send, finish
        self.begun = self.interrupted = self.started_kernel = False

    def say(self, message: str) -> None:
        self.send(wire.NOTE, os.fsencode(message))

    def close_streams(self) -> None:
        while self.streams:
            os.close(self.streams.pop())

    def finish(self, status: int) -> None:
        self.close_streams()
        self._finish(status)


class KernelHost:
    def __init__(self) -> None:
        self.pid: int | None = None
        self.resting = False
        self._channel: wire.Channel | None = None
        self._python = ""
        self._current: KernelCall | None = None
        self._waiting: list[KernelCall] = []
        self._lost = False

    def submit(self, call: KernelCall) -> None:
        self._waiting.append(call)
        self._next()

    def signal(self, call: KernelCall, number: int) -> None:
        """Every signal but SIGKILL interrupts the code, and spares the kernel."""
        if call in self._waiting:
            self._waiting.remove(call)
            call.finish(128 + number)
        elif call is self._current and self.pid is not None:
            call.interrupted = True
            if number == signal.SIGKILL:
                process.kill_session(self.pid)
            elif call.begun:
                process.kill_session(self.pid, signal.SIGINT)

    def watches(self) -> list[process.Watch]:
        if self._channel is None:
            return []
        events = select.POLLIN | (select.POLLOUT if self._channel.outbox else 0)
        return [(self._channel.fileno(), events, self._on_channel)]

    def exited(self, status: int) -> None:
        self._on_channel(0)  # Its word that the code has begun may not have been read yet.
        self._hang_up()
        call, self._current = self._current, None
        self.pid, self.resting, self._lost = None, False, call is None
        if call is not None and not (call.begun or call.started_kernel or call.interrupted):
            self._lost = True  # Of a signal that came while it was stopped: the code has not run yet.
            self._waiting.insert(0, call)
        elif call is not None:
            cause = "did not stop when interrupted, and was killed" if call.interrupted else "died"
            call.say(f"the Python kernel {cause}. It restarts with the next call: variables are gone")
            self._lost = True
            call.finish(status)
        self._next()

    def _next(self) -> None:
        while self._current is None and self._waiting:
            call = self._waiting.pop(0)
            try:
                if self.pid is None:
                    self._start(call)
            except process.NotStarted as error:
                call.say(str(error))
                call.finish(error.status)
            else:
                self._current = call
                self._hand_over(call)

    def _start(self, call: KernelCall) -> None:
        self._python, spec = _interpreter(call.spec), call.spec.copy()
        spec.argv = [self._python, "-u", "-c", _PROGRAM, process.LIBRARY]
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                # Its own complaints, such as a Python that is too old, go to the first caller.
                self.pid = process.start(spec, [*call.streams, theirs.fileno()])
            except process.NotStarted:
                ours.close()
                raise
        self._channel, call.started_kernel = wire.Channel(ours), True
        if self._lost:
            call.say("the Python kernel had died, so this is a new one: earlier variables are gone")
        self._lost = False

    def _hand_over(self, call: KernelCall) -> None:
        if (wanted := _interpreter(call.spec)) != self._python:
            call.say(f"the Python kernel still runs {self._python}. Reset the session to use {wanted}")
        self._wake()
        if self._channel is not None:
            try:
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("3i", *call.streams))
                self._channel.sock.sendmsg([b"+"], [rights], socket.MSG_DONTWAIT)
                self._channel.queue(wire.START, call.spec.encode())
                self._channel.flush()
            except OSError:
                self._hang_up()

    def _on_channel(self, _: int) -> None:
        channel = self._channel
        try:
            if channel is not None and channel.outbox:
                channel.flush()
            if channel is not None and process.readable(channel.fileno()):
                channel.fill()
                while (found := channel.take()) is not None:
                    self._hear(*found)
        except (OSError, ValueError):
            self._hang_up()

    def _hear(self, kind: bytes, payload: bytes) -> None:
        call = self._current
        if kind == wire.IDLE:
            if call is None:
                self._rest()
        elif call is None:
            return
        elif kind == wire.READY:
            call.begun = True
            call.close_streams()
            if call.interrupted:
                self.signal(call, signal.SIGINT)
        elif kind == wire.EXIT:
            status, self._current = int(payload) & 255, None
            call.finish(status)
            self._next()
        elif kind in (wire.FIGURE, wire.NOTE):
            call.send(kind, payload)

    def _hang_up(self) -> None:
        """A kernel that cannot be reached is of no use. One that is already exiting keeps its status."""
        if self._channel is not None:
            self._channel.sock.close()
            self._channel = None
            self._kill(signal.SIGKILL)

    def _rest(self) -> None:
        self._kill(signal.SIGSTOP)
        self._trace(_PTRACE_SEIZE)
        self.resting = True

    def _wake(self) -> None:
        if self.resting:
            self._trace(_PTRACE_DETACH)
            self._kill(signal.SIGCONT)
            self.resting = False

    def _kill(self, number: int) -> None:
        if self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _trace(self, request: int) -> None:
        """A timer can continue a stopped process, but not one that the guest traces.

        Only the local backend relies on that. Where tracing is forbidden, the session counts as busy.
        """
        if os.getpid() != 1 or self.pid is None:
            return
        import ctypes

        ptrace = ctypes.CDLL(None).ptrace
        with contextlib.suppress(OSError):
            for thread in map(int, os.listdir(f"/proc/{self.pid}/task")):
                _await_stop(f"/proc/{self.pid}/task/{thread}/stat")
                ptrace(*map(ctypes.c_long, (request, thread, 0, 0)))


def _await_stop(stat: str) -> None:
    for _ in range(500):
        with open(stat, "rb") as file:
            if file.read().rpartition(b") ")[2][:1] in b"TtZX":
                return
        select.select([], [], [], 0.0002)


def _interpreter(spec: StartMessage) -> str:
    assert spec.kernel
    given = spec.kernel["project_python"]
    project = os.path.normpath(os.path.join(os.path.realpath(spec.cwd), given))
    return project if given and os.path.exists(project) else spec.kernel["python"]


KERNEL = KernelHost()
"""A guest has one session, and so one kernel."""


def resting_pid() -> int | None:
    """The kernel's pid while it is stopped with nothing left to do."""
    return KERNEL.pid if KERNEL.resting else None
