"""Keeps the host's folders and the sandbox's copies in step. The caller holds `lock`.

Each side keeps a base: the state of each path as the two last agreed on it. `greet` fetches the guest's base,
`push` sends what differs from it before a command, and `pull` applies the guest's numbered batches
afterwards. The number of the last applied batch is stored before the guest may drop it, so a lost reply loses
nothing and a repeated one is skipped. Where both sides changed a path, the host wins and the sandbox's
version is saved. The lock is one sandbox's, is reentrant, and is held across calls to the provider.
"""

import base64
import binascii
import contextlib
import io
import json
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from sandgate.backends.remote import caller as calls
from sandgate.backends.remote import share as shares
from sandgate.backends.remote.caller import GuestCaller
from sandgate.backends.remote.incoming import IncomingChanges, Writing, listed
from sandgate.backends.remote.share import GIT, WORKSPACE, Share
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.watch import Watchers
from sandgate.config.remote import MARKERS
from sandgate.guest.remote import batch
from sandgate.guest.remote.tree import is_plain
from sandgate.policy import Policy, tool_settings

Progress = Callable[[str], None]
_MIB = 1 << 20
_MOST_LISTING = 512 << 20
_ACKNOWLEDGE_SECONDS = 0.5
_PROGRESS_SECONDS = 0.1
_WORTH_TELLING_SECONDS = 5
_MANY_FILES = 1000
# Uploads keep size and mtime, so with these git need not read every file again, nor rewrite its index.
_GIT_BASICS = "[include]\npath = /etc/gitconfig\n[core]\ncheckStat = minimal\ntrustctime = false\n"


class Sync:
    def __init__(self, caller: GuestCaller, notes: list[str], watchers: Watchers, writing: Writing) -> None:
        self.lock = threading.RLock()
        self._watchers, self._writing = watchers, writing
        self.shares: dict[str, Share] = {}
        self.roots: dict[str, str] = {}
        """Where each share is in the sandbox."""
        self.kernel = self.bootstrapped = ""
        self.has_gh = False
        """As of the greeting, or of the bootstrap's end."""
        self._caller, self._lease, self._notes = caller, caller.lease, notes
        self._inputs: object = None
        self._waiting: Any = []
        self._told: set[tuple[str, str]] = set()

    def close(self) -> None:
        for share in self.shares.values():
            share.close()

    def outdate(self) -> None:
        """The guest's base has changed, so the next command greets it again."""
        self._inputs = None

    def is_current(self, policy: Policy) -> bool:
        return self._inputs == _inputs(policy)

    def greet(self, policy: Policy) -> None:
        """Learn what the sandbox has. Raises Absent."""
        sources, remote = shares.sources(policy), policy.config.remote
        home = tool_settings.for_home(policy.env, policy.folders, policy.workspace.git_dir)
        ignores = home.get(".config/git/ignore", b"")
        excludes = f"excludesFile = {self._lease.folder}/gitignore\n" if ignores else ""
        git = _GIT_BASICS + excludes + os.fsdecode(home.get(".gitconfig", b""))
        answer, listing = self._caller.ask(
            "greet",
            extra_seconds=remote.request_seconds,
            release=calls.release(),
            trees={source.name: (source.wanted, source.returns) for source in sources},
            rules={"names": remote.dependencies, "markers": MARKERS, "limit": remote.max_download_mib * _MIB},
            files={"gitconfig": git, "gitignore": os.fsdecode(ignores)},
        )
        if not self.is_current(policy):
            self.close()
            self.shares = {source.name: Share(source, policy, ignores, self._watchers) for source in sources}
        with _untrusted():
            bases = json.loads(zlib.decompressobj().decompress(listing, _MOST_LISTING))
            for name, share in self.shares.items():
                states = ((path, batch.parse_state(state)) for path, state in bases[name].items())
                share.restart({path: state for path, state in states if state and is_plain(path)})
            self.roots = {name: str(answer["roots"][name]) for name in self.shares}
            self.kernel, self.bootstrapped = str(answer["kernel"])[:100], str(answer["bootstrapped"])
            self._waiting, self.has_gh = answer["batches"], bool(answer.get("gh"))
            if answer["instance"] != self._lease.state.instance:
                self._lease.remember(instance=str(answer["instance"])[:64], applied=0, busy=False)
        self._inputs = _inputs(policy)
        self._point_at_git(policy)

    def push(self, progress: Progress) -> None:
        if self._waiting:
            self._apply(self._waiting)
            self._waiting = []
        pending = [(share, *change) for share in self.shares.values() for change in share.pending()]
        if not pending:
            return
        first, started = not self.shares[WORKSPACE].base, time.monotonic()
        total = sum(size for *_, size in pending)
        with _paced(progress, at_once=first) as show, self._scratch() as file:
            writer, packed, read = batch.BatchWriter(file), [], 0
            for count, (share, path, state, size) in enumerate(pending, 1):
                show(
                    f"packing the upload: {count} of {len(pending)} files, {read >> 20} of {total >> 20} MiB"
                )
                read += size
                # It has changed again, which the tracker will report.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    packed.append((share, path, share.pack(writer, path, state)))
            writer.finish()
            length = file.tell()
            parts, data = self._caller.stage(
                file, lambda sent: show(f"uploading: {sent / _MIB:.0f} of {length / _MIB:.0f} MiB")
            )
            show("unpacking the upload")
            allowance = total / (10 * _MIB) + len(pending) / 500
            name = os.urandom(8).hex()
            answer, _ = self._caller.ask("push", data, extra_seconds=allowance, name=name, parts=parts)
        with _untrusted():
            refused = {(name, path) for name, path in answer["refused"]}
        for share, path, state in packed:
            if (share.name, path) not in refused:  # Else it is tried again with each command.
                share.record(path, state)
        self._tell(
            sorted(path for share, path, _ in packed if (share.name, path) in refused),
            "not uploaded, as the sandbox's user may not write there: {}. Change the owner or mode there",
        )
        large = total >= _MIB or len(packed) >= _MANY_FILES  # Otherwise the delay was not the upload's.
        if first and large and time.monotonic() - started > _WORTH_TELLING_SECONDS:
            self._notes.append(
                f"uploaded {len(packed)} files, {total / _MIB:.0f} MiB. From now on only changes are sent"
            )

    def pull(self, changes: dict[str, Any] | None = None) -> None:
        """Take what a command left, or else whatever has changed by now."""
        if changes is None:
            changes = self._caller.ask(
                "pull", extra_seconds=self._lease.policy.config.remote.request_seconds
            )[0]
        if "error" in changes:
            raise SandgateError(f"in the sandbox: {str(changes['error'])[:200]}")
        with _untrusted():
            batches, busy = list(changes["batches"]), bool(changes["busy"])
            large = [str(path) for name, path in changes["left_out"] if name == WORKSPACE]
            unreadable = [str(path) for path in changes["unreadable"]]
        self._apply(batches)
        self._lease.remember(busy=busy)
        self._tell(
            large,
            "too large, so left in the sandbox: {}. What that may replace is as it was here. "
            "Raise remote.max_download_mib",
        )
        self._tell(
            unreadable,
            "left in the sandbox, whose user may not read it: {}. Change the owner or mode there",
        )

    def _tell(self, paths: list[str], message: str) -> None:
        """Once for each path."""
        if untold := [path for path in paths if (message, path) not in self._told]:
            self._told.update((message, path) for path in untold)
            self._notes.append(message.format(listed(untold)))

    def _apply(self, batches: Any) -> None:
        if not batches:
            return
        policy = self._lease.policy
        incoming = IncomingChanges(self.shares, policy, self._writing)
        room = 2 * policy.config.remote.max_download_mib * _MIB
        try:
            with _untrusted():
                listing = [
                    (int(number), int(size), base64.b64decode(small or "")) for number, size, small in batches
                ]
            for number, size, small in listing:
                if number <= self._lease.state.applied:
                    continue
                if (room := room - size) < 0:
                    raise SandgateError("it offers more than remote.max_download_mib")
                with io.BytesIO(small) if small else self._download(number, size) as file:
                    incoming.apply(file)
                self._lease.remember(applied=number)
        finally:
            self._notes += incoming.notes()
        threads.later(self, _ACKNOWLEDGE_SECONDS, self._caller.acknowledge)

    @contextlib.contextmanager
    def _download(self, number: int, size: int) -> Iterator[IO[bytes]]:
        with self._scratch() as file:
            while file.tell() < size:
                extra = 3 * self._lease.policy.config.remote.request_seconds
                data = self._caller.ask("fetch", extra_seconds=extra, number=number, offset=file.tell())[1]
                if not file.write(data[: size - file.tell()]):
                    raise calls.malformed()
            file.seek(0)
            yield file

    def _scratch(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._lease.policy.folders.state)

    def _point_at_git(self, policy: Policy) -> None:
        """A linked git folder may have had to go elsewhere."""
        workspace, rewrite = policy.workspace, self.shares[WORKSPACE].rewrite
        rewrite.clear()
        if GIT in self.roots and workspace.git_dir and workspace.common_dir:
            inside = self.roots[GIT] + str(workspace.git_dir).removeprefix(str(workspace.common_dir))
            if (self.roots[WORKSPACE], inside) != (str(workspace.root), str(workspace.git_dir)):
                rewrite[".git"] = os.fsencode(f"gitdir: {inside}\n")


def _inputs(policy: Policy) -> object:
    return (
        policy.workspace,
        policy.source,
        policy.config.remote,
        policy.config.sandbox.hide,
        policy.restrictions.unreadable,
    )


@contextlib.contextmanager
def _untrusted() -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
        binascii.Error,
        zlib.error,
    ):
        raise calls.malformed() from None


@contextlib.contextmanager
def _paced(progress: Progress, *, at_once: bool) -> Iterator[Progress]:
    """Later uploads show progress only if they turn out to be slow."""
    due, shown = time.monotonic() + (0 if at_once else 1), False

    def show(line: str) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + _PROGRESS_SECONDS, True
            progress(line)

    try:
        yield show
    finally:
        if shown:
            progress("")
