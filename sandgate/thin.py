"""Reaches the daemon, with only the modules that are built into the interpreter.

This runs twice for every shell call, and importing `os`, `socket` or `typing` would double its time.
"""

import _socket
import posix
import sys

from sandgate import __version__, wire
from sandgate.wire import Unreachable as Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandgate.protocol.launch import DaemonWait

_SILENT_SECONDS = 1.0
"""After this long without an answer, a client begins to watch the daemon."""
stage = ""
"""How far the compiled launcher came before it became this process: "unsent", "sent" or "accepted"."""
_handed_over: list[_socket.socket] = []


def take_over(state: str) -> None:
    """Go on where the compiled launcher stopped. The first `request` is the one that it may have sent."""
    global stage
    stage, fd = state.split()
    if stage != "unsent":
        posix.set_inheritable(int(fd), False)
        _handed_over.append(_socket.socket(fileno=int(fd)))
        # The launcher has spent the silent time already, and the hook's deadline is running.
        _handed_over[0].settimeout(_SILENT_SECONDS / 10 if stage == "sent" else None)


def use_folders(installed: dict[bytes, bytes]) -> None:
    """Keep to the folders of the install: agents give the hook and the shell different XDG variables.

    Another home is another user's world. A caller may name a config folder, as it travels with the session.
    """
    env = posix.environ
    if installed and env.get(b"HOME", installed[b"HOME"]).rstrip(b"/") == installed[b"HOME"].rstrip(b"/"):
        for name in (b"SANDGATE_STATE", b"SANDGATE_DATA"):
            env.setdefault(name, installed[name])
        if not env.get(b"XDG_CONFIG_HOME", b"").startswith(b"/"):
            env.setdefault(b"SANDGATE_CONFIG", installed[b"SANDGATE_CONFIG"])


def own_folder(env: dict[bytes, bytes], kind: bytes) -> bytes:
    """The STATE or DATA folder, as `folders.current` places it."""
    if (named := env.get(b"SANDGATE_" + kind, b"")).startswith(b"/"):
        return named
    base = env.get(b"XDG_%s_HOME" % kind, b"")
    if not base.startswith(b"/"):
        home = env.get(b"HOME")
        if not home:
            import pwd

            home = encode(pwd.getpwuid(posix.getuid()).pw_dir)
        below = b"/.local/state" if kind == b"STATE" else b"/.local/share"
        base = home + (b"/Library/Application Support" if sys.platform == "darwin" else below)
    return base + b"/sandgate"


def run_folder(env: dict[bytes, bytes]) -> bytes:
    """The socket's folder."""
    return own_folder(env, b"STATE") + b"/run"


def socket_name() -> str:
    """One daemon for each machine, as several can share a home folder. A Mac's name follows its network."""
    machine = "mac" if sys.platform == "darwin" else posix.uname().nodename
    return machine[:40].replace("/", "_") + ".sock"


def socket_address(folder_fd: int, folder: bytes) -> bytes:
    """Through the descriptor where possible: it is the folder that was checked, and the path is short."""
    base = b"/proc/self/fd/%d" % folder_fd if sys.platform == "linux" else folder
    return base + b"/" + encode(socket_name())


def peer_uid(sock: _socket.socket) -> int:
    if sys.platform == "linux":
        credentials = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    else:
        credentials = sock.getsockopt(0, 1, 76)  # SOL_LOCAL, LOCAL_PEERCRED: the uid is at the same offset
    return int.from_bytes(credentials[4:8], sys.byteorder)


def peer_pid(sock: _socket.socket) -> int:
    """Linux only."""
    return int.from_bytes(sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)[:4], sys.byteorder)


def encode(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def connect(env: dict[bytes, bytes]) -> _socket.socket | None:
    """A connection to the running daemon, or None. Raises BlockingIOError if its queue is full."""
    folder = run_folder(env)
    shown = folder.decode(errors="replace")
    try:
        fd = posix.open(folder, posix.O_RDONLY | posix.O_DIRECTORY | posix.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Unreachable(f"cannot use {shown}: {error.strerror}. Move it away") from None
    try:
        info = posix.fstat(fd)
        if info.st_uid != posix.geteuid() or info.st_mode & 0o077:
            raise Unreachable(f"{shown} is not a private folder of yours. Remove it")
        info = posix.stat(socket_name(), dir_fd=fd, follow_symlinks=False)
        if info.st_mode >> 12 != 0o14 or info.st_uid != posix.geteuid():
            raise Unreachable(f"refusing {shown}/{socket_name()}: not a socket of yours. Remove it")
        sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            sock.settimeout(_SILENT_SECONDS)
            sock.connect(socket_address(fd, folder))
            if peer_uid(sock) != posix.geteuid():
                raise Unreachable(f"another user is listening in {shown}. Remove that folder")
        except BaseException:
            sock.close()
            raise
        return sock
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except BlockingIOError:
        raise
    except OSError as error:
        raise Unreachable(
            f"cannot reach the daemon: {error.strerror}. An agent's own sandbox blocks it: type `sandgate` "
            "commands outside that, and run `sandgate install` to exempt routed ones"
        ) from None
    finally:
        posix.close(fd)


def request(
    verb: bytes,
    arguments: list[bytes],
    body: bytes = b"",
    *,
    env: dict[bytes, bytes],
    cwd: bytes = b"",
    umask: int = 0o022,
    flags: bytes = b"",
    python: str = sys.executable,
) -> wire.Channel:
    """Hand a request to the daemon, which is started with `python` if need be.

    It is sent again only when a daemon has closed the connection without accepting, so it never runs twice.
    """
    fields = [__version__.encode(), verb, cwd, b"%d" % umask, flags, b"%d" % len(arguments), *arguments]
    fields += [name + b"=" + value for name, value in env.items()]
    wait = None
    debug(env, verb, "asking the daemon")
    if _handed_over and stage == "accepted":
        return wire.Channel(_handed_over.pop())
    for _ in range(5):
        sent = bool(_handed_over)
        try:
            sock = _handed_over.pop() if sent else connect(env)
        except BlockingIOError:
            sock = None
        if sock is None:
            wait = wait or daemon_wait(env, python)
            sock = wait.connection()
        channel = wire.Channel(sock)
        if not sent:
            channel.queue(wire.REQUEST, b"\0".join(fields))
            channel.queue(wire.BODY, body)
        try:
            while (answer := channel.take()) is None:
                try:
                    if channel.outbox:
                        del channel.outbox[: sock.send(channel.outbox)]
                    else:
                        channel.fill()
                except TimeoutError:
                    wait = wait or daemon_wait(env, python)
                    wait.silent(channel)
            if answer[0] == wire.ACCEPTED:
                sock.settimeout(None)
                channel.debug_id = answer[1]
                debug(env, verb, "accepted", channel)
                return channel
        except ConnectionError:
            pass  # It was just leaving, idle or replaced.
        except BaseException:
            sock.close()
            raise
        sock.close()
    raise Unreachable("the daemon keeps closing the connection. Run `sandgate doctor`")


def daemon_wait(env: dict[bytes, bytes], python: str = sys.executable) -> "DaemonWait":
    from sandgate.protocol.launch import DaemonWait

    return DaemonWait(python, env, run_folder(env) + b"/" + encode(socket_name()), connect)


def debug(env: dict[bytes, bytes], verb: bytes, message: str, channel: wire.Channel | None = None) -> None:
    """Add a line to the debug log, if the caller has asked for one."""
    if env.get(b"SANDGATE_DEBUG") == b"1":
        from sandgate.protocol import debuglog

        debuglog.from_client(run_folder(env), channel.debug_id if channel else b"", verb, message, env)


def write(fd: int, data: bytes) -> None:
    """Write all of `data`, also to a descriptor that the caller left non-blocking."""
    while data:
        try:
            data = data[posix.write(fd, data) :]
        except BlockingIOError:
            import select

            select.select([], [fd], [])


def say(message: str) -> None:
    try:
        write(2, b"sandgate: " + message.encode(errors="replace") + b"\n")
        debug(posix.environ, b"", message)
    except Exception:
        pass  # The caller has yet to exit with the status that stops the command.
