"""The daemon's handle on a sandbox's supervisor, whose model is in supervisor_process.py.

`in_call_between` and `has_open` answer what code in the sandbox cannot fake. The rest serves the history.
One lock orders requests. One thread waits for first writes, and ends the sandbox if the supervisor dies:
until then the listener is still open, so a call waits rather than going on unseen.
"""

import fcntl
import json
import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sandgate.backends.local.child_process import ChildProcess
from sandgate.base import builds, threads
from sandgate.base.errors import SandboxGone
from sandgate.base.folders import PACKAGE, Folders

SOURCE = PACKAGE / "backends/local/short_way.c"
_LONGEST_MESSAGE = 1 << 20
_LONGEST_TABLE = 100_000


def library(where: Folders) -> Path:
    """Where the installer keeps the proven build of today's `SOURCE`. No sandbox sees it there."""
    return where.state / "supervisor" / builds.name(SOURCE)


def _all_or_none(points: Sequence[str]) -> Sequence[str]:
    """A request has to fit in one message."""
    return points if len(json.dumps(points)) < _LONGEST_TABLE else []


class Supervisor(ChildProcess):
    def __init__(self, where: Folders) -> None:
        self._library = str(library(where))
        self._requests, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._events, events = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__("sandgate.backends.local.supervisor_process", requests, events)
        self._lock = threading.Lock()
        self._buffer = bytearray(_LONGEST_MESSAGE)
        self._any_tried = os.eventfd(0)
        self._listening = False
        self.next_call = threading.Event()
        """Is set at the first call after `in_call_between` has said no."""
        self._on_first_write: Callable[[int, str, str], None] = lambda *_: None

    def attach(self, listener: int, root: int, guest: int, on_death: Callable[[], None]) -> None:
        """Begin to serve a sandbox. It takes over `root`, the sandbox's `/`."""
        try:
            socket.send_fds(
                self._requests,
                [json.dumps([guest, self._library]).encode()],
                [listener, root, self._any_tried],
            )
        except OSError:
            raise SandboxGone("the sandbox's supervisor did not start") from None
        finally:
            os.close(root)
        self._listening = True
        threads.start(self, self._listen, on_death)

    def stop(self) -> None:
        super().stop()
        with self._lock:
            if self._requests.fileno() >= 0:
                os.close(self._any_tried)
            self._requests.close()
        if not self._listening:
            self._events.close()

    def in_call_between(self, start: float, end: float) -> bool:
        """Whether any process may have been in a path-changing call, on any path, between two `time.time()`s.

        It errs towards yes, by some milliseconds after a call, and always once the supervisor is gone. A
        file's own times come from a coarser clock, so widen the span by 20 ms around them.
        """
        try:
            return bool(self._ask("in_call_between", start, end))
        except SandboxGone:
            return True

    @staticmethod
    def has_open(fd: int) -> bool:
        """Whether a regular file, which `fd` has open for reading, may be open or mapped for writing now.

        The kernel is asked for a lease, so a descriptor that is hidden in a socket counts. So does one of the
        host's, and the answer is yes where leases are not to be had. It says nothing of the past: a change
        is surely not the sandbox's only if this said no before it, and no call was made from then until it.
        """
        try:
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end the daemon.
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            return True
        return False

    def cover(self, tops: Sequence[str], on_first_write: Callable[[int, str, str], None]) -> None:
        """Name the covered folders. A path belongs to the first that holds it.

        `on_first_write` gets the writer, the folder and the path, in a thread of its own. The write waits
        until it calls `admit` or `refuse`.
        """
        self._on_first_write = on_first_write
        self._ask("cover", tops)

    def admit(
        self,
        writer: int,
        folder: str,
        token: str = "",
        claims: int | None = None,
        skipped: Sequence[str] = (),
    ) -> None:
        """Let it write there, and claim each path for `token`, if there is one, in the file `claims`.

        The history keeps nothing from folders with the names `skipped`.
        """
        self._ask("admit", writer, folder, token, skipped, fds=[] if claims is None else [claims])

    def refuse(self, writer: int, folder: str) -> None:
        """The calls that wait fail as on a read-only file system. The next one asks again."""
        self._ask("refuse", writer, folder)

    def forget(self, writer: int) -> None:
        """Its next write counts as a first one."""
        self._ask("forget", writer)

    def watch(self, places: dict[str, bool]) -> None:
        """Say, by folder, which writes `tried` is to report. With too many, the deepest are left out."""
        size, sent = 0, {}
        for path in sorted(places, key=len):
            if (size := size + len(json.dumps(path)) + 10) < _LONGEST_TABLE:
                sent[path] = places[path]
        self._ask("watch", sent)

    def tried(self, writer: int) -> list[str]:
        """Where it has tried to write since this was last asked, whether or not that worked."""
        flag = select.poll()
        flag.register(self._any_tried, select.POLLIN)
        return list(self._ask("tried", writer)) if flag.poll(0) else []

    def let_remove(self, points: Sequence[str]) -> None:
        """From now on, removing one of these mount points succeeds if it is empty, and leaves it there."""
        self._ask("let_remove", _all_or_none(points))

    def let_move(self, points: Sequence[str], within: str) -> None:
        """From now on, each of these mount points can be renamed once, to a new path in `within`."""
        self._ask("let_move", _all_or_none(points), within)

    def removed(self, writer: int) -> list[str]:
        """Those that it has removed since this was last asked."""
        return list(self._ask("removed", writer))

    def unfinished(self) -> tuple[list[tuple[int, str]], dict[int, int]]:
        """The claims whose calls may not have ended, and the writer of each session that is not its own."""
        calls, sessions = self._ask("unfinished")
        return [(writer, path) for writer, path in calls], dict(sessions)

    def _ask(self, operation: str, *arguments: object, fds: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                socket.send_fds(self._requests, [json.dumps([operation, arguments]).encode()], fds)
                return json.loads(self._buffer[: self._requests.recv_into(self._buffer)])
            except (OSError, ValueError):
                raise SandboxGone("the sandbox has ended") from None

    def _listen(self, on_death: Callable[[], None]) -> None:
        try:
            with self._events:
                while message := self._events.recv(1 << 16):
                    if first_write := json.loads(message):
                        threads.start(self, self._on_first_write, *first_write)
                    else:
                        self.next_call.set()
        finally:
            on_death()
