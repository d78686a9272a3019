"""One command: its process group, its pipes and its channel to the daemon.

The first frame is START: see protocol/start.py. A channel that gets LINE instead runs no command:
see line.py.

A job is driven by the guest's one thread (see loop.py), so it has no locks and must never wait. It reads
output only while the channel has nothing left to send, and asks for input one piece at a time. EXIT is the
last frame, and comes after all that the command wrote before it ended. If the channel closes before that, the
command is killed.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import socket
import struct
import termios
import time
from typing import TYPE_CHECKING

from sandgate import wire
from sandgate.guest import process, spool
from sandgate.guest.input_probe import InputProbe
from sandgate.guest.kernel_host import KERNEL, KernelCall
from sandgate.guest.process import Watch
from sandgate.protocol.start import StartMessage

if TYPE_CHECKING:
    from sandgate.guest.line import GuestLine

_STRAGGLER_SECONDS = 0.05
"""How long output is still passed on after the exit, for the likes of `cmd > >(tee log)`."""
_ENDING = ("INT", "TERM", "HUP", "QUIT", "KILL")


class GuestJob:
    def __init__(self, sock: socket.socket) -> None:
        self.pid: int | None = None
        self.deadline: float | None = None
        self._channel: wire.Channel | None = wire.Channel(sock)
        self._channel.queue(wire.READY)
        self._spec = StartMessage()
        self._started = False
        self._outputs: dict[int, bytes] = {}
        self._stdin: int | None = None
        self._input = b""
        self._trial: InputProbe | None = None
        self._status: int | None = None
        self._signalled = False
        self._reported = False
        self._scratch: str | None = None
        self._call: KernelCall | None = None
        self._line: GuestLine | None = None
        self._spool: spool.Spool | None = None

    @property
    def done(self) -> bool:
        return self._channel is None and self.pid is None and self._call is None and not self._outputs

    def watches(self) -> list[Watch]:
        channel = self._channel
        found = self._line.watches() if self._line else []
        if channel is not None:
            events = select.POLLIN | (select.POLLOUT if channel.outbox else 0)
            found.append((channel.fileno(), events, self._on_channel))
        # Output waits in its pipe while the daemon is behind. Once the status is out, it is read and
        # dropped, so that a server left in the background is not killed by a closed pipe.
        if channel is None or self._reported or not channel.outbox:
            found += [(fd, select.POLLIN, self._pass_output) for fd in self._outputs]
        if self._input and self._stdin is not None:
            found.append((self._stdin, select.POLLOUT, self._feed))
        if self._trial and self._trial.waiting:
            found.append((self._trial.pipe, select.POLLOUT, self._end_trial))
        return found

    def exited(self, status: int) -> None:
        assert self.pid is not None
        if self._spec.sweep:
            process.kill_all(self.pid)
        elif self._signalled:
            process.kill_session(self.pid)
        self._ended(status)

    def _ended(self, status: int) -> None:
        self.pid, self._call, self._status = None, None, status
        self.deadline = time.monotonic() + _STRAGGLER_SECONDS

    def advance(self) -> None:
        """Report the status once the output is out, and send what is waiting."""
        if self.deadline is not None and (not self._outputs or time.monotonic() >= self.deadline):
            for fd in list(self._outputs):
                for _ in range(16):  # The largest pipe; a writer in the background may never stop.
                    if not self._pass_output(fd):
                        break
            self._finish()
        if self._channel is not None and self._channel.outbox:
            try:
                self._channel.flush()
            except OSError:
                self._hang_up()

    def _finish(self) -> None:
        if self._trial:
            self._send(wire.STDIN_READ, b"%d" % self._trial.taken())
        self._send(wire.EXIT, b"%d" % (self._status or 0))
        self._reported, self.deadline = True, None
        self._close_stdin()
        if self._spec.terminal:
            for fd in list(self._outputs):
                self._close_output(fd)
        for folder in filter(None, (self._scratch, self._spec.scratch)):
            shutil.rmtree(folder, ignore_errors=True)

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        if self._channel is not None and not self._reported:
            self._channel.queue(kind, payload)

    def _on_channel(self, _: int) -> None:
        channel = self._channel
        try:
            if channel is not None and process.readable(channel.fileno()):
                channel.fill()
                while (found := channel.take()) is not None:
                    self._obey(*found)
        except (OSError, ValueError, KeyError):
            self._hang_up()

    def _hang_up(self) -> None:
        if self._channel is not None:
            self._channel.sock.close()
            self._channel = None
        if self._line is not None:
            self._line.close()
        self._signal("KILL")

    def _obey(self, kind: bytes, payload: bytes) -> None:
        if self._line is not None:
            self._line.streams.receive(kind, payload)
        elif kind == wire.START and not self._started:
            self._start(StartMessage.decode(payload))
        elif kind == wire.LINE and not self._started:
            from sandgate.guest.line import GuestLine

            self._line = GuestLine(json.loads(payload), self._send)
        elif kind == wire.STDIN:
            if not payload:
                self._close_stdin()
            elif not (self._trial and self._trial.offer(payload)):
                self._input, self._trial = self._input + payload, None
        elif kind == wire.SIGNAL:
            self._signal(payload.decode())
        elif kind == wire.CLOSED:
            for fd in [fd for fd, stream in self._outputs.items() if stream == payload]:
                self._close_output(fd)
        elif kind == wire.RESIZE and self._spec.terminal and self._stdin is not None:
            rows, columns = map(int, payload.split())
            fcntl.ioctl(self._stdin, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def _start(self, spec: StartMessage) -> None:
        self._spec, self._started = spec, True
        try:
            if spec.refusal:
                raise process.NotStarted(spec.refusal, 125)
            if spec.read_only:
                process.prepare_read_only(spec)
            if spec.script:
                self._scratch = process.place_script(spec.script, spec.argv)
            if spec.spool:
                self._spool = spool.Spool(**spec.spool)
            if spec.own:
                spec.argv = [*process.own_command(), *spec.own]
            if spec.kernel:
                self._stdin, self._outputs, theirs = process.streams(spec)
                self._call = KernelCall(spec, theirs, self._send, self._ended)
                KERNEL.submit(self._call)
            else:
                self.pid, self._stdin, self._outputs = process.spawn(spec)
                self._send(wire.STARTED, b"%d" % self.pid)
        except process.NotStarted as error:
            self._send(wire.STDERR, os.fsencode(f"sandgate: {error}\n"))
            self._status = error.status
            self._finish()
        else:
            if spec.no_input:
                self._close_stdin()
            else:
                self._trial = InputProbe(self._stdin) if spec.trial else None
                self._send(wire.WANT_STDIN)

    def _signal(self, name: str) -> None:
        if self._call is not None:
            KERNEL.signal(self._call, signal.Signals["SIG" + name])
        elif self.pid is not None:
            self._signalled |= name in _ENDING
            process.kill_session(self.pid, signal.Signals["SIG" + name])

    def _pass_output(self, fd: int) -> bool:
        if fd not in self._outputs:
            return False
        try:
            data = os.read(fd, wire.CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # This is how a terminal ends.
        if data:
            self._send(self._outputs[fd], data)
            if self._spool is not None and not self._reported:
                self._spool.add(self._outputs[fd], data)
        else:
            self._close_output(fd)
        return bool(data)

    def _feed(self, fd: int) -> None:
        if fd != self._stdin:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                self._input = self._input[os.write(fd, self._input) :]
        except OSError:
            self._close_stdin()
        else:
            if not self._input:
                self._send(wire.WANT_STDIN)

    def _end_trial(self, _: int) -> None:
        if self._trial and self._trial.passed():
            self._trial = None
            self._send(wire.WANT_STDIN)

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
        self._stdin, self._input, self._trial = None, b"", None

    def _close_output(self, fd: int) -> None:
        del self._outputs[fd]
        os.close(fd)
