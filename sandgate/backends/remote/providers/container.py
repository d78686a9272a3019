"""A container, through the command line of podman or docker."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator

from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Labels, Unavailable
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.protocol import wire

_FIRST_PROCESS = """
import ctypes, os, signal, sys, time
ctypes.CDLL(None).prctl(15, b"sandgate-init", 0, 0, 0)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)
until = time.time() + int(sys.argv[1])
while time.time() < until:
    time.sleep(1)
    try:
        with open(sys.argv[2]) as lease:
            until = os.fstat(lease.fileno()).st_mtime + int(lease.read())
    except (OSError, ValueError):
        pass
"""
"""It reaps orphans, and ends the container when the lease runs out."""
_LEASE = "/dev/shm/.sandgate-lease"
_MISSING = ("no such container", "no such object", "is not running", "state improper", "no container with")
_PULL_SECONDS = 600
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str, str.upper)]
"""Unless these are given, the engine copies the user's inside, with any login in them."""


class Container:
    def __init__(self, access: Access) -> None:
        self._access = access

    def create(self, token: str, labels: Labels, lifetime: int, egress: Egress, pausable: bool) -> str:
        name = f"sandgate-{token}"
        self._engine(
            "run",
            "--detach",
            "--rm",
            f"--name={name}",
            "--security-opt=no-new-privileges",
            *(f"--label={label}={value}" for label, value in labels.items()),
            *(f"--env={variable}=" for variable in _PROXIES),
            *self._access.run_options,
            *(["--network=none"] if egress.mode == "off" else []),
            "--workdir=/",
            "--entrypoint=python3",
            "--",
            self._access.template,
            *("-I", "-S", "-c", _FIRST_PROCESS, str(lifetime), _LEASE),
            seconds=_PULL_SECONDS,
        )
        return name

    def find(self, labels: Labels) -> dict[str, Labels]:
        filters = [f"--filter=label={label}={value}" for label, value in labels.items()]
        found = {}
        for name in self._engine("ps", "--format={{.Names}}", *filters).split():
            try:
                found[name] = json.loads(self._engine("inspect", "--format={{json .Config.Labels}}", name))
            except Gone:
                continue
        return found

    def resume(self, sandbox: str, lifetime: int) -> str:
        self.renew(sandbox, lifetime)
        return provider.guest_folder(sandbox)

    def renew(self, sandbox: str, lifetime: int) -> None:
        self.put(sandbox, _LEASE, b"%d" % lifetime)

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        return False

    def run(self, sandbox: str, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        # The variables hold the user's command, which other users must not find in an argument list.
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        return self._stream(["exec", "-i", sandbox, "/bin/sh"], f"{exports}{script}\n".encode(), seconds)

    def put(self, sandbox: str, path: str, data: bytes) -> bool:
        self._engine("exec", "-i", sandbox, "/bin/sh", "-c", 'cat >"$0"', path, data=data)
        return True

    def pause(self, sandbox: str) -> None:
        raise SandgateError("a paused container would never reach the end of its lifetime")

    def destroy(self, sandbox: str) -> None:
        for step in ("kill", "rm --force"):  # By itself, podman's `rm` would wait ten seconds.
            try:
                self._engine(*step.split(), sandbox)
            except SandgateError:
                if step != "kill" and sandbox in self._engine("ps", "--format={{.Names}}").split():
                    raise

    def _engine(self, *arguments: str, data: bytes = b"", seconds: float | None = None) -> str:
        return "".join(self._stream(list(arguments), data, seconds or self._access.request_seconds))

    def _stream(self, arguments: list[str], data: bytes, seconds: float) -> Iterator[str]:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(data)
            given.seek(0)
            argv = [*self._access.engine, *arguments]
            with subprocess.Popen(
                argv, bufsize=0, stdin=given, stdout=subprocess.PIPE, stderr=errors
            ) as engine:
                timer = threads.later(engine, seconds, engine.kill)
                while engine.stdout and (piece := engine.stdout.read(wire.CHUNK)):
                    yield piece.decode(errors="replace")
                engine.wait()
                timer.cancel()
            errors.seek(0)
            complaint = " ".join(errors.read(1 << 16).decode(errors="replace").split())[-300:]
        if engine.returncode == 0:
            return
        if arguments[0] != "run" and any(sign in complaint.lower() for sign in _MISSING):
            raise Gone("the container has ended")
        if arguments[0] == "exec" or engine.returncode < 0:
            raise Unavailable(complaint or f"`{arguments[0]}` was cut short")
        raise SandgateError(
            f"`{self._access.engine[0]} {arguments[0]}` failed: {complaint}. Check [remote.container]"
        )
