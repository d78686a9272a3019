"""A stand-in's virtual machine: its own files, processes and loopback, with this machine's programs."""

import contextlib
import json
import os
import select
import socket
import subprocess
import time

# Each request is a socket and an output pipe. The socket carries the command, any kill, and the status.
_SPAWNER = """
import contextlib, ctypes, json, os, select, socket, subprocess, threading
ctypes.CDLL(None).prctl(15, b"envd", 0, 0, 0)
PIDFD_OPEN = 434  # A Python that was built against an old C library has no os.pidfd_open.
def attend(control, output):
    with socket.socket(fileno=control) as sock, contextlib.suppress(OSError):
        with open(output, "wb") as pipe, sock.makefile("rb") as lines:
            argv, env, cwd, user = json.loads(lines.readline())
            child = subprocess.Popen(argv, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=pipe,
                                     stderr=subprocess.DEVNULL, cwd=cwd, process_group=0, user=user)
        with open(ctypes.CDLL(None).syscall(PIDFD_OPEN, child.pid, 0), "rb") as ended:
            if ended not in select.select([sock, ended], [], [])[0] and (order := sock.recv(16)):
                (os.killpg if order == b"group" else os.kill)(child.pid, 9)
        sock.sendall(b"%d" % child.wait())
def sudo(listener):
    while client := listener.accept()[0]:
        threading.Thread(target=attend, args=(*socket.recv_fds(client, 1, 2)[1],), daemon=True).start()
if os.environ.pop("TWO_USERS", ""):
    listener = socket.create_server("\\0sudo", family=socket.AF_UNIX)
    threading.Thread(target=sudo, args=(listener,), daemon=True).start()
door = socket.socket(fileno=0)
while fds := socket.recv_fds(door, 1, 2)[1]:
    threading.Thread(target=attend, args=fds, daemon=True).start()
"""
# bubblewrap forbids setuid programs, so this has the spawner start the command.
_SUDO = """#!/usr/bin/python3 -IS
import json, os, socket, sys
ours, theirs = socket.socketpair()
door = socket.socket(socket.AF_UNIX)
door.connect("\\0sudo")
socket.send_fds(door, [b"+"], [theirs.fileno(), 1])
ours.sendall(json.dumps([sys.argv[1 + (sys.argv[1] == "-n"):], {}, os.getcwd(), 0]).encode() + b"\\n")
sys.exit(int(ours.recv(16)))
"""
USER = 1000


class Machine:
    def __init__(self, tree, *, writable=("/",), env=None, two_users=False):
        """Only the folders in `writable` can be written to.

        With `two_users`, which takes root, commands run as an ordinary user who has sudo.
        """
        self.tree, self._user = tree, USER if two_users else None
        mounts = ["--bind" if "/" in writable else "--ro-bind", tree, "/"]
        for name in ("tmp", "var/tmp", "home/user", "workspace", "usr", "etc", "proc", "dev", "opt/bin"):
            (tree / name).mkdir(parents=True, exist_ok=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            if not (tree / name).is_symlink():
                (tree / name).symlink_to(f"usr/{name}")
        for path in set(writable) - {"/"}:
            mounts += ["--bind", f"{tree}{path}", path]
        mounts += [
            "--ro-bind",
            "/usr",
            "/usr",
            "--ro-bind",
            "/etc",
            "/etc",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        if not (tree / "hosts").exists():
            (tree / "hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        # What a test puts in /opt/bin comes first in the PATH of a login shell.
        mounts += ["--bind", tree / "hosts", "/etc/hosts", "--ro-bind", tree / "opt/bin", "/usr/local/bin"]
        rights = ["--unshare-all", "--cap-drop", "ALL"]
        if two_users:
            rights = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL"]
            for name in ("SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL"):
                rights += ["--cap-add", f"CAP_{name}"]
            self.install("sudo", _SUDO)
            for name in ("tmp", "var/tmp"):
                (tree / name).chmod(0o1777)
            os.chown(tree / "home/user", USER, USER)
            env = {"TWO_USERS": "1", **(env or {})}
        self._door, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                ["bwrap", *rights, "--as-pid-1", *mounts, "python3", "-ISc", _SPAWNER],
                stdin=theirs,
                env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/home/user", **(env or {})},
            )

    def stop(self):
        self._door.close()
        self._process.wait()

    def write(self, path, data):
        """As the file APIs do: mode 644, and missing folders are made."""
        target = self.tree / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)

    def install(self, name, script):
        """A program that hides the machine's own of that name."""
        (self.tree / "opt/bin" / name).write_text(script)
        (self.tree / "opt/bin" / name).chmod(0o755)

    def start(self, argv, env, seconds=None, *, cwd=None, kills="shell", as_root=False, output=None):
        """`output` is a file inside that the command writes to, and that is followed by its name."""
        order = [argv, env, cwd or "/home/user", None if as_root else self._user]
        return Process(self._door, order, seconds, kills, output and self.tree / output.lstrip("/"))


class Process:
    def __init__(self, door, order, seconds, kills, file):
        self._file, self._offset = file, 0
        self._deadline, self._kills = seconds and time.monotonic() + seconds, kills
        self._control, theirs = socket.socketpair()
        reader, writer = os.pipe()
        self._output = os.fdopen(reader, "rb", buffering=0)
        with theirs, os.fdopen(writer, "wb"):
            socket.send_fds(door, [b"+"], [theirs.fileno(), writer])
        self._control.sendall(json.dumps(order).encode() + b"\n")
        self.status = None
        """Negative for a signal, and None if the machine has stopped."""

    def __iter__(self):
        """Its output, until all that hold the pipe have closed it."""
        with self._control, self._output:
            while True:
                wait = max(0, self._deadline - time.monotonic()) if self._deadline else None
                ready = select.select([self._output], [], [], 0.005 if self._file and wait else wait)[0]
                if self._file and (data := self._tail()):
                    yield data
                if not ready and self._file and wait:
                    continue
                if not ready:
                    self.kill()
                    break
                if not (data := self._output.read(1 << 16)):
                    break
                yield data
            with contextlib.suppress(ValueError, OSError):
                self.status = int(self._control.recv(16))

    def _tail(self):
        with contextlib.suppress(FileNotFoundError), open(self._file, "rb") as file:
            file.seek(self._offset)
            self._offset += len(data := file.read())
            return data

    def kill(self):
        with contextlib.suppress(OSError):
            self._control.send(self._kills.encode())
