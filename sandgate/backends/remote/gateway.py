"""The daemon's way to a provider: a deadline for each request, backoff, and errors that name the fix.

Each set of provider settings has one worker process (see worker.py), which is started on demand and exits
when idle. A request gets a socket of its own to the worker, so requests run side by side and each can be
abandoned at its deadline. Each worker has its own lock, which is never held while a provider is asked.
"""

import contextlib
import pickle
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sandgate import wire
from sandgate.backends.base import AtCapacity
from sandgate.backends.remote.provider import (
    KINDS,
    Access,
    BadAddress,
    BadKey,
    Gone,
    Handle,
    ProviderUnreachable,
    Unavailable,
    Unsupported,
)
from sandgate.backends.worker_table import WorkerTable
from sandgate.base import bootstrap, threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import PACKAGE

T = TypeVar("T")
_START_SECONDS = 60
_TRIES = 6
_LONGEST_LINE = 1 << 20


def ask(
    workers: WorkerTable, access: Access, method: str, *arguments: object, seconds: float | None = None
) -> Any:
    """One attempt at one of the provider's methods."""
    return dict(_exchange(workers, access, method, arguments, seconds or access.request_seconds))[wire.RESULT]


def run(
    workers: WorkerTable, access: Access, sandbox: Handle, script: str, env: dict[str, str], seconds: float
) -> Iterator[str]:
    """One attempt at running a script: the lines that it prints."""
    rest = ""
    for kind, text in _exchange(workers, access, "run", (sandbox, script, env, seconds), seconds):
        if kind == wire.STDOUT:
            *lines, rest = (rest + text).split("\n")
            yield from lines
            if len(rest) > _LONGEST_LINE:
                raise Unavailable("the sandbox sent a line without end")
    if rest:
        yield rest


class Backoff:
    """Paces the repeats of a request: a few, or as many as fit in `patience` seconds."""

    def __init__(self, access: Access, patience: float = 0) -> None:
        self._failures = 0
        self._patience, self._limit = patience, max(patience, 2 * access.request_seconds)
        self._since = time.monotonic()

    def wait(self, error: Unavailable) -> None:
        """Sleep before the next attempt, or raise `error` if there is to be none."""
        if not self._failures and self._patience:
            self._since = time.monotonic()
        self._failures += 1
        delay = max(error.retry_after, min(0.05 * 2 ** min(self._failures, 10), 4) * random.uniform(0.7, 1))
        spent = time.monotonic() - self._since + delay
        if spent > self._limit or (self._failures >= _TRIES and spent > self._patience):
            raise error
        time.sleep(delay)


def repeat(access: Access, attempt: Callable[[], T]) -> T:
    """For what is safe to do twice."""
    backoff = Backoff(access)
    while True:
        try:
            return attempt()
        except Unavailable as error:
            backoff.wait(error)


def ask_with_retries(
    workers: WorkerTable, access: Access, method: str, *arguments: object, seconds: float | None = None
) -> Any:
    return repeat(access, lambda: ask(workers, access, method, *arguments, seconds=seconds))


def explain(access: Access, error: SandgateError) -> str:
    """A provider's error as a line for the user."""
    name = access.name
    where = f"{name} at {access.url}" if access.url else name
    if isinstance(error, BadKey):
        cause = "refused the key" if access.key else "needs a key"
        return f"{where} {cause} ({error}). Run `sandgate login {name}`, or correct its variable"
    if isinstance(error, ProviderUnreachable | BadAddress):
        return f"cannot reach {where}: {error}. Check the network and remote.{name}.url"
    if isinstance(error, AtCapacity):
        return f"{where} has no room for another sandbox ({error})"
    if isinstance(error, Unsupported):
        return f"{where} is too old for this request ({error}). {KINDS[name].too_old}"
    if isinstance(error, Unavailable | Gone):
        return f"{where} failed: {error}. Try again, or run `sandgate doctor`"
    return f"{where}: {error}"


def _exchange(
    workers: WorkerTable, access: Access, method: str, arguments: object, seconds: float
) -> Iterator[tuple[bytes, Any]]:
    with _connect(workers, access) as sock:
        deadline, channel = time.monotonic() + seconds, wire.Channel(sock)
        try:
            sock.settimeout(seconds)
            channel.send(wire.REQUEST, pickle.dumps((method, arguments)))
            while True:
                while (found := channel.take()) is None:
                    sock.settimeout(max(deadline - time.monotonic(), 0.001))
                    channel.fill()
                if found[0] == wire.RESULT:
                    break
                yield wire.STDOUT, found[1].decode()
                if time.monotonic() > deadline + seconds:
                    raise TimeoutError
        except TimeoutError:
            raise Unavailable(f"no answer within {seconds:g} seconds") from None
        except OSError:
            raise Unavailable("the process that talks to it died") from None
    result = pickle.loads(found[1])  # From our own process. What a sandbox says is only ever text.
    if isinstance(result, SandgateError):
        raise result
    yield wire.RESULT, result


def _connect(workers: WorkerTable, access: Access) -> socket.socket:
    ours, theirs = socket.socketpair()
    with workers.locks[access], theirs:
        if access in workers.controls:
            with contextlib.suppress(OSError):
                _hand_over(workers.controls[access], theirs)
                return ours
            workers.controls.pop(access).close()  # It left when idle.
        try:
            workers.controls[access] = _start_worker(access)
            _hand_over(workers.controls[access], theirs)
        except OSError as error:
            ours.close()
            raise SandgateError(f"its library does not load ({error}). Install Sandgate again") from None
    return ours


def _hand_over(control: socket.socket, sock: socket.socket) -> None:
    """Waits for the receipt: macOS can discard a socket that its sender closes while it is on the way."""
    socket.send_fds(control, [b"+"], [sock.fileno()])
    if not control.recv(1):
        raise ConnectionError("its process has ended")


def _start_worker(access: Access) -> socket.socket:
    argv = bootstrap.command(
        sys.executable, str(PACKAGE.parent), "sandgate.backends.remote.worker", site=True
    )
    control, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            argv,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=dict(access.env),
            start_new_session=True,
        )
    threads.start(process, process.wait)
    control.settimeout(_START_SECONDS)
    channel = wire.Channel(control)
    channel.send(wire.REQUEST, pickle.dumps(access))
    channel.receive()
    return control
