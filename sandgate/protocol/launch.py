"""Gets a client a daemon that answers: it starts one, waits for a busy one and replaces a hung one.

A cold call waits for this module, so it imports little. There are two locks. A daemon holds its lock file
for life, and a client holds the socket's folder while it starts one. No wait here blocks on either: each
ends by the deadline, and lets the watchdog look at the daemon meanwhile.
"""

import _socket
import fcntl
import os
import select
import time

import sandgate
from sandgate import wire
from sandgate.base import bootstrap
from sandgate.protocol import watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DEADLINE_SECONDS = 60
_RETRY_SECONDS = 0.005
_PING = wire.frame(wire.REQUEST, b"\0".join([b"0", b"status", b"/", b"0", b"", b"0"])) + wire.frame(
    wire.BODY, b"{}"
)
_KEPT = (b"HOME", b"XDG_STATE_HOME", b"XDG_DATA_HOME", b"SANDGATE_STATE", b"SANDGATE_DATA")
"""These say which daemon it is. Nothing else of the client's environment stays with it."""


class DaemonWait:
    """One request's wait for the daemon whose socket is at `address`."""

    def __init__(
        self,
        python: str,
        env: dict[bytes, bytes],
        address: bytes,
        connect: "Callable[[dict[bytes, bytes]], _socket.socket | None]",
    ) -> None:
        self._python, self._env, self._connect = python, env, connect
        self._folder, self._lock = os.path.dirname(address), address + b".lock"
        self._watchdog = watchdog.Watchdog(self._lock)
        self._sampled = time.monotonic()
        self._deadline = self._sampled + DEADLINE_SECONDS

    def connection(self) -> _socket.socket:
        """A connection to a daemon, which is started if there is none."""
        while True:
            try:
                if sock := self._connect(self._env) or self._start():
                    self._watchdog.reset()
                    return sock
                listening = False
            except BlockingIOError:
                listening = True  # Its queue is full.
            time.sleep(watchdog.SAMPLE_SECONDS if listening else _RETRY_SECONDS)
            self._watch(listening=listening)

    def silent(self, channel: wire.Channel) -> None:
        """Wait until `channel` moves, or the daemon shows that it lives by answering another request."""
        poller = select.poll()
        poller.register(channel, select.POLLIN | (select.POLLOUT if channel.outbox else 0))
        ping = None
        try:
            while True:
                self._watch(listening=True)
                if ping is None and (ping := self._ping()):
                    poller.register(ping, select.POLLIN)
                if poller.poll(watchdog.SAMPLE_SECONDS * 1000):
                    return self._watchdog.reset()
        except wire.Unreachable:
            # From here on the daemon cannot send ACCEPTED, without which it does nothing.
            channel.sock.shutdown(_socket.SHUT_RDWR)
            if channel.sock.recv(1):
                raise wire.Unreachable("the daemon answered too late. Check what the command did") from None
            raise
        finally:
            if ping:
                ping.close()

    def leaving(self, channel: wire.Channel) -> None:
        """Wait until a daemon that was told to leave answers on `channel`, or is gone."""
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        while not poller.poll(watchdog.SAMPLE_SECONDS * 1000):
            self._watch(listening=False)

    def _ping(self) -> _socket.socket | None:
        sock = None
        try:
            if sock := self._connect(self._env):
                sock.sendall(_PING)
        except OSError:
            pass  # A full queue is tried again, and a closed connection wakes the poll.
        return sock

    def _watch(self, *, listening: bool) -> None:
        now = time.monotonic()
        if now > self._deadline:
            pid = watchdog.holder(self._lock) or watchdog.holder(self._folder)
            culprit = f"process {pid}" if pid else f"the process that holds {os.fsdecode(self._lock)}"
            raise wire.Unreachable(
                f"the daemon did not answer in {DEADLINE_SECONDS} seconds. Try again, or kill {culprit}"
            )
        if now - self._sampled >= watchdog.SAMPLE_SECONDS:
            self._sampled = now
            self._watchdog.sample(listening=listening)

    def _start(self) -> _socket.socket | None:
        """None if another client is starting one, or the last is still starting or leaving."""
        try:
            os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
            os.makedirs(self._folder, 0o700, exist_ok=True)
            starting = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            raise wire.Unreachable(
                f"cannot make {os.fsdecode(self._folder)}: {error.strerror}. "
                "Set SANDGATE_STATE to a writable folder"
            ) from None
        try:
            if not _take(starting) or self._daemon_exists():
                return None
            complaint = self._spawn()
            sock = self._connect(self._env)
            if sock is None:
                raise wire.Unreachable(f"the daemon did not start: {complaint}")
            return sock
        finally:
            os.close(starting)

    def _daemon_exists(self) -> bool:
        try:
            lock = os.open(self._lock, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return False  # If anything is wrong with the file, the daemon says what.
        try:
            return not _take(lock)
        finally:
            os.close(lock)

    def _spawn(self) -> str:
        """Run it until it listens or fails. Returns its last words."""
        parent = os.path.dirname(os.path.dirname(os.path.realpath(sandgate.__file__)))
        argv = bootstrap.command(self._python, parent, "sandgate.daemon.start", site=True)
        kept = {name: self._env[name] for name in _KEPT if self._env.get(name, b"").startswith(b"/")}
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as errors:
            try:
                pid = os.posix_spawn(
                    self._python,
                    argv,
                    {**kept, b"PATH": b"/usr/local/bin:/usr/bin:/bin"},
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, writer, 2),
                        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    ],
                    setsigmask=[],
                )
            except OSError as error:
                return f"{self._python}: {error.strerror}. Install Sandgate again"
            finally:
                os.close(writer)
            said, poller = b"", select.poll()
            poller.register(errors, select.POLLIN)
            while True:
                if not poller.poll(watchdog.SAMPLE_SECONDS * 1000):
                    self._watch(listening=False)
                elif data := errors.read(wire.CHUNK):
                    said += data
                else:
                    break
        try:  # noqa: SIM105
            os.waitpid(pid, 0)
        except ChildProcessError:
            pass  # The caller ignores SIGCHLD.
        lines = said.decode(errors="replace").splitlines()
        return lines[-1] if lines else "it gave no reason. Run `sandgate doctor`"


def _take(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
