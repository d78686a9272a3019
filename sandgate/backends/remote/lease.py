"""A sandbox as its provider knows it: found again or made, renewed, paused and ended.

The session's file names the sandbox (see state.py), and the sandbox's labels name the session, so either is
enough to find it. A sandbox ends by itself unless it is renewed, so one that we lose costs at most a
lifetime. Only a sandbox with our labels is adopted. A creation that got no answer is looked for before it is
repeated. A lease has no lock: `acquire` is called while the sandbox starts, or under the lock of `Sync`.
"""

import contextlib
import hashlib
import json
import os
from typing import Any, Unpack

from sandgate.backends.base import Memory
from sandgate.backends.remote import capabilities, gateway
from sandgate.backends.remote import state as remote_state
from sandgate.backends.remote.credentials import Credentials
from sandgate.backends.remote.provider import Access, BadKey, Gone, Labels, Unavailable
from sandgate.backends.remote.state import RemoteState, StateChanges
from sandgate.backends.remote.worker_table import WorkerTable
from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.policy import Policy

OWNER, SESSION, WORKSPACE, ORIGIN = "sandgate", "sandgate-session", "sandgate-workspace", "sandgate-origin"
_NETWORK = "sandgate-network"
_SESSION_KEY_LENGTH = 12
_CREATE_SECONDS = {"container": 600}
"""An engine may have to pull the image."""


def owner_label(folders: Folders) -> Labels:
    """Tells our sandboxes from those of others who share the account, even if all our state is lost."""
    return {OWNER: _digest(os.uname().nodename, os.geteuid(), str(folders.state))}


def session_labels(policy: Policy) -> Labels:
    """The same for a session that is made again after its file was lost."""
    session = {SESSION: policy.session[:_SESSION_KEY_LENGTH], WORKSPACE: policy.workspace.key}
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
        remote_state.parse(memory.data)

    @property
    def state(self) -> RemoteState:
        """As of now. It was checked when the lease was made."""
        return RemoteState(**self._memory.data)

    @property
    def id(self) -> str:
        return self.state.sandbox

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
            self._memory.data.update(facts)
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
        if self.state.origin != self._origin():
            raise Gone("the sandbox's template or options have changed")
        egress = capabilities.egress(self.name, self.policy.config)
        if self.state.egress != _digest(egress):
            # One that cannot be changed still has the policy that it was made with.
            if not self.ask("restrict", self.id, egress) and self.state.made_with != _digest(egress):
                raise Gone("the network settings have changed")
            self.remember(egress=_digest(egress))

    def renew(self) -> None:
        self.ask("renew", self.id, self.lifetime)

    def pause(self) -> None:
        self.ask("pause", self.id, seconds=4 * self.policy.config.remote.request_seconds)
        self.remember(paused=True)

    def end(self) -> None:
        """If this fails, the sandbox is a stray until its lifetime ends."""
        sandbox = self.id
        if sandbox:
            self._memory.data.clear()
            self._memory.save()
            self.ask("destroy", sandbox)

    def _find(self, labels: Labels) -> dict[str, Labels]:
        return matching(self.ask("find", labels), labels)

    def _resume(self) -> bool:
        try:
            seconds = 4 * self.policy.config.remote.request_seconds if self.state.paused else None
            self.folder = self.ask("resume", self.id, self.lifetime, seconds=seconds)
            self.conform()
        except Gone:
            with contextlib.suppress(SandgateError):
                self.end()
            return False
        self.remember(paused=False)
        return True

    def _create(self) -> None:
        settings, access = self.policy.config.remote, self.access()
        egress = capabilities.egress(self.name, self.policy.config)
        labels = session_labels(self.policy) | {ORIGIN: self._origin(), _NETWORK: _digest(egress)}
        arguments = (os.urandom(8).hex(), labels, self.lifetime, egress, settings.when_idle == "pause")
        seconds = _CREATE_SECONDS.get(self.name, 4 * settings.request_seconds)
        with safefs.PrivateFolder(self.policy.folders.state / "providers") as used:
            used.write(self.name, b"")  # So that strays are looked for there.
        backoff, sandbox = gateway.Backoff(access), None
        while sandbox is None:
            try:
                sandbox = gateway.ask(self.workers, access, "create", *arguments, seconds=seconds)
            except Unavailable as error:
                backoff.wait(error)
                sandbox = next(iter(self._find(labels)), None)  # Only the answer may have been lost.
        self._adopt(sandbox, labels, egress=_digest(egress))
        self.folder = self.ask("resume", sandbox, self.lifetime)

    def _adopt(self, sandbox: str, labels: Labels, **known: str) -> None:
        self._memory.data.clear()
        self._memory.data.update(known, version=remote_state.VERSION, sandbox=sandbox)
        self._memory.data.update(origin=labels.get(ORIGIN, ""), made_with=labels.get(_NETWORK, ""))
        self._memory.save()

    def _origin(self) -> str:
        access = self.access()
        return _digest(access.template, access.run_options, self.policy.config.remote.when_idle)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
