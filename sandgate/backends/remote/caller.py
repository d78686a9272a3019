"""Installs the guest in a sandbox, and makes calls to it. `guest/remote/protocol.py` has the format.

A call is a short command in the sandbox that passes one request to the guest's socket and prints the reply.
Every request names the guest that it expects, so a guest that has been replaced answers `Absent` and does
nothing. It also says which batches and jobs the guest may drop. Calls may come from several threads at once,
and take no lock here.
"""

import base64
import contextlib
import functools
import hashlib
import io
import json
import os
import shlex
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from sandgate.backends.remote import gateway
from sandgate.backends.remote.lease import Lease
from sandgate.backends.remote.provider import Gone, Unavailable
from sandgate.base import bootstrap
from sandgate.base.errors import SandgateError
from sandgate.base.folders import PACKAGE
from sandgate.guest.remote import protocol
from sandgate.wire import frame

INLINE_BYTES = 512 << 10
"""What one call carries. With Base64 it stays below the megabyte to which front ends often hold a request."""
_VARIABLE = 96 << 10
"""Linux holds one variable to 128 KiB."""
_FILE_PART = 4 << 20
_UPLOADS_AT_ONCE = 4
_MOST_REPLY = 256 << 20
_SHIPPED = (
    "__init__.py",
    *(f"base/{name}.py" for name in ("__init__", "bootstrap", "errors", "safefs", "threads")),
    *(f"base/{name}.py" for name in ("dirty", "inotify", "polling", "watch")),
    "protocol/__init__.py",
    "protocol/start.py",
    "wire.py",
    "guest/**/*.py",
)

_NO_GUEST = protocol.line(0, frame(protocol.ABSENT))
_REQUEST = 'b"".join(posix.environ.get(b"SANDGATE_%d"%n,b"") for n in range(9))'
_CALL = f"""
import _socket,posix,sys
s=_socket.socket(_socket.AF_UNIX)
try:posix.chdir(sys.argv[1]);s.connect("socket")
except(FileNotFoundError,ConnectionRefusedError):print("{_NO_GUEST}");sys.exit()
s.sendall({_REQUEST});s.shutdown(1)
while d:=s.recv(1<<18):sys.stdout.buffer.write(d);sys.stdout.flush()
"""
_INSTALL = f"""
import base64,io,os,posix,sys,zipfile
if sys.version_info<(3,9):sys.exit("its Python is older than 3.9")
folder,release,origin=sys.argv[1:]
os.makedirs(folder,0o700,True)
zipfile.ZipFile(io.BytesIO(base64.b64decode({_REQUEST}))).extractall(folder+"/"+release)
sys.path.insert(0,folder+"/"+release)
from sandgate.guest.remote import server
server.main(folder,release,origin=="snapshot")
"""


class Absent(Gone):
    """The sandbox runs, but not the guest that we knew, or it has lost the workspace."""


class GuestCaller:
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self._acknowledged = 0
        self.done: set[str] = set()
        """Commands that the guest may forget, and must end if they still run."""

    def acknowledge(self) -> None:
        """Say what is applied, unless a call has: with the session file lost, it would come again."""
        if self.lease.state.applied > self._acknowledged:
            with contextlib.suppress(SandgateError):
                dict(self.call("status"))

    def own_command(self) -> str:
        """What starts guest/inside.py there, as shell text."""
        library = f"{self.lease.folder}/{release()}"
        return shlex.join([*bootstrap.command("python3", library, "sandgate.guest.inside"), "sandgate"])

    def install(self, *, restored: bool) -> None:
        """`restored`: the sandbox has just been made from a snapshot."""
        release, bundle = _bundle()
        start = _python(_INSTALL, self.lease.folder, release, "snapshot" if restored else "template")
        script = f'{{ {start}; }} 2>&1 && echo "= ready" || echo "= failed"'

        def attempt() -> None:
            said = ""
            for line in self._run(script, bundle, self._seconds):
                if line.endswith("= ready"):
                    return
                if line.endswith("= failed"):
                    raise SandgateError(
                        f"the guest does not start ({said[:200]}). Choose a template with Python 3.9 or later"
                    )
                said = line.strip() or said
            raise _unanswered(said)

        gateway.repeat(self.lease.access(), attempt)

    def call(
        self, operation: str, data: bytes = b"", *, extra_seconds: float = 0, **fields: object
    ) -> Iterator[tuple[bytes, bytes]]:
        """One attempt. The frames of the reply are untrusted."""
        done = list(self.done)
        state = self.lease.state
        known = {"instance": state.instance, "applied": state.applied}
        request = protocol.request({"operation": operation, "done": done, **known, **fields}, data)
        script, said = f"exec {_python(_CALL, self.lease.folder)} 2>&1", ""

        def lines() -> Iterator[str]:
            nonlocal said
            for line in self._run(script, request, self._seconds + extra_seconds):
                said = "" if protocol.MARK in line else line.strip() or said
                yield line

        try:
            for kind, payload in protocol.frames(protocol.payloads(lines())):
                self.done.difference_update(done)
                self._acknowledged = state.applied
                if kind == protocol.END:
                    return
                if kind == protocol.ABSENT:
                    raise Absent("the sandbox came back empty")
                if kind == protocol.FAILED:
                    raise SandgateError(f"in the sandbox: {payload[:300].decode(errors='replace')}")
                yield kind, payload
        except (ValueError, ConnectionError):
            raise Unavailable("the answer was damaged") from None
        raise _unanswered(said)

    def ask(self, operation: str, data: bytes = b"", **fields: Any) -> tuple[dict[str, Any], bytes]:
        """The answer and its data, after as many attempts as it takes."""

        def attempt() -> tuple[dict[str, Any], bytes]:
            answer, received = {}, bytearray()
            for kind, payload in self.call(operation, data, **fields):
                if kind == protocol.ANSWER:
                    answer = parse(payload)
                elif len(received) < _MOST_REPLY:
                    received += payload
            return answer, bytes(received)

        return gateway.repeat(self.lease.access(), attempt)

    def stage(self, file: IO[bytes], sent: Callable[[int], None] = lambda _: None) -> tuple[list[str], bytes]:
        """Make a file's content ready for one call: the names of uploaded parts, and the bytes to carry."""
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if size <= INLINE_BYTES:
            return [], file.read()
        prefix = os.urandom(8).hex()
        self.ask("status")  # A file API's errors would not tell that the guest is gone.
        has_files = self._put("probe", b"")
        step = _FILE_PART if has_files else INLINE_BYTES

        def upload(offset: int) -> str:
            name, data = f"{prefix}-{offset}", os.pread(file.fileno(), step, offset)
            if has_files:
                self._put(name, data)
            else:
                self.ask("part", data, name=name)
            return name

        parts = []
        pool = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        try:
            for name in pool.map(upload, range(0, size, step)):
                parts.append(name)
                sent(min(size, len(parts) * step))
        finally:
            pool.shutdown(cancel_futures=True)
        return parts, b""

    @property
    def _seconds(self) -> float:
        return self.lease.policy.config.remote.request_seconds

    def _put(self, name: str, data: bytes) -> bool:
        path = f"{self.lease.folder}/transfer/{name}"
        return bool(self.lease.ask("put", self.lease.handle, path, data, seconds=4 * self._seconds))

    def _run(self, script: str, text: str, seconds: float) -> Iterator[str]:
        if not self.lease.id:
            raise Gone("the sandbox has ended")
        pieces = (text[start : start + _VARIABLE] for start in range(0, len(text), _VARIABLE))
        env = {f"SANDGATE_{number}": piece for number, piece in enumerate(pieces)}
        return gateway.run(self.lease.workers, self.lease.access(), self.lease.handle, script, env, seconds)


def parse(payload: bytes) -> dict[str, Any]:
    try:
        if isinstance(answer := json.loads(payload), dict):
            return answer
    except (ValueError, RecursionError):
        pass
    raise malformed()


def malformed() -> SandgateError:
    return SandgateError("the sandbox's answer is malformed. End it with `sandgate stop`")


def _unanswered(said: str) -> Unavailable:
    """`said` is the last line that came in place of a reply."""
    return Unavailable(f"a call failed in the sandbox ({said[:200]})" if said else "the answer was cut short")


def release() -> str:
    return _bundle()[0]


def _python(program: str, *arguments: str) -> str:
    return shlex.join(["python3", "-I", "-S", "-Xutf8", "-c", program, *arguments])


@functools.cache
def _bundle() -> tuple[str, str]:
    """The guest's code: a name for this release of it, and a zip file in Base64."""
    packed, digest = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(path for pattern in _SHIPPED for path in PACKAGE.glob(pattern)):
            digest.update(source := path.read_bytes())
            archive.writestr(f"sandgate/{path.relative_to(PACKAGE)}", source)
    return digest.hexdigest()[:16], base64.b64encode(packed.getvalue()).decode()
