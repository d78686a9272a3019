"""Offers a sandbox the user's host tools and signer, where there are any."""

import contextlib
import functools
import os
import socket
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from sandgate.backends.base import Sandbox
from sandgate.backends.local.plan import COMMANDS_FOLDER
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.git import gitconfig
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.backends.remote.sandbox import RemoteSandbox
    from sandgate.logins.host_calls import HostCallHandler
    from sandgate.logins.line import HostLine

_SIGNERS = ("gpg.program", "gpg.openpgp.program", "gpg.ssh.program", "gpg.x509.program")
_SIGNING_SWITCHES = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")


class HostServices(Middleware):
    after_step = "update the host's services"
    _command = ""
    """Where the `sandgate` command is inside. If empty, the guest makes one."""

    def __init__(self, session: SandboxSession, sandbox: Sandbox, policy: Policy, *, may_sign: bool) -> None:
        self._session, self._sandbox, self._policy = session, sandbox, policy
        self._line: HostLine | None = None
        self._opened_for: object = None
        self._lock = threading.Lock()
        self._may_sign = may_sign

    @functools.cached_property
    def _signs(self) -> bool:
        """Not before the first command: by then the repository's config has been checked."""
        if not self._may_sign:
            return False
        from sandgate.logins import signing

        return bool(signing.user_settings(self._policy))

    def close(self) -> None:
        with self._lock:
            if self._line is not None:
                self._line.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        self._policy, host = command.policy, command.policy.config.host
        if self._signs and not host.sign:
            gitconfig.add_to_environment(command.env, [(key, "false") for key in _SIGNING_SWITCHES])
        if host.tools or (self._signs and host.sign):
            self._offer(command)
        yield

    def _offer(self, command: Command) -> None:
        from sandgate.guest import calls

        host, env = command.policy.config.host, command.env
        line = self._open()
        env[calls.VARIABLE] = line.name
        if not self._command:
            command.start.path_first = os.path.dirname(line.command)
        if self._signs and host.sign:
            gitconfig.add_to_environment(env, [(key, line.command) for key in _SIGNERS])

    def _open(self) -> "HostLine":
        from sandgate.logins.line import HostLine

        with self._lock:
            if self._line is None or not self._line.alive() or self._guest() != self._opened_for:
                if self._line is not None:
                    self._line.close()
                attend = functools.partial(self._attend, self._handler)
                self._line = HostLine(self._sandbox.connect(), self._command, attend)
                self._opened_for = self._guest()
            return self._line

    def _guest(self) -> str:
        """Changes when the sandbox is made again, which the old line may not have noticed yet."""
        return ""

    @functools.cached_property
    def _handler(self) -> "HostCallHandler":
        from sandgate.logins.host_calls import HostCallHandler

        record = self._session.record

        def store(spent: dict[str, int]) -> None:
            record.host_calls = spent
            self._session.save()

        return HostCallHandler({record.name, record.owner}, record.host_calls, store)

    def _attend(self, handler: "HostCallHandler", service: str, connection: socket.socket) -> None:
        if service == "calls":
            handler.attend(connection, self._policy_now)

    def _policy_now(self) -> Policy:
        """The last command's, with `[host]` read again: a background process outlives the command."""
        last = self._policy
        host = self._session.policy(last.env).config.host
        return replace(last, config=replace(last.config, host=host))


class LocalHostServices(HostServices):
    _command = f"{COMMANDS_FOLDER}/sandgate"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        # The copy in the private home shows that most users do not sign, which spares a second run of git.
        super().__init__(session, sandbox, policy, may_sign=sandbox.may_sign)


class RemoteHostServices(HostServices, RemoteMiddleware):
    def __init__(self, session: SandboxSession, sandbox: "RemoteSandbox", policy: Policy) -> None:
        super().__init__(session, sandbox, policy, may_sign=True)
        self._lease = sandbox.lease

    def reoffer(self, start: StartMessage) -> StartMessage:
        """The new guest's line has another name, which is also a part of its command's path."""
        from sandgate.guest import calls

        if start.path_first is None:
            return start
        old, line = start.env[calls.VARIABLE], self._open()
        start = start.copy()
        start.env = {name: value.replace(old, line.name) for name, value in start.env.items()}
        start.path_first = os.path.dirname(line.command)
        return start

    def _guest(self) -> str:
        return self._lease.state.instance
