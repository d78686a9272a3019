"""Logins in a remote sandbox: through the gateway where the proxy is its way out, and otherwise not at all.

This lies inside the sync, so the sandbox is there by now, and the bootstrap passes through it too.
"""

import contextlib
import re
from collections.abc import Iterator

from sandgate.backends.remote import capabilities
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.base.errors import SandgateError
from sandgate.execution.middleware.container_network import ContainerEgress
from sandgate.logins import api_keys, registries
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import RemoteMiddleware
from sandgate.sessions.session import SandboxSession


class RemoteLogins(RemoteMiddleware):
    after_step = "end the command's logins"

    def __init__(self, session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> None:
        self._session, self._sandbox = session, sandbox
        self._egress = next((one for one in session.middleware if isinstance(one, ContainerEgress)), None)

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if not (self._egress and capabilities.proxied(self._sandbox.lease.name, command.policy.config)):
            self._go_without(command)
            yield
            if command.outcome.status and (names := _variables(command.policy)):
                self._session.note(self._lack(names), once="no gateway", by=[command])
            return
        with self._egress.logins.around(command):
            if self._egress.logins.origins():
                with self._sandbox.explained():
                    self._egress.open_network()
            yield

    def _go_without(self, command: Command) -> None:
        wanted = [
            name
            for name in _variables(command.policy)
            if name not in command.env and re.search(rf"\$\{{?{name}\b", command.text)
        ]
        if wanted:
            raise SandgateError(self._lack(wanted))
        # Otherwise a private package's name would be looked up in the public registry.
        registries.point(command.env, command.policy.config.host)

    def _lack(self, names: list[str]) -> str:
        where = "with remote.provider_network" if self._egress else f"on {self._sandbox.lease.name}"
        return (
            f"${', $'.join(names)} cannot be used {where}, as connections do not pass Sandgate's gateway. "
            "Use --backend local, or the user can pass in a real token: sandgate allow --env NAME"
        )


def _variables(policy: Policy) -> list[str]:
    keys = [grant.name for grant in api_keys.granted(policy)]
    return [*dict.fromkeys(keys), *map(registries.variable, registries.enabled(policy.config.host))]
