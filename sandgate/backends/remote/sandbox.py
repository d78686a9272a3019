"""A running remote sandbox: the one driver above every provider.

The lease holds the provider's sandbox, the caller talks to its guest, `sync` moves files, and each command
has a link that looks like a local guest's socket. The provider may lose the sandbox at any moment. It is
then made again under the same object, with a new `instance`, and only a command that never started is
retried. `sync.lock` orders uploads, downloads, the bootstrap and that replacement. What needs the daemon's
help goes to the middleware as `RemoteEvents`. One thread renews the lease until the sandbox is left.
"""

import contextlib
import logging
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from sandgate import wire
from sandgate.backends import guest_command
from sandgate.backends.base import AtCapacity, Memory, RemoteEvents
from sandgate.backends.remote import capabilities, gateway, saving, snapshots
from sandgate.backends.remote.caller import Absent, GuestCaller
from sandgate.backends.remote.credentials import KEY_VARIABLES
from sandgate.backends.remote.lease import Lease
from sandgate.backends.remote.link import CommandLink
from sandgate.backends.remote.ports import ForwardedPorts
from sandgate.backends.remote.provider import KINDS, Gone
from sandgate.backends.remote.share import WORKSPACE
from sandgate.backends.remote.snapshots import SavedSandbox
from sandgate.backends.remote.sync import Progress, Sync
from sandgate.backends.worker_table import WorkerTable
from sandgate.base import secrets, threads
from sandgate.base.errors import ConfigError, SandboxGone, SandgateError
from sandgate.base.folders import within
from sandgate.base.watch import Watchers
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage

_PASSED = frozenset(
    {
        "TERM",
        "COLORTERM",
        "NO_COLOR",
        "FORCE_COLOR",
        "CLICOLOR",
        "CLICOLOR_FORCE",
        "COLUMNS",
        "LINES",
        "TZ",
        "CI",
    }
    | {"NODE_ENV", "DEBUG", "RUST_BACKTRACE", "RUST_LOG", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"}
    | {f"GIT_{role}_{part}" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL", "DATE")}
)
_BACKGROUND_SECONDS = 30
_BOOTSTRAP_SECONDS = 1800
_QUOTED = 600


class RemoteSandbox:
    def __init__(
        self,
        policy: Policy,
        memory: Memory,
        watchers: Watchers,
        workers: WorkerTable,
        middleware: Sequence[RemoteEvents],
    ) -> None:
        self._middleware = middleware
        self.notes: list[str] = []
        self.links: dict[str, CommandLink] = {}
        """By job name, for as long as whoever named the job wants it."""
        self.lease = Lease(policy, memory, workers)
        self.caller = GuestCaller(self.lease)
        self.sync = Sync(self.caller, self.notes, watchers, self._writing)
        self._open: weakref.WeakSet[CommandLink] = weakref.WeakSet()
        self._ports = ForwardedPorts(self.lease, self.connect)
        self._left = threading.Event()
        self._expired = False
        self._saves = 0
        self._recipe = ""
        """Set while it is as the template made it, so that it can be saved after the bootstrap."""
        self.disposable = policy.source is not None
        """Nobody will come back for it, so it is never paused or left running."""
        self.taken_ports: list[int] = []
        capabilities.check(self.lease.name, policy.config)
        known = self.lease.id
        with self.explained():
            made = self.lease.acquire()
        try:
            threads.start(self, self._keep_alive)  # Meeting the guest may take longer than a short lifetime.
            with self.explained(), self.sync.lock:
                self._meet_guest(install=made)
            self.prepare(policy)
        except BaseException:
            self._left.set()
            self.sync.close()
            if made:
                with contextlib.suppress(SandgateError):
                    self.lease.end()
            raise
        if known and made:
            self.notes.append(
                "the sandbox had expired, so this is a new one: only the workspace is as it was"
            )

    def identity(self) -> dict[str, str]:
        found = {"runtime": self.lease.name, "id": self.lease.id, "kernel": self.sync.kernel}
        if self.lease.policy.snapshot:
            found["snapshot"] = self.lease.policy.snapshot
        return found | {"workspace": self.sync.roots[WORKSPACE]}

    def alive(self) -> bool:
        return not (self._left.is_set() or self._expired)

    def busy(self) -> bool:
        """As of the last sync: until the next, the host's files may be behind."""
        return self.lease.state.busy

    def processes(self) -> dict[int, str] | None:
        return None

    def writes_to(self) -> Set[str]:
        return {str(self.lease.policy.workspace.root)}

    def prepare(self, policy: Policy) -> None:
        capabilities.check(self.lease.name, policy.config)
        access = self.lease.access_of(policy)
        try:
            with self.explained():
                self.lease.follow(policy, access)
                self.lease.conform()
        except Gone as gone:
            raise SandboxGone(str(gone.__cause__)) from None
        self.taken_ports = self._ports.offer(policy.config.remote.ports)

    def environment(self, policy: Policy) -> dict[str, str]:
        asked = policy.config.sandbox.pass_env
        usual = {name: value for name, value in policy.env.items() if name in _PASSED}
        safe = {name: value for name, value in usual.items() if not secrets.secret_value(value)}
        return safe | {
            name: policy.env[name] for name in asked if name in policy.env and name not in KEY_VARIABLES
        }

    def connect(self) -> socket.socket:
        if not self.alive():
            raise SandboxGone("the sandbox has ended")
        ours, theirs = socket.socketpair()
        self._open.add(CommandLink(self, theirs, self.links.__setitem__))
        return ours

    def stop(self) -> None:
        self._leave(self.lease.end, last_look=True)
        for link in list(self._open):
            link.cut()

    def rest(self) -> None:
        if self.lease.policy.config.remote.when_idle == "end" or self.disposable:
            return self.stop()
        self._leave(self.lease.pause, last_look=True)
        for link in list(self._open):
            link.cut()

    def release(self) -> None:
        """It runs on until its lifetime ends, for the next daemon to find."""
        self._leave(self.lease.end if self.disposable else self.caller.acknowledge, last_look=False)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Give a provider's error its name and its fix."""
        try:
            yield
        except ConfigError:
            raise
        except SandgateError as error:
            kind = next((kind for kind in (Gone, AtCapacity) if isinstance(error, kind)), SandgateError)
            raise kind(self.explain(error)) from error

    def explain(self, error: SandgateError) -> str:
        try:
            return gateway.explain(self.lease.access(), error)
        except SandgateError as unset:
            return str(unset)

    def bring_in_step(self, progress: Progress = lambda _: None) -> None:
        """Before a command. A sandbox that has expired or lost its files gets everything again."""
        with self.sync.lock:
            for last_try in (False, True):
                instance = self.lease.state.instance
                try:
                    if not last_try:
                        self._outlast()
                    if not self.sync.is_current(self.lease.policy):
                        self.sync.greet(self.lease.policy)
                    self.sync.push(progress)
                    for one in self._middleware:
                        one.open_network()
                    if self.bootstrap_due():
                        self.caller.ask("status")  # The bootstrap's own link would not replace the sandbox.
                    break
                except Gone as gone:
                    if last_try:
                        raise
                    self.revive(gone, instance)

    def set_up(self) -> None:
        for one in self._middleware:
            one.set_up()

    @contextlib.contextmanager
    def _writing(self, path: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for one in self._middleware:
                stack.enter_context(one.writing(path))
            yield

    def reoffer(self, start: StartMessage) -> StartMessage:
        for one in self._middleware:
            start = one.reoffer(start)
        return start

    def bootstrap_due(self) -> bool:
        return self.lease.policy.config.remote.bootstrap not in ("", self.sync.bootstrapped)

    def bootstrap(self, text: str, start: StartMessage) -> None:
        """Run `text`, unless another command has. `start` has its folder and variables."""
        with self.sync.lock:
            if text == self.sync.bootstrapped:
                return
            recipe, self._recipe, start = self._recipe, "", start.copy()
            unchanged = recipe and recipe == self.lease.recipe()  # Then it is true of what was uploaded.
            start.argv, start.merged, start.aside = ["bash", "-c", text], True, True
            status, said = self._run_bootstrap(start)
            if status:
                # Package managers end with where their log is, well after the cause.
                last = " | ".join(filter(None, map(str.strip, said.splitlines())))
                raise ConfigError(
                    f"remote.bootstrap failed with status {status}, so the command was not run. "
                    f"Correct it, or take it out. It ended with: {secrets.mask(last)[-_QUOTED:]}"
                )
            seconds = self.lease.policy.config.remote.request_seconds
            answer = self.caller.ask("bootstrapped", extra_seconds=seconds, text=text)[0]
            self.sync.bootstrapped, self.sync.has_gh = text, bool(answer.get("gh"))
            if unchanged:
                self._save_bootstrap(recipe, busy=bool(answer.get("busy")))

    def save(self, name: str = "", recipe: str = "") -> SavedSandbox:
        """Make a snapshot. No command may be running."""
        with self.sync.lock, self.explained():
            try:
                return saving.save(self.caller, self.sync, name=name, recipe=recipe)
            finally:
                self._saves += 1

    def note_secrets(self, text: str, env: Mapping[str, str]) -> None:
        """A command is about to get these."""
        if KINDS[self.lease.name].snapshots == "memory" and not self.lease.state.secret:
            found = [name for name in env if secrets.secret_name(name) or secrets.secret_value(env[name])]
            if found or secrets.secret_value(text):
                self.lease.remember(secret=found[0] if found else "in a command's text")

    def revive(self, cause: Gone, instance: str) -> None:
        with self.sync.lock:
            if self._left.is_set():
                raise cause
            if instance == self.lease.state.instance:  # Else another command has seen to it.
                made = not isinstance(cause, Absent) and self.lease.acquire()
                self._meet_guest(install=made)
                if instance != self.lease.state.instance:
                    self.notes.append(
                        f"{cause}, so the workspace was uploaded again. Background processes are gone"
                    )

    def translate(self, start: StartMessage) -> StartMessage:
        """START for the sandbox: with its paths where those differ, and without the provider's key."""
        key = self.lease.access().key
        if not start.aside:
            self._recipe = ""
        start = start.copy()
        start.env = {name: value for name, value in start.env.items() if not key or key not in value}
        here, there = str(self.lease.policy.workspace.root), self.sync.roots[WORKSPACE]

        def moved(word: str, *, may_be_code: bool) -> str:
            spaced = any(char.isspace() for char in word[len(here) :])
            whole_path = within(word, here) and not (spaced and may_be_code)
            return there + word[len(here) :] if whole_path else word

        if here != there:
            start.cwd = start.env["PWD"] = moved(start.cwd, may_be_code=False)
            start.argv = [moved(word, may_be_code=True) for word in start.argv]
            start.own = start.own and [moved(word, may_be_code=False) for word in start.own]
        return start

    def _save_bootstrap(self, recipe: str, *, busy: bool) -> None:
        """Of several sandboxes that were made side by side, one is saved."""
        policy, lock = self.lease.policy, self.lease.workers.locks["bootstrap", self.lease.policy.workspace]
        if not lock.acquire(blocking=False):
            return
        try:
            if all(
                one.recipe != recipe for one in snapshots.usable(policy.folders, str(policy.workspace.root))
            ):
                if busy:
                    raise SandgateError(
                        "it left processes running, which a snapshot would lack. End them in it"
                    )
                self.save(recipe=recipe)
                for pattern in snapshots.unmatched_lock_files(policy):
                    self.notes.append(f"no file matches {pattern} in remote.lock_files. Check its spelling")
        except SandgateError as error:
            self.notes.append(f"the result of remote.bootstrap was not saved: {error}")
        finally:
            lock.release()

    def _outlast(self) -> None:
        """Between commands, keep the plan's longest run from ending the next. Raises Gone to replace it."""
        if self.lease.ending() and not self.links and not self.lease.outlast():
            if self.busy():
                self.sync.pull()
            self.lease.ask("destroy", self.lease.id)
            raise Gone("the sandbox reached the longest run that the provider's plan allows")

    def _catch_up(self) -> None:
        for one in self._middleware:
            one.catch_up()

    def _meet_guest(self, *, install: bool) -> None:
        if not install:
            with contextlib.suppress(Absent):
                return self.sync.greet(self.lease.policy)
        restored = install and bool(self.lease.state.guest)
        self._recipe = self.lease.recipe() if install and not restored else ""
        self.caller.install(restored=restored)
        self.sync.greet(self.lease.policy)

    def _run_bootstrap(self, start: StartMessage) -> tuple[int, str]:
        """The status, and the end of the output."""
        said = bytearray()

        def keep(_: bytes, data: bytes) -> None:
            said[:] = (said + data)[-wire.CHUNK :]

        try:
            with self.connect() as sock:
                status = guest_command.run(sock, start, keep, silent_seconds=_BOOTSTRAP_SECONDS)
        except OSError:
            raise ConfigError(
                "remote.bootstrap did not finish, so the command was not run. Try again"
            ) from None
        return status, said.decode(errors="replace")

    def _leave(self, finish: Callable[[], None], *, last_look: bool) -> None:
        if self._left.is_set():
            return
        if last_look and self.busy() and not self._expired:
            self._catch_up()
        self._left.set()
        self._ports.offer(())
        self.sync.close()
        try:
            finish()
        except SandgateError as error:
            logging.warning("the sandbox is left to the end of its lifetime: %s", self.explain(error))

    def _keep_alive(self) -> None:
        renewed = time.time()  # The monotonic clock stands still while this machine sleeps.
        while not self._left.wait(min(self.lease.lifetime / 6, _BACKGROUND_SECONDS)):
            before = self.lease.state.instance, self._saves  # While it is being saved, it may seem gone.
            try:
                if time.time() - renewed >= self.lease.lifetime / 3:
                    asked = time.time()
                    self.lease.renew()
                    renewed = asked
                    if self.lease.ending() and self.sync.lock.acquire(blocking=False):
                        with contextlib.ExitStack() as held:
                            held.callback(self.sync.lock.release)
                            if not self.links:
                                self.lease.outlast()
                if self.busy() and not self.links and not self.caller.ask("status")[0].get("busy"):
                    self._catch_up()
            except Gone:
                with self.sync.lock:
                    self._expired |= before == (self.lease.state.instance, self._saves) and not self.links
            except (SandgateError, OSError) as error:
                logging.warning("cannot renew the sandbox: %s", error)
