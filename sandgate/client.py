"""Calls the daemon from ordinary Python."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from sandgate import __version__, thin, wire
from sandgate.base.errors import Refused, SandgateError


def request(
    verb: str,
    arguments: Sequence[str] = (),
    body: bytes = b"",
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    umask: int = 0o022,
    flags: bytes = b"",
) -> wire.Channel:
    """Send a request, starting the daemon if need be. The caller closes the channel's socket."""
    if any("\0" in text for text in (*arguments, *(env or {}), *(env or {}).values())):
        raise SandgateError("an argument or variable holds a NUL byte. Send such data on standard input")
    if sum(len(os.fsencode(argument)) for argument in arguments) + len(body) > wire.MAX_FRAME // 2:
        raise Refused("the request is over 8 MiB. Put large content in a file instead")
    try:
        return thin.request(
            verb.encode(),
            [os.fsencode(argument) for argument in arguments],
            body,
            env=_encoded(env),
            cwd=os.fsencode(_cwd() if cwd is None else os.path.realpath(cwd)),
            umask=umask,
            flags=flags,
        )
    except thin.Unreachable as error:
        raise SandgateError(str(error)) from None


def call(verb: str, env: Mapping[str, str] | None = None, /, **body: object) -> Any:
    """The JSON answer to one of the verbs in the daemon's `_call`."""
    channel = request(verb, body=json.dumps(body).encode(), env=env)
    frames: dict[bytes, bytes] = {}
    with contextlib.closing(channel.sock):
        try:
            while wire.EXIT not in frames:
                frames.update([channel.receive()])
        except ConnectionError:
            raise SandgateError("the daemon died before it answered. Try again") from None
    if frames[wire.EXIT] != b"0":
        kind = Refused if int(frames[wire.EXIT]) == Refused.status else SandgateError
        raise kind(frames.get(wire.STDERR, b"").decode().removeprefix("sandgate: ").strip())
    return json.loads(frames[wire.RESULT])


def daemon_running(env: Mapping[str, str] | None = None) -> bool:
    try:
        sock = thin.connect(_encoded(env))
    except BlockingIOError:
        return True
    except thin.Unreachable as error:
        raise SandgateError(str(error)) from None
    if sock is not None:
        sock.close()
    return sock is not None


def older_daemon() -> str | None:
    """Its version. Asking replaces an idle one, so this one is busy, and its stores are still its own."""
    try:
        running: str = call("status")["version"] if daemon_running() else __version__
    except SandgateError:
        return None  # The caller's own request reports this.
    if running == __version__:
        return None
    from packaging.version import Version

    return running if Version(running) < Version(__version__) else None


def shut_down(env: Mapping[str, str] | None = None, *, if_idle: bool = False) -> bool:
    """End the daemon and its local sandboxes, and wait for that. False if it stayed, being busy."""
    if daemon_running(env):
        channel = request("shutdown", ["if-idle"] * if_idle, env=env)
        with contextlib.closing(channel.sock), contextlib.suppress(ConnectionError):
            if channel.take() is None:
                try:
                    thin.daemon_wait(_encoded(env)).leaving(channel)
                except thin.Unreachable as error:
                    raise SandgateError(str(error)) from None
                channel.receive()
            return False
    return True


def _encoded(env: Mapping[str, str] | None) -> dict[bytes, bytes]:
    return {os.fsencode(k): os.fsencode(v) for k, v in (os.environ if env is None else env).items()}


def _cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
