"""A sandbox as its provider knows it: found again or made, renewed, paused and ended.

The session's file names the sandbox (see state.py), and the sandbox's labels name the session, so either is
enough to find it. A sandbox ends by itself unless it is renewed, so one that we lose costs at most a
lifetime. Only a sandbox with our labels is adopted. A creation that got no answer is looked for before it is
repeated. `acquire` and `outlast` are called while the sandbox starts, or under the lock of `Sync`. The
lease's own lock keeps a renewal from meeting the pause in `outlast`, and taking that for the sandbox's end.
"""

import contextlib
import hashlib
import json
import logging
import math
import os
import threading
import time
from typing import Any, Unpack

from sandgate.backends.base import Memory
from sandgate.backends.remote import capabilities, gateway, provider, snapshots, tickets
from sandgate.backends.remote import state as remote_state
from sandgate.backends.remote.credentials import Credentials
from sandgate.backends.remote.provider import KINDS, Access, BadKey, Gone, Handle, Labels, Order, Unavailable
from sandgate.backends.remote.snapshots import SavedSandbox
from sandgate.backends.remote.state import RemoteState, StateChanges
from sandgate.backends.remote.tickets import Ticket
from sandgate.backends.worker_table import WorkerTable
from sandgate.base import safefs
from sandgate.base.errors import ConfigError, SandgateError
from sandgate.base.folders import Folders
from sandgate.policy import Policy

OWNER, SESSION, WORKSPACE, ORIGIN = "sandgate", "sandgate-session", "sandgate-workspace", "sandgate-origin"
_NETWORK, _SNAPSHOT, _GUEST = "sandgate-network", "sandgate-snapshot", "sandgate-guest"
_SESSION_KEY_LENGTH = 12
_CREATE_SECONDS = {"container": 600}
"""An engine may have to pull the image."""


def owner_label(folders: Folders) -> Labels:
    """Tells our sandboxes from those of others who share the account, even if all our state is lost."""
    return {OWNER: _digest(os.uname().nodename, os.geteuid(), str(folders.state))}


def session_labels(policy: Policy) -> Labels:
    """The same for a session that is made again after its file was lost."""
    ticket = tickets.read(policy.folders, _key(policy))
    session = {SESSION: ticket.labelled if ticket else _key(policy), WORKSPACE: policy.workspace.key}
    return owner_label(policy.folders) | session


def matching(listed: dict[str, Labels], labels: Labels) -> dict[str, Labels]:
    """What is taken up or ended must be ours, even if the provider ignored the filter."""
    return {sandbox: theirs for sandbox, theirs in listed.items() if labels.items() <= theirs.items()}


class Lease:
    def __init__(self, policy: Policy, memory: Memory, workers: WorkerTable) -> None:
        self.workers = workers
        self.name: str = policy.config.sandbox.backend
        self.policy = policy
        """The latest caller's, with its keys."""
        self.folder = ""
        """The guest's, inside."""
        self._memory = memory
        self._credentials = Credentials(self.name, policy.folders)
        self._ticket = tickets.read(policy.folders, _key(policy))
        self._renewing = threading.RLock()
        self._ends = 0.0 if KINDS[self.name].capped else math.inf
        """When the provider will end it, if a renewal may not put that off. 0 until it is known."""
        for name in remote_state.UNUSED:
            memory.data.pop(name, None)
        self._snapshot = remote_state.parse(memory.data).snapshot
        """As in the state, and kept to make the sandbox again."""

    @property
    def state(self) -> RemoteState:
        """As of now. It was checked when the lease was made."""
        return RemoteState(**self._memory.data)

    @property
    def id(self) -> str:
        return self.state.sandbox

    @property
    def handle(self) -> Handle:
        sandbox, ticket = self.id, self._ticket
        return Handle(sandbox, ticket.token if ticket and ticket.sandbox == sandbox else "")

    @property
    def lifetime(self) -> int:
        return self.policy.config.remote.lifetime_seconds

    def access(self) -> Access:
        return self.access_of(self.policy)

    def access_of(self, policy: Policy) -> Access:
        return self._credentials.access(policy.config.remote, policy.env)

    def follow(self, policy: Policy, access: Access) -> None:
        """Take a new caller's settings, unless its key is bad: running commands and renewals would use it."""
        known = None
        with contextlib.suppress(SandgateError):
            known = self.access().key
        if self.id and access.key != known:
            with contextlib.suppress(Gone):  # The next request finds that out too.
                gateway.ask_with_retries(self.workers, access, "renew", self.id, self.lifetime)
        self.policy = policy

    def remember(self, **facts: Unpack[StateChanges]) -> None:
        if self.id and any(self._memory.data.get(name) != value for name, value in facts.items()):
            self._memory.data.update(facts, version=remote_state.VERSION)
            self._memory.save()

    def ask(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """Repeats it where that may help, so only for what is safe to repeat."""
        access = self.access()
        try:
            return gateway.ask_with_retries(self.workers, access, method, *arguments, seconds=seconds)
        except BadKey:
            self._credentials.forget()
            if self.access() == access:
                raise
        return gateway.ask_with_retries(self.workers, self.access(), method, *arguments, seconds=seconds)

    def ask_once(self, method: str, *arguments: object, seconds: float) -> Any:
        return gateway.ask(self.workers, self.access(), method, *arguments, seconds=seconds)

    def recipe(self) -> str:
        """A digest of all that the bootstrap's result depends on. Empty if that is not to be reused."""
        settings, access = self.policy.config.remote, self.access()
        if not (settings.reuse_bootstrap and settings.bootstrap):
            return ""
        template = (self._origin(), access.url, access.engine, self.ask("template_revision"))
        return _digest(settings.bootstrap, template, snapshots.lock_files_digest(self.policy))

    def acquire(self) -> bool:
        """Have a running sandbox: the remembered one, else one with our labels. True if it is a new one."""
        if self.id and self._resume():
            return False
        for sandbox, labels in self._find(session_labels(self.policy)).items():
            self._adopt(sandbox, labels)
            if self._resume():
                return False
        self._create()
        return True

    def conform(self) -> None:
        """Apply changed settings. Raises Gone where that takes a new sandbox."""
        if (name := self.policy.snapshot) and self.state.snapshot != _digest(name):
            raise ConfigError(f"this session's sandbox was not made from the snapshot {name}. Add --reset")
        if self.state.origin != self._origin():
            raise Gone("the sandbox's template or options have changed")
        egress = capabilities.egress(self.name, self.policy.config)
        if self.state.egress != _digest(egress):
            self.remember(egress="")  # A change that seems to fail may yet take effect.
            changed = self.ask("restrict", self.id, egress, seconds=self._patient_seconds)
            # One that cannot be changed still has the policy that it was made with.
            if not changed and self.state.made_with != _digest(egress):
                raise Gone("the network settings have changed")
            self.remember(egress=_digest(egress))

    def renew(self) -> None:
        with self._renewing:
            self._ends = self.ask("renew", self.id, self.lifetime) or math.inf

    def ending(self) -> bool:
        """Whether it is time for `outlast`."""
        return self._ends - time.time() < self.lifetime / 2

    def ran_out(self) -> bool:
        return 0 < self._ends <= time.time()

    def outlast(self) -> bool:
        """Start the plan's longest run again, with no command running. False if its end stays near."""
        with self._renewing:
            self.renew()
            if not self.ending():
                return True
            capped = self._ends
            try:
                self.pause()
            except Gone:
                raise
            except SandgateError:
                logging.exception("cannot pause the sandbox to start its longest run again")
            self._wake()
            self.renew()
            return self._ends > capped

    def pause(self) -> None:
        self.ask("pause", self.id, seconds=self._patient_seconds)
        self.remember(paused=True)

    def end(self) -> None:
        """If this fails, the sandbox is a stray until its lifetime ends."""
        sandbox, restored = self.id, self._memory.data.get("guest")
        if sandbox:
            self._memory.data.clear()
            self._memory.save()
            self.ask("destroy", sandbox)
            tickets.remove(self.policy.folders, _key(self.policy))
            if restored:
                snapshots.delete_retired(self.policy, self.ask)

    @property
    def _patient_seconds(self) -> float:
        return 4 * self.policy.config.remote.request_seconds

    def _find(self, labels: Labels) -> dict[str, Labels]:
        return matching(self.ask("find", labels), labels)

    def _wake(self) -> None:
        seconds = self._patient_seconds if self.state.paused else None
        folder = self.ask("resume", self.handle, self.lifetime, seconds=seconds)
        self.folder = provider.guest_folder(self.state.guest) if self.state.guest else folder
        self.remember(paused=False)

    def _resume(self) -> bool:
        try:
            self._wake()
            self.conform()
        except Gone:
            with contextlib.suppress(SandgateError):
                self.end()
            return False
        return True

    def _create(self) -> None:
        saved = self._starting_point()
        try:
            self._create_from(saved)
        except provider.NoSuchSnapshot as error:
            if saved is None or saved.name:
                fix = "Save it again, or run `sandgate snapshot delete`"
                raise SandgateError(f"the snapshot is not there ({error}). {fix}") from None
            snapshots.forget(self.policy.folders, saved)
            self._create_from(None)

    def _starting_point(self) -> SavedSandbox | None:
        folders, workspace = self.policy.folders, str(self.policy.workspace.root)
        if self.policy.snapshot:
            return snapshots.named(folders, workspace, self.policy.snapshot)
        usable = [one for one in snapshots.usable(folders, workspace) if one.backend == self.name]
        if earlier := [one for one in usable if one.name and _digest(one.name) == self._snapshot]:
            return earlier[0]
        recipe = self.recipe() if any(one.recipe for one in usable) else ""
        return next((one for one in usable if recipe and one.recipe == recipe), None)

    def _create_from(self, saved: SavedSandbox | None) -> None:
        policy, access = self.policy, self.access()
        tickets.remove(policy.folders, _key(policy))
        egress = capabilities.egress(self.name, policy.config)
        labels = session_labels(policy) | {ORIGIN: self._origin(), _NETWORK: _digest(egress)}
        if saved:
            labels |= {_SNAPSHOT: _digest(saved.name), _GUEST: saved.guest}
        pausable = policy.config.remote.when_idle == "pause"
        order = Order(os.urandom(8).hex(), labels, self.lifetime, egress, pausable, saved.id if saved else "")
        seconds = _CREATE_SECONDS.get(self.name, self._patient_seconds)
        with safefs.PrivateFolder(policy.folders.state / "providers") as used:
            used.write(self.name, b"")  # So that strays are looked for there.
        backoff = gateway.Backoff(access)
        while True:
            try:
                self._take(self.ask_once("create", order, seconds=seconds), labels)
            except Unavailable as error:
                backoff.wait(error)
            else:
                return self._ready()
            for sandbox in self._find(labels):  # Only the answer may have been lost.
                self._take(Handle(sandbox), labels)
                with contextlib.suppress(Gone):
                    return self._ready()

    def _take(self, made: Handle, labels: Labels) -> None:
        self._ticket = Ticket(made.id, labels[SESSION], made.token)
        tickets.write(self.policy.folders, _key(self.policy), self._ticket)
        self._adopt(made.id, labels)
        if KINDS[self.name].capped:
            self._ends = time.time() + self.lifetime

    def _ready(self) -> None:
        try:
            self._wake()
            self.conform()
        except BaseException:
            with contextlib.suppress(SandgateError):
                self.end()
            raise

    def _adopt(self, sandbox: str, labels: Labels) -> None:
        self._memory.data.clear()
        self._memory.data.update(version=remote_state.VERSION, sandbox=sandbox)
        self._memory.data.update(origin=labels.get(ORIGIN, ""), made_with=labels.get(_NETWORK, ""))
        self._snapshot = labels.get(_SNAPSHOT, "")
        self._memory.data.update(snapshot=self._snapshot, guest=labels.get(_GUEST, ""))
        self._memory.save()

    def _origin(self) -> str:
        access = self.access()
        return _digest(access.template, access.run_options, self.policy.config.remote.when_idle)


def _key(policy: Policy) -> str:
    return policy.session[:_SESSION_KEY_LENGTH]


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
