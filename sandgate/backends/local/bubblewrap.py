"""Starts the namespaces, with the system folders and the guest. The keeper mounts all the rest."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from sandgate import wire
from sandgate.backends.local import seccomp, syscalls, system
from sandgate.base import bootstrap, folders
from sandgate.base.errors import SandgateError
from sandgate.policy import Policy
from sandgate.workspace import writable

LIBRARY = "/run/sandgate/lib"
_START_SECONDS = 30
# --die-with-parent means the parent thread, so one that lasts as long as the daemon starts them all.
_parent = ThreadPoolExecutor(1, "bubblewrap")


def arguments() -> list[str]:
    """Nothing newer than bubblewrap 0.4 is used."""
    argv = ["--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    argv += ["--unshare-cgroup-try", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"]
    for tree in system.TREES:
        if os.path.islink(tree):
            argv += ["--symlink", os.readlink(tree), tree]
        elif os.path.isdir(tree):
            argv += ["--ro-bind", tree, tree]
    for path in interpreter():
        argv += ["--ro-bind", path, path]
    argv += ["--ro-bind", str(folders.PACKAGE), f"{LIBRARY}/sandgate"]
    return [*argv, "--proc", "/proc", "--dev", "/dev", "--dir", "/dev/shm", "--chdir", "/"]


def interpreter() -> list[str]:
    """What the guest's Python needs from outside the system folders."""
    prefix = os.path.realpath(sys.base_prefix)
    paths = (folders.base_python(), f"{prefix}/lib", f"{prefix}/lib64")
    return [path for path in paths if os.path.exists(path) and not system.holds(path)]


class Namespaces:
    """A running bubblewrap. `control` leads to the guest, which ends when it is closed."""

    def __init__(self, policy: Policy) -> None:
        program = writable.find_program("bwrap", policy.env, policy.folders)
        if program is None:
            raise SandgateError(
                "bubblewrap is not installed, so the command was not run. Install the `bubblewrap` package"
            )
        self.control, theirs = socket.socketpair()
        self._pidfd = -1
        self.listener: int | None = None
        """For the supervisor, if one is wanted and allowed. It stays open until every process is gone."""
        supervision = seccomp.supervision().hex() if policy.config.sandbox.supervisor else ""
        info, info_writer = os.pipe()
        rules = syscalls.memory_file("seccomp")
        os.pwrite(rules, seccomp.program(), 0)
        guest = bootstrap.command(folders.base_python(), LIBRARY, "sandgate.guest.init")
        argv = [program, *arguments(), "--seccomp", str(rules), "--info-fd", str(info_writer)]
        with open(info, "rb") as report:
            try:
                self._process = _parent.submit(
                    subprocess.Popen,
                    [*argv, *guest, str(theirs.fileno()), supervision],
                    pass_fds=[rules, info_writer, theirs.fileno()],
                    env={},
                    stderr=subprocess.PIPE,
                ).result()
            finally:
                theirs.close()
                os.close(rules)
                os.close(info_writer)
            assert self._process.stderr is not None
            with self._process.stderr as errors:
                self.control.settimeout(_START_SECONDS)
                try:
                    greeting, fds, _, _ = socket.recv_fds(self.control, 1, 1)
                    self.listener = fds[0] if fds else None
                    if greeting != wire.READY:
                        raise ConnectionError
                    self.pid: int = json.load(report)["child-pid"]
                    self._pidfd = syscalls.open_process(self.pid)
                except (OSError, ValueError):
                    self.stop()
                    os.set_blocking(errors.fileno(), False)
                    raise SandgateError(_diagnosis((errors.read() or b"").decode(errors="replace"))) from None

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """Returns once every process inside is gone."""
        if self._pidfd < 0:
            self._process.kill()
        else:
            with contextlib.suppress(ProcessLookupError):
                syscalls.signal_process(self._pidfd, signal.SIGKILL)
            os.close(self._pidfd)
            self._pidfd = -1
        self._process.wait()
        self.control.close()
        if self.listener is not None:
            os.close(self.listener)
            self.listener = None


def _diagnosis(complaint: str) -> str:
    from sandgate.backends.local import obstacles

    found = obstacles.explain(complaint)
    return f"the sandbox cannot start, so the command was not run: {found.cause}. {found.fix}"
