"""The guest of a remote sandbox. It listens in its own folder, where each call finds it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import socket
import sys
import time
from typing import Callable  # noqa: UP035

from sandgate import wire
from sandgate.base import threads
from sandgate.guest import loop
from sandgate.guest.remote import protocol
from sandgate.guest.remote.calls import Calls, children

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SUCCESSION_SECONDS = 5
_KEYS = ("EXECD_ACCESS_TOKEN", "SANDBOX_API_KEY", "E2B_API_KEY", "CUBE_API_KEY", "DAYTONA_API_KEY")


def main(folder: str, release: str, restored: bool) -> None:
    """Returns, in the process that called it, once the guest is listening."""
    os.chdir(folder)
    shutil.rmtree("transfer", ignore_errors=True)
    os.mkdir("transfer", 0o700)
    listener, direct = _listen("socket"), _listen(protocol.DIRECT)
    inode = os.stat("socket").st_ino
    _succeed()
    if os.fork():
        return
    _detach(folder)
    wakeup, notifier = socket.socketpair()
    pending: list[socket.socket] = []

    def submit(channel: socket.socket) -> None:
        pending.append(channel)
        notifier.send(b"+")

    def open_channel() -> socket.socket:
        ours, theirs = socket.socketpair()
        submit(theirs)
        return ours

    def admit() -> socket.socket:
        wakeup.recv(1)
        return pending.pop(0)

    calls = Calls(folder, release, restored, open_channel)
    threads.start(calls, _accept, listener, lambda one: _attend(one, calls))
    threads.start(calls, _accept, direct, submit)
    threads.start(calls, _keep_watch, folder, inode, calls)
    try:
        loop.serve(wakeup, admit)
    finally:
        os._exit(1)


def _succeed() -> None:
    """Wait for an earlier guest to end its processes, which a snapshot of memory brings back with it."""
    lock = os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600)  # Held for life.
    for _ in range(_SUCCESSION_SECONDS * 20):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)


def _detach(folder: str) -> None:
    os.setsid()  # Providers end a call's process group, and wait for its pipes to close.
    os.chdir("/")
    quiet = os.open(os.devnull, os.O_RDWR)
    log = os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    for fd, stream in ((quiet, 0), (quiet, 1), (log, 2)):
        os.dup2(fd, stream)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Background processes stay its descendants.
    _rename(b"sandgate-guest")
    for name, value in list(os.environ.items()):
        blanked = name.lower().endswith("_proxy") and not value  # It would outrank one in the other case.
        if blanked or name.startswith("SANDGATE_") or name in (*_KEYS, "_", "SHLVL", "OLDPWD"):
            del os.environ[name]
    os.environ.setdefault("LANG", "C.UTF-8")
    os.environ.setdefault("HOME", os.path.expanduser("~"))
    os.environ["GIT_CONFIG_SYSTEM"] = f"{folder}/gitconfig"


def _rename(name: bytes) -> None:
    """So that `pkill python` and `pkill -f server` spare it."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name, 0, 0, 0)
    with contextlib.suppress(OSError, ValueError), open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])  # arg_start, arg_end
        if end - start > len(name):
            ctypes.memset(start, 0, end - start)
            ctypes.memmove(start, name, len(name))


def _listen(name: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(name)
    listener.listen(128)
    return listener


def _accept(listener: socket.socket, attend: Callable[[socket.socket], None]) -> None:
    while True:
        try:
            threads.start(listener, attend, listener.accept()[0])
        except (OSError, RuntimeError):
            time.sleep(0.1)  # A command has used up the processes or descriptors. The daemon calls again.


def _attend(connection: socket.socket, calls: Calls) -> None:
    number = 0

    def say(data: bytes) -> None:
        nonlocal number
        lines = []
        for start in range(0, len(data), protocol.LINE_BYTES):
            lines.append(protocol.line(number, data[start : start + protocol.LINE_BYTES]) + "\n")
            number += 1
        connection.sendall("".join(lines).encode())

    with connection, connection.makefile("rb") as request, contextlib.suppress(ConnectionError):
        try:
            for data in calls.serve(*protocol.parse_request(request.read())):
                say(data)
        except ConnectionError:
            raise
        except Exception as error:
            print(repr(error), file=sys.stderr, flush=True)
            say(wire.frame(protocol.FAILED, os.fsencode(str(error))))
        say(wire.frame(protocol.END))


def _keep_watch(folder: str, inode: int, calls: Calls) -> None:
    """Leave once replaced. Where sandboxes share a machine, a lease file stands in for their lifetime."""
    leased = os.path.exists(f"{folder}/lease")
    while True:
        time.sleep(0.1 if leased else 0.25)
        calls.end_unclaimed()
        expired = leased and _expired(f"{folder}/lease")
        with contextlib.suppress(OSError):
            if not expired and os.stat(f"{folder}/socket").st_ino == inode:
                continue
        _end_descendants()
        if expired:
            _remove_outputs(folder)
            for path in [*calls.mirror.places(), folder]:
                shutil.rmtree(path, ignore_errors=True)
        os._exit(0)


def _remove_outputs(folder: str) -> None:
    """The files in which execd has kept the replies to calls."""
    with contextlib.suppress(OSError), open(f"{folder}/outputs", "rb") as file:
        for path in file.read().split(b"\0"):
            with contextlib.suppress(OSError):
                os.unlink(path)


def _expired(lease: str) -> bool:
    try:
        with open(lease) as file:
            return time.time() - os.fstat(file.fileno()).st_mtime > float(file.read() or "inf")
    except (FileNotFoundError, ValueError):
        return True
    except OSError:
        return False


def _end_descendants() -> None:
    """Each child's own children fall to this process, and are found on the next round."""
    for _ in range(200):
        if not (left := children()):
            return
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
