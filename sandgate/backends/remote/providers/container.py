"""A container, through the command line of podman or docker."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator

from sandgate import wire
from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Handle, Labels, Order, Unavailable
from sandgate.base import secrets, threads
from sandgate.base.errors import SandgateError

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
_IN_USE = ("in use by", "used by", "is using")
_PULL_SECONDS = 600
_IMAGES = "localhost/sandgate-snapshot"
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str, str.upper)]
"""Unless these are given, the engine copies the user's inside, with any login in them."""


class Container:
    def __init__(self, access: Access) -> None:
        self._access = access

    def create(self, order: Order) -> Handle:
        name = f"sandgate-{order.key}"
        if order.snapshot and not self._image(order.snapshot):  # The engine would ask a registry for it.
            raise provider.NoSuchSnapshot("the engine no longer has its image")
        self._engine(
            "run",
            "--detach",
            "--rm",
            f"--name={name}",
            "--security-opt=no-new-privileges",
            *(f"--label={label}={value}" for label, value in order.labels.items()),
            *(f"--env={variable}=" for variable in _PROXIES),
            *self._access.run_options,
            *(["--network=none"] if order.egress.mode == "off" else []),
            "--workdir=/",
            "--entrypoint=python3",
            "--",
            order.snapshot or self._access.template,
            *("-I", "-S", "-c", _FIRST_PROCESS, str(order.lifetime), _LEASE),
            seconds=_PULL_SECONDS,
        )
        return Handle(name)

    def find(self, labels: Labels) -> dict[str, Labels]:
        filters = [f"--filter=label={label}={value}" for label, value in labels.items()]
        found = {}
        for name in self._engine("ps", "--format={{.Names}}", *filters).split():
            try:
                found[name] = json.loads(self._engine("inspect", "--format={{json .Config.Labels}}", name))
            except Gone:
                continue
        return found

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        self.renew(sandbox.id, lifetime)
        return provider.guest_folder(sandbox.id)

    def renew(self, sandbox: str, lifetime: int) -> None:
        self.put(Handle(sandbox), _LEASE, b"%d" % lifetime)

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        return False

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        # The variables hold the user's command, which other users must not find in an argument list.
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        return self._stream(["exec", "-i", sandbox.id, "/bin/sh"], f"{exports}{script}\n".encode(), seconds)

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        self._engine("exec", "-i", sandbox.id, "/bin/sh", "-c", 'cat >"$0"', path, data=data)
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

    def snapshot(self, sandbox: str, name: str) -> str:
        """An image takes over its container's labels and variables, among them any from `run_options`."""
        config = json.loads(self._engine("inspect", "--format={{json .Config}}", sandbox))
        changes = [f'LABEL {label}=""' for label in config["Labels"] if label.startswith("sandgate")]
        for variable, _, value in (text.partition("=") for text in config["Env"]):
            if value and (secrets.secret_name(variable) or secrets.secret_value(value)):
                changes.append(f'ENV {variable}=""')
        image = f"{_IMAGES}:{name}"
        self._engine("commit", *(f"--change={one}" for one in changes), sandbox, image, seconds=_PULL_SECONDS)
        return image

    def snapshots(self) -> dict[str, str]:
        images = self._engine("images", "--format={{.Repository}}:{{.Tag}}").split()
        return {image.rpartition(":")[2]: image for image in images if image.startswith(f"{_IMAGES}:")}

    def delete_snapshot(self, snapshot: str) -> None:
        try:
            self._engine("rmi", snapshot, seconds=_PULL_SECONDS)
        except SandgateError as error:
            if any(sign in str(error) for sign in _IN_USE):
                raise provider.SnapshotInUse(str(error)) from None
            if self._image(snapshot):
                raise

    def template_revision(self) -> str:
        return self._image(self._access.template)

    def _image(self, name: str) -> str:
        """Its id, if the engine has it."""
        return self._engine("images", "--quiet", "--", name).strip()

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
