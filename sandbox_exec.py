#!/usr/bin/env python3
"""Runs one command in a sandbox. A thin client: the daemon reads the options, and this relays bytes."""

import sys

if __name__ == "__main__" and not __package__:
    # The checkout may be a workspace, so nothing but the package itself is imported from it.
    if not sys.flags.safe_path:
        del sys.path[0]
    import os.path

    sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
    import sandgate  # noqa: F401

    del sys.path[0]

import _signal  # type: ignore[import-not-found]
import posix
import select

from sandgate import thin, wire

_FORWARDED = ("INT", "TERM", "HUP", "QUIT")
_MOST_RETURNS = 10
_FILE, _PIPE = 0o10, 0o1


def main(python: str = sys.executable) -> None:
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    try:
        status = _relay(_request(python), python)
    except thin.Unreachable as error:
        thin.say(str(error))
        status = 125
    except ConnectionError:
        thin.say("the daemon died, and the command with it. It was not run again: check what it did first")
        status = 125
    except Exception as error:
        thin.say(f"the command was stopped: {error}. Run `sandgate doctor`")
        status = 125
    posix._exit(status)


def _request(python: str, body: bytes = b"") -> wire.Channel:
    while (fd := posix.open("/dev/null", posix.O_RDWR)) <= 2:
        pass  # A closed standard stream must not become the socket.
    stdin, null = posix.fstat(0), posix.fstat(fd)
    posix.close(fd)
    try:
        cwd = posix.getcwdb()
    except FileNotFoundError:
        raise thin.Unreachable("the current folder no longer exists. Change to one that does") from None
    umask = posix.umask(0o077)
    # Where both streams are one file, one pipe inside keeps their order.
    flags = b"rm" if posix.fstat(1)[1:3] == posix.fstat(2)[1:3] else b"r"
    flags += b"t" if posix.isatty(0) and posix.isatty(1) else b""
    flags += b"p" if posix.isatty(2) else b""
    if stdin[1:3] == null[1:3] or (stdin.st_mode >> 12 == _PIPE and _stdin_events() == select.POLLHUP):
        flags += b"en" if stdin[1:3] == null[1:3] else b"e"
    elif stdin.st_mode >> 12 in (_FILE, _PIPE):
        flags += b"u"
    arguments = [thin.encode(argument) for argument in sys.argv[1:]]
    return thin.request(
        b"exec", arguments, body, env=_environment(), cwd=cwd, umask=umask, flags=flags, python=python
    )


def _environment() -> dict[bytes, bytes]:
    """The caller's variables, less the LC_CTYPE that Python adds when it starts in the C locale."""
    env = dict(posix.environ)
    if env.get(b"LC_CTYPE") == b"C.UTF-8" and sys.platform == "linux":
        with open("/proc/self/environ", "rb", buffering=0) as original:
            given = (b"\0" + original.read()).partition(b"\0LC_CTYPE=")
        del env[b"LC_CTYPE"]
        if given[1]:
            env[b"LC_CTYPE"] = given[2].partition(b"\0")[0]
    return env


def _relay(daemon: wire.Channel, python: str) -> int:
    def tell(kind: bytes, payload: bytes) -> None:
        try:
            daemon.sock.sendall(wire.frame(kind, payload))
        except OSError:
            pass  # The command has ended, and its status is on the way.

    for name in _FORWARDED:
        number = getattr(_signal, "SIG" + name)
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, lambda *_, name=name: tell(wire.SIGNAL, name.encode()))
        if thin.stage:
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [number])  # The launcher has held it back.
    _signal.signal(_signal.SIGTTIN, _signal.SIG_IGN)  # In the background, a terminal reads as empty.
    wanted, restore = False, None
    shown = 0  # The first input is only shown, so that `while read …` around this keeps its lines.
    ticket, outputs, given, returns = b"", 0, 0, 0  # For a remote command, which outlives the daemon.
    try:
        while True:
            found = daemon.take()
            if found is None:
                if wanted and 0 in select.select([0, daemon.fileno()], [], [])[0]:
                    wanted = False
                    shown = len(data := b"" if given else _peek_stdin())
                    given += len(data := data or _read_stdin(wire.CHUNK))
                    tell(wire.STDIN, data)
                    continue
                try:
                    daemon.fill()
                except ConnectionError:
                    if not ticket or (returns := returns + 1) > _MOST_RETURNS:
                        raise
                    daemon.sock.close()
                    daemon, wanted = (
                        _request(python, b'{"resume":[%b,%d,%d]}' % (ticket, outputs, given)),
                        False,
                    )
                continue
            kind, payload = found
            if kind in (wire.STDOUT, wire.STDERR):
                outputs += 1
                try:
                    thin.write(1 if kind == wire.STDOUT else 2, payload)
                except BrokenPipeError:
                    tell(wire.CLOSED, kind)
                except OSError as error:
                    stream = "output" if kind == wire.STDOUT else "error"
                    cause = f"cannot write its standard {stream}: {error.strerror}"
                    thin.say(f"the command was stopped: {cause}. Send that elsewhere")
                    return 125
            elif kind == wire.WANT_STDIN:
                _skip_stdin(shown)
                wanted, shown = True, 0
            elif kind == wire.STDIN_READ:
                _skip_stdin(min(shown, int(payload)))
                shown = 0
            elif kind == wire.RESUME:
                ticket, outputs = payload, 0
            elif kind == wire.TERMINAL and not restore:
                from sandgate.protocol import terminal

                restore = terminal.attach(tell)
            elif kind == wire.EXIT:
                _skip_stdin(shown)
                thin.debug(posix.environ, b"exec", f"exit status {int(payload)}", daemon)
                return int(payload)
    finally:
        if restore:
            restore()


def _peek_stdin() -> bytes:
    """The start of a file or pipe, left in it. Empty where that cannot be done."""
    kind = posix.fstat(0).st_mode >> 12
    try:
        if kind == _FILE:
            return posix.pread(0, select.PIPE_BUF, posix.lseek(0, 0, 1))
        if kind == _PIPE and _stdin_events() & select.POLLIN:  # Not merely at its end.
            import ctypes

            reader, writer = posix.pipe()
            count = ctypes.CDLL(None).tee(0, writer, ctypes.c_size_t(select.PIPE_BUF), 0)
            return posix.read(reader, count) if count > 0 else b""
    except (OSError, ImportError):
        pass
    return b""


def _stdin_events() -> int:
    """What `poll` says of it now. Nothing outside Linux, where a pipe's end can look like data."""
    if sys.platform != "linux":
        return 0
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return dict(poller.poll(0)).get(0, 0)


def _skip_stdin(count: int) -> None:
    if count and select.select([0], [], [], 0)[0]:
        _read_stdin(count)


def _read_stdin(count: int) -> bytes:
    try:
        return posix.read(0, count)
    except OSError:
        return b""


if __name__ == "__main__":
    main()
