"""What a remote guest does for each call. `protocol` has the format.

Each call has a thread, and any call may come twice. So commands and uploads have names, and one that is known
is not carried out again. A call meant for an earlier guest gets ABSENT, as does a start or an upload once the
workspace has vanished. `_lock` makes the start of a command happen once, and `mirror.lock` guards the trees
and batches.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from typing import IO, Any, Callable  # noqa: UP035

from sandgate import wire
from sandgate.guest import kernel_host
from sandgate.guest.remote import protocol
from sandgate.guest.remote.mirror import Mirror
from sandgate.guest.remote.scan import Rules
from sandgate.guest.remote.spool import ChannelSpool
from sandgate.protocol.start import StartMessage

Reply = Iterator[bytes]
_CLAIM_SECONDS = 120
"""After a new daemon's greeting, how long an older one's commands wait for their clients to come back."""


def _answer(**fields: object) -> bytes:
    return wire.frame(protocol.ANSWER, protocol.pack(fields))


def _data(data: bytes) -> Reply:
    for start in range(0, len(data), protocol.LINE_BYTES):
        yield wire.frame(protocol.DATA, data[start : start + protocol.LINE_BYTES])


class Calls:
    def __init__(
        self, folder: str, release: str, restored: bool, open_channel: Callable[[], socket.socket]
    ) -> None:
        self.mirror = Mirror(folder, restored)
        self._folder, self._release, self._open_channel = folder, release, open_channel
        self._instance = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._spools: dict[str, ChannelSpool] = {}
        self._spent: set[str] = set()
        """The commands and uploads that must not be carried out again."""
        self._refused: list[tuple[str, str]] = []
        """Of the last upload."""
        self._bootstrapped = self.mirror.inherited.bootstrapped
        self._unconfined: set[str] = set()
        """The running read-only commands that the kernel does not hold to that."""

    def serve(self, fields: dict[str, Any], data: bytes) -> Reply:
        operation = fields.pop("operation")
        instance, applied, done = fields.pop("instance"), fields.pop("applied"), fields.pop("done")
        if instance == self._instance:
            self.mirror.acknowledge(applied)
        elif operation != "greet":
            return iter([wire.frame(protocol.ABSENT)])
        for job in done:
            self._forget(job)
        reply: Reply = getattr(self, f"_do_{operation}")(data, **fields)
        return reply

    def end_unclaimed(self) -> None:
        for job, spool in list(self._spools.items()):
            if (
                spool.unclaimed_since is not None
                and time.monotonic() - spool.unclaimed_since > _CLAIM_SECONDS
            ):
                self._forget(job)

    def _do_greet(
        self, _: bytes, release: str, trees: dict[str, Any], rules: Any, files: dict[str, str]
    ) -> Reply:
        """Say where the trees are and what they hold."""
        with self.mirror.lock:
            self.mirror.handover.put_back()
            if release != self._release or not self._intact():
                yield wire.frame(protocol.ABSENT)
                return
            self.mirror.rules = Rules(**rules)
            for name in self.mirror.trees.keys() - trees.keys():
                del self.mirror.trees[name]
            roots = {name: self.mirror.add(name, *tree) for name, tree in trees.items()}
            listing = protocol.pack({name: tree.base for name, tree in self.mirror.trees.items()})
            waiting = self.mirror.waiting()
        for name, text in files.items():
            with open(f"{self._folder}/{name}", "wb") as file:
                file.write(os.fsencode(text))
        for spool in list(self._spools.values()):
            spool.unclaimed_since = time.monotonic()
        yield _answer(
            instance=self._instance,
            roots=roots,
            kernel=os.uname().release,
            bootstrapped=self._bootstrapped,
            batches=waiting,
            gh=_has_gh(),
        )
        yield from _data(zlib.compress(listing, 1))

    def _do_bootstrapped(self, _: bytes, text: str) -> Reply:
        self._bootstrapped = text
        with self.mirror.lock:
            self.mirror.mark_bootstrapped()
        yield _answer(busy=_busy(), gh=_has_gh())

    def _do_preserve(self, _: bytes, private: list[list[str]], unsynced: bool) -> Reply:
        """A snapshot is about to be made."""
        with self.mirror.lock:
            self.mirror.handover.write(self.mirror.trees, self._bootstrapped, private, unsynced)
        yield _answer()

    def _do_preserved(self, _: bytes) -> Reply:
        with self.mirror.lock:
            self.mirror.handover.put_back()
        yield _answer()

    def _do_status(self, _: bytes) -> Reply:
        yield _answer(busy=_busy())

    def _do_processes(self, _: bytes) -> Reply:
        """Whatever a command has left running is one of these, or descends from one."""
        yield _answer(pids=[pid for pid in children() if pid != kernel_host.resting_pid()])

    def _do_part(self, data: bytes, name: str) -> Reply:
        """Take a piece of an upload, where the provider has no file API."""
        with open(f"{self._folder}/transfer/{name}", "wb") as file:
            file.write(data)
        yield _answer()

    def _do_push(self, data: bytes, name: str, parts: list[str]) -> Reply:
        with self.mirror.lock:
            if name not in self._spent:
                if not self._intact():
                    yield wire.frame(protocol.ABSENT)
                    return
                with self._joined(parts, data) as file:
                    self._refused = self.mirror.apply(file)
                self._spent.add(name)
                self._remove(parts)
        yield _answer(refused=self._refused)

    def _do_pull(self, _: bytes) -> Reply:
        yield wire.frame(protocol.ANSWER, self._changes())

    def _do_fetch(self, _: bytes, number: int, offset: int) -> Reply:
        with open(self.mirror.path(number), "rb") as file:
            file.seek(offset)
            yield _answer()
            yield from _data(file.read(protocol.REPLY_BYTES))

    def _do_start(self, data: bytes, job: str, parts: list[str]) -> Reply:
        with self._lock:
            if job not in self._spools and job not in self._spent:
                if not self._intact():
                    return iter([wire.frame(protocol.ABSENT)])
                with self._joined(parts, data) as file:
                    frames = list(protocol.frames([file.read()]))
                self._remove(parts)
                spec = StartMessage.decode(frames[0][1]) if frames[0][0] == wire.START else None
                changes = None
                if spec is not None:
                    spec.env = _environment(spec)
                    if spec.gateway:
                        from sandgate.guest.remote import split_proxy

                        split_proxy.point(spec.env, spec.gateway)
                    changes = self._admit(job, spec)
                    frames[0] = (wire.START, spec.encode())
                self._spools[job] = ChannelSpool(self._open_channel(), changes)
                self._spools[job].give(job, b"".join(wire.frame(*found) for found in frames))
        return self._do_follow(b"", job, 0)

    def _admit(self, job: str, spec: StartMessage) -> Callable[[], bytes] | None:
        """What to do once the command has ended.

        Where the kernel cannot confine a read-only command, what it writes is discarded. That is only right
        while nothing else can write, so such commands and others exclude each other.
        """
        if spec.aside:
            return None
        if not spec.read_only:
            if self._unconfined:
                spec.refusal = "a read-only command is running, and here no other can. Repeat this after it"
            return self._changes
        from sandgate.guest import read_only

        if not read_only.version():
            others = any(s.is_command and not s.finished for s in list(self._spools.values())) or _busy()
            if self._unconfined or not others:
                with self.mirror.lock:
                    self.mirror.collect()  # What has been written until now is wanted.
                    self.mirror.discarding = True
                self._unconfined.add(job)
                spec.read_only = False
                return functools.partial(self._discard, job)
            spec.refusal = (
                "without Landlock, this sandbox runs read-only commands only while idle. Stop the others"
            )
        return lambda: b"{}"

    def _discard(self, job: str) -> bytes:
        with self._lock, self.mirror.lock:
            self._unconfined.discard(job)
            for _ in range(0 if self._unconfined else 100):  # What they left running could still write.
                if not (left := set(children()) - {kernel_host.resting_pid()}):
                    break
                for pid in left:
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.01)
            self.mirror.discarding = bool(self._unconfined)
            return protocol.pack({"discarded": self.mirror.rebase()})

    def _do_resume(self, _: bytes, job: str, outputs: int, stdin_bytes: int) -> Reply:
        """Follow a command for a client that has lost its daemon."""
        spool = self._spools.get(job)
        if spool is not None and spool.stdin_bytes != stdin_bytes and not spool.status_known:
            self._forget(job)
            return iter(
                [wire.frame(protocol.FAILED, b"some of the command's input was lost, so it was ended")]
            )
        return self._do_follow(b"", job, spool.number_after(outputs) if spool else 0)

    def _do_follow(self, _: bytes, job: str, number: int) -> Reply:
        spool = self._spools.get(job)
        if spool is None or not spool.holds(number):
            yield wire.frame(protocol.FAILED, b"the command is not there, or its output no longer is")
            return
        spool.unclaimed_since = None
        yield _answer(number=number)
        yield from spool.follow(number)

    def _do_give(self, data: bytes, job: str, name: str) -> Reply:
        spool = self._spools.get(job)
        if spool is not None:
            spool.give(name, data)
        yield _answer(backlog=spool.backlog(0.5) if spool else 0)

    def _intact(self) -> bool:
        running = any(spool.is_command and not spool.finished for spool in list(self._spools.values()))
        return running or self.mirror.intact()

    def _changes(self) -> bytes:
        busy = _busy()  # Asked first: what ends during the scan may have written after it.
        try:
            with self.mirror.lock:
                return protocol.pack({**self.mirror.collect(), "busy": busy})
        except Exception as error:  # Whatever it is, the daemon is waiting for this frame.
            return protocol.pack({"error": str(error)})

    def _forget(self, job: str) -> None:
        self._spent.add(job)
        spool = self._spools.pop(job, None)
        if spool is not None:
            spool.drop()

    @contextlib.contextmanager
    def _joined(self, parts: list[str], last: bytes) -> Iterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(protocol.REPLY_BYTES, dir=self._folder) as whole:
            for name in parts:
                with open(f"{self._folder}/transfer/{name}", "rb") as part:
                    whole.write(part.read())
            whole.write(last)
            whole.seek(0)
            yield whole

    def _remove(self, parts: list[str]) -> None:
        for name in parts:
            os.unlink(f"{self._folder}/transfer/{name}")


def _environment(spec: StartMessage) -> dict[str, str]:
    """The daemon sends few variables. PATH, HOME and the rest are the template's."""
    env = {"PATH": os.defpath, **os.environ, **spec.env}
    if spec.path_first is not None:
        env["PATH"] = f"{spec.path_first}:{env['PATH']}"
    return env


def children() -> list[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _has_gh() -> bool:
    return shutil.which("gh") is not None


def _busy() -> bool:
    return bool(set(children()) - {kernel_host.resting_pid()})
