"""The Python kernel. It runs on the project's interpreter, so it keeps to Python 3.9.

For each call the guest sends three descriptors and a START frame on descriptor 3. The kernel answers READY,
then any figures, then EXIT; and IDLE once nothing that the code started is still running.
"""

from __future__ import annotations

import array
import contextlib
import importlib
import os
import select
import signal
import socket
import sys
import threading

from sandgate import wire
from sandgate.guest import calls, figures
from sandgate.guest.cells import Cells
from sandgate.protocol.start import StartMessage

_LOOK_SECONDS = 0.2


def main() -> None:
    os.set_inheritable(3, False)
    sys.argv[:] = ["-c"]
    _Kernel(socket.socket(fileno=3)).serve()


class _Kernel:
    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._guest = sock, wire.Channel(sock)
        self._pid = os.getpid()
        self._cells = Cells({"call_tool": calls.call_tool})
        self._caller = StartMessage(cwd="", env=dict(os.environ), umask=-1)
        """The last call. The first has a folder and a umask that differ from these."""
        self._streams = (sys.stdout, sys.stderr)
        figures.watch()

    def serve(self) -> None:
        while True:
            spec = self._receive()
            self._cells.expect_interrupts()
            self._guest.send(wire.READY)
            status = self._run(spec)
            if os.getpid() != self._pid:
                os._exit(status)  # A child that the code forked has reached the end of it.
            self._attach([os.open(os.devnull, os.O_RDWR) for _ in range(3)])
            self._guest.queue(wire.EXIT, b"%d" % status)
            if self._working():
                self._guest.drain()
                self._wait_while_working()
            self._guest.send(wire.IDLE)

    def _receive(self) -> StartMessage:
        fds = array.array("i")
        message, extras, _, _ = self._sock.recvmsg(1, socket.CMSG_SPACE(3 * fds.itemsize))
        if not message:
            os._exit(0)
        fds.frombytes(extras[0][2])
        self._attach(list(fds))
        return StartMessage.decode(self._guest.receive()[1])

    def _attach(self, fds: list[int]) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        for number, fd in enumerate(fds):
            if fd != number:
                os.dup2(fd, number)
                os.close(fd)
        # One call's unread input is not the next one's, and a closed stream would stay closed.
        encoding, errors = self._streams[0].encoding, self._streams[0].errors
        sys.stdin = open(0, encoding=encoding, errors=errors, closefd=False)  # noqa: SIM115
        for number, name in ((1, "stdout"), (2, "stderr")):
            if getattr(getattr(sys, name), "closed", False) is True:
                setattr(sys, name, open(number, "w", 1, encoding, "backslashreplace", closefd=False))  # noqa: SIM115

    def _run(self, spec: StartMessage) -> int:
        call = spec.kernel
        assert call
        try:
            self._follow_caller(spec, call["asked"])
        except OSError as error:
            self._say(f"cannot enter {spec.cwd} in the sandbox: {error.strerror}")
            return 125
        if call["first"]:
            status = self._cells.guarded(lambda: _install(call["first"]))
            if status:
                return status
        importlib.invalidate_caches()  # A command may have installed or written a module since.
        status = self._cells.run(call["code"])
        # Drawing could outlast the grace after an interrupt, and cost the kernel. The next call does it.
        if os.getpid() == self._pid and status != 128 + signal.SIGINT:
            failed = self._cells.guarded(lambda: figures.deliver(spec.figures, self._guest.queue))
            status = status or failed
        return status

    def _follow_caller(self, spec: StartMessage, asked: list[str]) -> None:
        """Apply what the caller changed since the last call, so that the code's own changes last too."""
        before, env = self._caller, spec.env
        try:
            moved = not os.path.isdir(os.getcwd())
        except OSError:
            moved = True
        if moved or spec.cwd != before.cwd:
            os.chdir(spec.cwd)
        if spec.umask != before.umask:
            os.umask(spec.umask)
        for name in before.env.keys() - env.keys():
            os.environ.pop(name, None)
        for name, value in env.items():
            if name and (before.env.get(name) != value or name in asked):
                os.environ[name] = value
        self._caller = spec

    def _say(self, message: str) -> None:
        self._guest.queue(wire.NOTE, os.fsencode(message))

    def _working(self) -> bool:
        return signal.getitimer(signal.ITIMER_REAL)[0] > 0 or self._cells.has_tasks() or _threads_at_work()

    def _wait_while_working(self) -> None:
        while self._working() and not select.select([self._sock], [], [], 0)[0]:
            with contextlib.suppress(BaseException):  # From a signal handler or task of the code's.
                self._cells.wait(self._sock.fileno(), _LOOK_SECONDS)


def _install(argv: list[str | None]) -> int:
    import site
    import subprocess

    status = subprocess.call([sys.executable if word is None else word for word in argv])
    if site.ENABLE_USER_SITE and site.USER_SITE and site.USER_SITE not in sys.path:
        site.addsitedir(site.USER_SITE)
    return status


def _threads_at_work() -> bool:
    """Whether another Python thread exists, besides a pool's workers that wait for a task."""
    return any(
        thread != threading.get_ident()
        and (frame.f_globals.get("__name__"), frame.f_code.co_name)
        != ("concurrent.futures.thread", "_worker")
        for thread, frame in sys._current_frames().items()
    )
