"""A command that is running, and what came of it."""

import contextlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from sandgate import wire
from sandgate.api.output import Output
from sandgate.base import threads
from sandgate.base.errors import Refused, SandgateError
from sandgate.guest import spool

State = Literal["running", "completed", "timed_out", "stopped", "lost"]
_MOST_FIGURES = 20
_MOST_RETURNS = 10
_LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Result:
    state: State
    """`stopped`: by `Job.stop`. `lost`: the sandbox or the daemon ended under it."""
    status: int | None
    """As `sandbox_exec` would exit. None while it runs."""
    stdout: bytes
    stderr: bytes
    notes: tuple[str, ...] = ()
    """What Sandgate itself has to say, such as why something was denied."""
    figures: tuple[bytes, ...] = ()
    """PNG images of the figures that kernel code drew."""
    undo_id: int | None = None
    """Set if the command changed the workspace."""
    stdout_file: str | None = None
    """Where the sandbox keeps a stream that went over the session's `output_limit`."""
    stderr_file: str | None = None


class Job:
    """Made by `Session.start`. It runs until it ends, is stopped, or this process exits."""

    def __init__(
        self,
        job_id: str,
        request: Callable[..., wire.Channel],
        stdin: bytes,
        limit: int | None,
        while_waiting: Callable[[], None],
    ) -> None:
        self.id = job_id
        self.last_line = ""
        """The latest line of output, for showing progress."""
        self._request, self._daemon, self._stdin = request, request(), memoryview(stdin)
        self._ticket: list[object] = []
        """For a remote command, which outlives the daemon: see `daemon.resume`."""
        self._outputs_seen = self._stdin_sent = 0
        self._outputs = {kind: Output(limit, spool.path(job_id, kind)) for kind in (wire.STDOUT, wire.STDERR)}
        self._figures: list[bytes] = []
        self._report: dict[str, Any] | None = None
        self._status = SandgateError.status
        self._started = self._stopped = False
        self._reading, self._sending = threading.Lock(), threading.Lock()
        self._begun, self._ended = threading.Event(), threading.Event()
        threads.start(self, self._follow)
        try:
            while not self._begun.wait(_LOOK_SECONDS):
                while_waiting()
        except BaseException:
            self._stopped = True
            self._tell(wire.SIGNAL, b"KILL")
            raise
        if self._status and not self._started and self._report is None:
            kind = Refused if self._status == Refused.status else SandgateError
            lines = self._outputs[wire.STDERR].take(final=True).decode(errors="replace").splitlines()
            raise kind("\n".join(line.removeprefix("sandgate: ") for line in lines))

    def done(self, timeout: float | None = 0) -> bool:
        """Whether it has ended, after waiting up to `timeout` seconds for that."""
        return self._ended.wait(timeout)

    def poll(self) -> Result:
        """Its state now, with the output that no earlier result held."""
        ended = self._ended.is_set()
        with self._reading:
            stdout, stderr = (output.take(final=ended) for output in self._outputs.values())
            stdout_file, stderr_file = (output.file for output in self._outputs.values())
        if not ended:
            return Result("running", None, stdout, stderr, stdout_file=stdout_file, stderr_file=stderr_file)
        report = self._report or {"state": "lost" if self._status else "completed", "notes": []}
        return Result(
            "stopped" if self._stopped and report["state"] == "completed" else report["state"],
            self._status,
            stdout,
            stderr,
            tuple(report["notes"]),
            tuple(self._figures),
            report.get("undo_id"),
            stdout_file,
            stderr_file,
        )

    def wait(self) -> Result:
        """`poll`, once it has ended. If the wait is interrupted, the command is stopped."""
        try:
            self._ended.wait()
        except BaseException:
            self.stop()
            raise
        return self.poll()

    def stop(self) -> Result:
        """End it with SIGTERM, and SIGKILL two seconds later. Kernel code is interrupted instead."""
        if not self._ended.is_set() and not self._stopped:
            self._stopped = True
            self._tell(wire.SIGNAL, b"TERM")
        self._ended.wait()
        return self.poll()

    def _tell(self, kind: bytes, payload: bytes) -> None:
        with self._sending, contextlib.suppress(OSError):  # It has ended, and its status is on the way.
            self._daemon.sock.sendall(wire.frame(kind, payload))

    def _follow(self) -> None:
        try:
            while (found := self._receive())[0] != wire.EXIT:
                self._take(*found)
            self._status = int(found[1])
        except (OSError, SandgateError):
            fate = "may still be running" if self._ticket else "with it"
            message = f"the daemon died, and the command {fate}. It was not run again: check what it did"
            self._report = {"state": "lost", "notes": [message]}
        finally:
            with self._sending:
                self._daemon.sock.close()
            self._stdin = memoryview(b"")
            self._ended.set()
            self._begun.set()

    def _receive(self) -> tuple[bytes, bytes]:
        for _ in range(_MOST_RETURNS):
            try:
                return self._daemon.receive()
            except ConnectionError:
                if not self._ticket:
                    raise
            with self._sending:
                self._daemon.sock.close()
                self._daemon = self._request(resume=[*self._ticket, self._outputs_seen, self._stdin_sent])
            if self._stopped:
                self._tell(wire.SIGNAL, b"TERM")
        return self._daemon.receive()

    def _take(self, kind: bytes, payload: bytes) -> None:
        if kind in self._outputs:
            self._outputs_seen += 1
            with self._reading:
                self._outputs[kind].add(payload)
            if line := payload[-200:].strip():
                self.last_line = line.splitlines()[-1].decode(errors="replace")
        elif kind == wire.WANT_STDIN:
            self._started = True
            self._begun.set()
            piece, self._stdin = self._stdin[: wire.CHUNK], self._stdin[wire.CHUNK :]
            self._stdin_sent += len(piece)
            self._tell(wire.STDIN, bytes(piece))
        elif kind == wire.RESUME:
            self._ticket, self._outputs_seen = json.loads(b"[%b]" % payload), 0
        elif kind == wire.FIGURE and len(self._figures) < _MOST_FIGURES:
            self._figures.append(payload)
        elif kind == wire.RESULT:
            self._report = json.loads(payload)
