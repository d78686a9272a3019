"""The hook. A thin client: the daemon decides, and any other outcome blocks the call."""

import _signal  # type: ignore[import-not-found]
import posix
import sys

from sandgate import thin, wire

BLOCK = 2
DEADLINE_SECONDS = 8
"""Well inside the timeout that the installer gives the agent, which would let the command run."""
MAX_PAYLOAD = 8 << 20


def main(python: str = sys.executable) -> None:
    _signal.signal(_signal.SIGALRM, _overdue)
    if not thin.stage:  # Otherwise the launcher's alarm is running.
        _signal.alarm(DEADLINE_SECONDS)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
    try:
        status = _answer(python)
    except thin.Unreachable as error:
        thin.say(f"blocked: {error}")
        status = BLOCK
    except BaseException as error:
        thin.say(f"blocked: the hook failed ({error!r}). Run `sandgate doctor`")
        status = BLOCK
    posix._exit(status)


def _overdue(*_: object) -> None:
    thin.say(f"blocked: no verdict within {DEADLINE_SECONDS} seconds. Try again, or run `sandgate doctor`")
    posix._exit(BLOCK)


def _answer(python: str) -> int:
    payload = bytearray()
    while data := posix.read(0, wire.CHUNK):
        payload += data
        if len(payload) > MAX_PAYLOAD:
            thin.say("blocked: the tool call is over 8 MiB. Put large content in a file instead")
            return BLOCK
    arguments = [thin.encode(argument) for argument in sys.argv[1:]]
    try:
        cwd = posix.getcwdb()
    except FileNotFoundError:
        cwd = b"/"
    daemon = thin.request(b"hook", arguments, bytes(payload), env=posix.environ, cwd=cwd, python=python)
    answer = b""
    while True:
        kind, data = daemon.receive()
        if kind == wire.STDOUT:
            answer += data  # Half an answer would let the original run.
        elif kind == wire.STDERR:
            thin.write(2, data)
        elif kind == wire.EXIT:
            thin.debug(
                posix.environ, b"hook", f"status {data.decode()}, {len(answer)} bytes of answer", daemon
            )
            thin.write(1, answer)
            return 0 if data == b"0" else BLOCK
