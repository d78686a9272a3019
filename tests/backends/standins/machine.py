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
            argv, env, cwd = json.loads(lines.readline())
            child = subprocess.Popen(argv, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=pipe,
                                     stderr=subprocess.DEVNULL, cwd=cwd, process_group=0)
        with open(ctypes.CDLL(None).syscall(PIDFD_OPEN, child.pid, 0), "rb") as ended:
            if ended not in select.select([sock, ended], [], [])[0] and (order := sock.recv(16)):
                (os.killpg if order == b"group" else os.kill)(child.pid, 9)
        sock.sendall(b"%d" % child.wait())
door = socket.socket(fileno=0)
while fds := socket.recv_fds(door, 1, 2)[1]:
    threading.Thread(target=attend, args=fds, daemon=True).start()
"""


class Machine:
    def __init__(self, tree, *, writable=("/",), env=None):
        """Only the folders in `writable` can be written to."""
        self.tree = tree
        mounts = ["--bind" if "/" in writable else "--ro-bind", tree, "/"]
        for name in ("tmp", "var/tmp", "home/user", "workspace", "usr", "etc", "proc", "dev"):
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
        self._door, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    "bwrap",
                    "--unshare-all",
                    "--as-pid-1",
                    "--cap-drop",
                    "ALL",
                    *mounts,
                    "python3",
                    "-ISc",
                    _SPAWNER,
                ],
                stdin=theirs,
                env={"PATH": "/usr/bin:/bin", "HOME": "/home/user", **(env or {})},
            )

    def stop(self):
        self._door.close()
        self._process.wait()

    def write(self, path, data):
        """As the file APIs do: mode 644, and missing folders are made."""
        target = self.tree / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)

    def start(self, argv, env, seconds=None, *, cwd=None, kills="shell"):
        return Process(self._door, [argv, env, cwd or "/home/user"], seconds, kills)


class Process:
    def __init__(self, door, order, seconds, kills):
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
                if not select.select([self._output], [], [], wait)[0]:
                    self.kill()
                    break
                if not (data := self._output.read(1 << 16)):
                    break
                yield data
            with contextlib.suppress(ValueError, OSError):
                self.status = int(self._control.recv(16))

    def kill(self):
        with contextlib.suppress(OSError):
            self._control.send(self._kills.encode())
