"""The gateway for a remote sandbox that has a network of its own: API keys and private registries.

guest/remote/split_proxy.py sends the connections for their hosts over a line, which leads to no other host.
The same line serves the registries' own ports.
A connection has no known owner, so the strictest mode in force judges it, and the line is cut when a mode
ceases to apply. One reentrant lock guards the line and changes of mode; connections are served without it.
"""

import base64
import contextlib
import functools
import hashlib
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from sandgate.backends.remote.modes import ContainerModes
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.base.errors import SandgateError
from sandgate.config.network import Network
from sandgate.execution.middleware.gate import Gate
from sandgate.execution.middleware.logins import Logins
from sandgate.logins import registry_relay
from sandgate.logins.api_keys import ApiKeys
from sandgate.logins.registries import Registries
from sandgate.logins.registry_relay import Place
from sandgate.network import dial, proxy
from sandgate.policy import Policy
from sandgate.protocol.start import GatewayOffer
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.logins.line import HostLine

_NOT_OFFERED = ("fetch", "push", "forge", "publish")


class HostedGateway:
    def __init__(self, session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> None:
        self._sandbox, self._gate = sandbox, Gate(session, policy)
        self._logins = Logins(
            session, self._gate, policy, self._store_trust, sandbox.caller.own_command, self._put_file
        )
        self._logins.keep_only(ApiKeys, Registries)
        self._modes = ContainerModes(sandbox.caller, self.hang_up)
        self._lock = threading.RLock()
        self._line: HostLine | None = None
        self._opened_for: object = None
        self._relays: Mapping[Place, str] = {}
        self._files: dict[str, str] = {}
        self._stores = ("", "")
        """The paths of the bundle and of Java's store."""

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if any(grant.kind in _NOT_OFFERED for grant in command.grants):
            raise SandgateError(
                "a sandbox with the provider's own network cannot use the login of git, gh or npm. "
                "Use --backend local, or: sandgate host --cmd COMMAND"
            )
        self._gate.begin(command.policy)
        with self._logins.around(command):
            if not self._logins.origins():
                yield
                return
            mode = command.policy.config.network.mode
            choice = None if mode == self._gate.configured().mode else mode
            with self._lock:
                self._modes.enter(choice)
            try:
                host = command.policy.config.host
                self._relays = registry_relay.places(host)
                command.start.gateway = self.offer()
                if line := self._line:
                    registry_relay.point(command.env, host, line.ports)
                with self._gate.hosts.around(command):
                    yield
            finally:
                with self._lock:
                    self._modes.leave(choice)
                    if self._line is None and self._sandbox.alive():
                        with contextlib.suppress(SandgateError):  # The next command tries again.
                            self.offer()
        self._gate.finish()

    def offer(self) -> GatewayOffer:
        """Opens the line, unless the sandbox's present guest has it."""
        from sandgate.guest.line import GATEWAY, QUIET_ADDRESS
        from sandgate.logins import trust
        from sandgate.logins.line import HostLine

        with self._lock:
            if not (self._line and self._line.alive() and self._opened_for == self._wanted()):
                self.hang_up()
                self._line = HostLine(
                    self._sandbox.connect(),
                    "",
                    functools.partial(self._attend, self._modes.judge(self._gate.configured), self._relays),
                    purpose=GATEWAY,
                    places=[(QUIET_ADDRESS, 0), *self._relays],
                    files=self._files,
                )
                self._opened_for = self._wanted()
        hosts = sorted({(origin.host, origin.port) for origin in self._logins.origins()})
        bundle, java_store = self._stores
        return GatewayOffer(hosts=hosts, bundle=bundle, java_store=java_store, variables=[*trust.VARIABLES])

    def hang_up(self) -> None:
        with self._lock:
            self._modes.era += 1
            line, self._line = self._line, None
            if line:
                line.close()

    def _wanted(self) -> object:
        return self._files, self._relays, self._sandbox.lease.state.instance

    def _put_file(self, data: bytes) -> str:
        """It goes with the next line."""
        path = f"/tmp/.sandgate-{hashlib.sha256(data).hexdigest()[:16]}"
        self._files = self._files | {path: base64.b64encode(data).decode()}
        return path

    def _store_trust(self, certificates: list[bytes], policy: Policy) -> dict[str, str]:
        """The guest sets the variables, as it knows what they held."""
        from sandgate.logins import java_trust

        self._stores = (
            self._put_file(b"".join(certificates)),
            self._put_file(java_trust.extended(b"", certificates)),
        )
        return {}

    def _attend(
        self, network: Callable[[], Network], relays: Mapping[Place, str], service: str, client: socket.socket
    ) -> None:
        by_number = {str(number): one for number, one in enumerate(relays.items(), 1)}
        with contextlib.suppress(OSError):
            if service in by_number:
                self._logins.relay(client, *by_number[service], network)
            else:
                proxy.attend(functools.partial(self._dial, network), client)

    def _dial(
        self,
        network: Callable[[], Network],
        client: socket.socket,
        host: str,
        port: int,
        *,
        plain: bool = False,
    ) -> proxy.Opened:
        self._gate.check(network(), host, port, by=lambda: None)
        if self._logins.has_login(host, port) and (opened := self._logins.open(host, port, network)):
            return opened
        raise dial.Denied(f"{host} has no login, so it is not reached through the user's machine")
