"""Starts the daemon for a client that found none. It imports little, as a cold call waits for it."""

import _socket
import fcntl
import os

import sandgate
from sandgate import thin
from sandgate.base import bootstrap

_KEPT = (b"HOME", b"XDG_STATE_HOME", b"XDG_DATA_HOME", b"SANDGATE_STATE", b"SANDGATE_DATA")
"""These say which daemon it is. Nothing else of the client's environment stays with it."""


def start(python: str, env: dict[bytes, bytes]) -> _socket.socket:
    folder = thin.run_folder(env)
    try:
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise thin.Unreachable(
            f"cannot make {os.fsdecode(folder)}: {error.strerror}. Set SANDGATE_STATE to a writable folder"
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Of many first calls, one starts it.
        sock = thin.connect(env)
        if sock is None:
            complaint = _spawn(python, env)
            sock = thin.connect(env)
            if sock is None:
                raise thin.Unreachable(f"the daemon did not start: {complaint}")
        return sock
    finally:
        os.close(lock)


def _spawn(python: str, env: dict[bytes, bytes]) -> str:
    """Run it until it listens or fails. Returns its last words."""
    parent = os.path.dirname(os.path.dirname(os.path.realpath(sandgate.__file__)))
    argv = bootstrap.command(python, parent, "sandgate.daemon.start", site=True)
    kept = {name: env[name] for name in _KEPT if env.get(name, b"").startswith(b"/")}
    reader, writer = os.pipe()
    with open(reader, "rb") as errors:
        try:
            pid = os.posix_spawn(
                python,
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
            return f"{python}: {error.strerror}. Install Sandgate again"
        finally:
            os.close(writer)
        lines = errors.read().decode(errors="replace").splitlines()
    try:  # noqa: SIM105
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass  # The caller ignores SIGCHLD.
    return lines[-1] if lines else "it gave no reason. Run `sandgate doctor`"
