"""Logins in a remote sandbox: at the proxy where that is its way out, and otherwise over a line of their own.

This lies inside the sync, so the sandbox is there by now, and the bootstrap passes through it too.
"""

import contextlib
from collections.abc import Iterator

from sandgate.backends.remote import capabilities
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.execution.middleware.container_network import ContainerEgress
from sandgate.execution.middleware.hosted_gateway import HostedGateway
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import RemoteMiddleware
from sandgate.sessions.session import SandboxSession


class RemoteLogins(RemoteMiddleware):
    after_step = "end the command's logins"

    def __init__(self, session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> None:
        self._sandbox, self._hosted = sandbox, HostedGateway(session, sandbox, policy)
        self._egress = next((one for one in session.middleware if isinstance(one, ContainerEgress)), None)

    def close(self) -> None:
        self._hosted.hang_up()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if not (self._egress and capabilities.proxied(self._sandbox.lease.name, command.policy.config)):
            with self._hosted.around(command):
                yield
            return
        with self._egress.logins.around(command):
            if self._egress.logins.origins():
                with self._sandbox.explained():
                    self._egress.open_network()
                self._egress.point_at_registries(command)
            yield

    def reoffer(self, start: StartMessage) -> StartMessage:
        if start.gateway:
            self._hosted.offer()
        return start
