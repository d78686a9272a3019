"""Starts and ends a command's processes."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import shutil
import signal
import sys
from typing import Any, Callable  # noqa: UP035

from sandgate import wire
from sandgate.base import bootstrap
from sandgate.protocol.start import ScriptFile, StartMessage

Watch = tuple[int, int, Callable[[int], object]]

LIBRARY = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
LINE_NAME = f"sandgate-{os.urandom(8).hex()}"
"""Where this guest takes calls for the host."""
_DEFAULT_SIGNALS = set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}


class NotStarted(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def spawn(spec: StartMessage) -> tuple[int, int, dict[int, bytes]]:
    """Start the command in a session of its own. Returns its pid, its stdin, and its outputs by kind."""
    stdin, outputs, theirs = streams(spec)
    try:
        return start(spec, theirs), stdin, outputs
    except NotStarted:
        for fd in (stdin, *outputs):
            os.close(fd)
        raise
    finally:
        for fd in theirs:
            os.close(fd)


def streams(spec: StartMessage) -> tuple[int, dict[int, bytes], list[int]]:
    """The guest's end of a command's stdin, its ends of the outputs by kind, and the command's three."""
    ours: list[int] = []
    theirs: list[int] = []
    try:
        if spec.terminal:
            master, slave = os.openpty()
            ours.append(master)
            theirs.append(slave)
            ours.append(os.dup(master))
        else:
            for stream in range(2 if spec.merged else 3):
                reader, writer = os.pipe()
                ours.append(reader if stream else writer)
                theirs.append(writer if stream else reader)
            if spec.null_input:
                theirs.append(os.open(os.devnull, os.O_RDONLY))
                os.close(theirs[0])
                theirs[0] = theirs.pop()
        while len(theirs) < 3:
            theirs.append(os.dup(theirs[-1]))
    except OSError as error:
        for fd in ours + theirs:
            os.close(fd)
        raise NotStarted(f"{spec.argv[0]}: {error.strerror}", 125) from None
    for fd in ours:
        os.set_blocking(fd, False)
    return ours[0], dict(zip(ours[1:], (wire.STDOUT, wire.STDERR))), theirs  # noqa: B905


def start(spec: StartMessage, fds: list[int]) -> int:
    """Start `argv` with `fds` as its descriptors from 0 on."""
    try:
        os.chdir(spec.cwd)
    except OSError as error:
        raise NotStarted(f"cannot enter {spec.cwd} in the sandbox: {error.strerror}", 125) from None
    except ValueError:
        raise NotStarted(f"{spec.cwd!r} cannot be the name of a folder", 125) from None
    try:
        os.umask(spec.umask)
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)]
        if spec.terminal:
            # Opening it by name, as a session leader, makes it the controlling terminal.
            actions[0] = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(fds[0]), os.O_RDWR, 0)
        return _execute(spec.argv, spec, actions)
    except OSError as error:
        status = {errno.ENOENT: 127, errno.EACCES: 126}.get(error.errno or 0, 125)
        cause = "command not found" if status == 127 else error.strerror
        raise NotStarted(f"{spec.argv[0]}: {cause}", status) from None
    finally:
        os.chdir("/")


def own_command() -> list[str]:
    """What `sandgate` is inside the sandbox."""
    return [*bootstrap.command(sys.executable, LIBRARY, "sandgate.guest.inside"), "sandgate"]


def _execute(argv: list[str], spec: StartMessage, actions: list[tuple[Any, ...]]) -> int:
    program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=spec.env.get("PATH", os.defpath))
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        pid = _in_new_session(program, argv, spec, actions)
    except OSError as error:
        if error.errno != errno.ENOEXEC or program == "/bin/sh":
            raise
        return _execute(["/bin/sh", program, *argv[1:]], spec, actions)
    # When memory runs out, the kernel is to choose among the commands and spare the guest.
    with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"800")
    return pid


def _in_new_session(program: str, argv: list[str], spec: StartMessage, actions: list[tuple[Any, ...]]) -> int:
    # Python refuses `setsid` if it was built against an old C library, as conda's is.
    with contextlib.suppress(NotImplementedError):
        if spec.inherited is None and not spec.read_only:
            return os.posix_spawn(
                program, argv, spec.env, file_actions=actions, setsid=True, setsigdef=_DEFAULT_SIGNALS
            )
    reader, writer = os.pipe()
    with open(reader, "rb") as failure:
        with open(writer, "wb", buffering=0):
            pid = os.fork()
            if not pid:
                _become(program, argv, spec, actions, writer)
        number = failure.read()
    if number:
        os.waitpid(pid, 0)
        raise OSError(int(number), os.strerror(int(number)))
    return pid


def _become(
    program: str, argv: list[str], spec: StartMessage, actions: list[tuple[Any, ...]], report: int
) -> None:
    """In a forked child, do what posix_spawn would. A failure's errno goes to `report`."""
    try:
        report = fcntl.fcntl(report, fcntl.F_DUPFD_CLOEXEC, len(actions))
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in _DEFAULT_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for kind, *details in actions:
            source, target = details if kind == os.POSIX_SPAWN_DUP2 else (os.open(*details[1:]), details[0])
            os.set_inheritable(os.dup2(source, target), True)
        if inherited := spec.inherited:
            import resource

            os.nice(inherited["nice"])
            for kind, soft, hard in inherited["limits"]:
                resource.setrlimit(kind, (soft, hard))
        if spec.scratch:
            from sandgate.guest import read_only

            read_only.confine(spec.scratch, spec.env)
        os.execve(program, argv, spec.env)
    except (OSError, ValueError) as error:
        os.write(report, b"%d" % getattr(error, "errno", errno.EINVAL))
    finally:
        os._exit(127)


def prepare_read_only(spec: StartMessage) -> None:
    """Give the command its scratch folder, which is to be removed afterwards."""
    from sandgate.guest import read_only

    if not read_only.version():
        raise NotStarted(read_only.UNAVAILABLE, 125)
    folder = spec.scratch = f"/tmp/.sandgate-{os.urandom(8).hex()}"
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        raise NotStarted(f"cannot make a folder in the sandbox's /tmp: {error.strerror}", 125) from None
    spec.env |= {"TMPDIR": folder, "TMPPREFIX": f"{folder}/zsh"}


def place_script(script: ScriptFile, argv: list[str]) -> str:
    """Write the command's script, name it in `argv`, and return the folder to remove afterwards."""
    folder = f"/tmp/.sandgate-{os.urandom(8).hex()}"
    path = argv[script["index"]] = os.path.join(folder, script["name"])
    try:
        os.mkdir(folder, 0o700)
        with open(path, "wb") as file:
            file.write(script["text"].encode("latin-1"))
    except OSError as error:
        raise NotStarted(f"cannot write the script to the sandbox's /tmp: {error.strerror}", 125) from None
    return folder


def kill_session(leader: int, number: int = signal.SIGKILL) -> None:
    """Signal the command's process group, and those that programs such as `timeout` split off from it."""
    groups = {leader}
    for name in os.listdir("/proc"):
        with contextlib.suppress(OSError):
            if name.isdigit() and os.getsid(int(name)) == leader:
                groups.add(os.getpgid(int(name)))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)


def kill_all(leader: int) -> None:
    """End everything but the guest where it has the machine to itself, else the command's session."""
    if os.getpid() != 1:
        kill_session(leader)
        return
    with contextlib.suppress(OSError):
        os.kill(-1, signal.SIGKILL)


def readable(fd: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(0))
