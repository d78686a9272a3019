"""A container's only way out: lines through its guest to the proxy, and to allowed ports of this machine.

A connection has no known owner, so the strictest mode in force judges it. When a mode ceases to apply, the
lines are cut and the era ends, so that nothing sent under it is judged by a looser one. One reentrant lock
guards the lines and changes of mode; connections are served without it.
"""

import contextlib
import functools
import hashlib
import ipaddress
import re
import socket
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from sandgate.backends.remote import capabilities, direct
from sandgate.backends.remote.modes import ContainerModes
from sandgate.backends.remote.provider import KINDS
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.base.errors import SandgateError
from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.execution.middleware.gate import Gate
from sandgate.execution.middleware.logins import Logins
from sandgate.guest.line import QUIET_ADDRESS
from sandgate.logins import registry_relay
from sandgate.logins.api_keys import ApiKeys
from sandgate.logins.registries import Registries
from sandgate.logins.registry_relay import Place
from sandgate.network import dial, proxy, rules, variables
from sandgate.network.acceptor import Acceptor
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import RemoteMiddleware
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.logins.line import HostLine

_PROXY, _PORTS, _REGISTRIES = "the proxy", "this machine's ports", "private registries"
_NAMES = "the hosts that have a login"
_FIRST_NAMED, _MOST_NAMED = ipaddress.IPv4Address("127.128.0.0"), 1 << 22
_BUNDLE, _JAVA_STORE = "/tmp/.sandgate-authorities.pem", "/tmp/.sandgate-authorities.jks"
_NO_WAY = re.compile(rb"etwork is unreachable|ENETUNREACH|EAI_AGAIN|Temporary failure in name resolution")


def for_remote(session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> "ContainerEgress | None":
    return ContainerEgress(session, sandbox, policy) if KINDS[sandbox.lease.name].proxied else None


class ContainerEgress(RemoteMiddleware):
    after_step = "restore the container's network"

    def __init__(self, session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> None:

        self._sandbox, self._gate, self._acceptor = sandbox, Gate(session, policy), Acceptor()
        self._modes = ContainerModes(sandbox.caller, self._hang_up)
        self._lock = threading.RLock()
        self._lines: dict[str, tuple[object, HostLine]] = {}
        """By purpose, each with what it was opened for."""
        self.logins = Logins(
            session, self._gate, policy, self._store_trust, sandbox.caller.own_command, self._put_file
        )
        self._trust: dict[str, bytes] = {}
        """The files that the container is to have, by path."""
        self._trust_copied: object = None
        self._in_hosts_file: dict[tuple[str, str], bool] = {}
        """By guest and name: whether it could be written there."""

    def close(self) -> None:
        with self._lock:
            self._hang_up()
        self._acceptor.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if not command.argv:
            yield
            return
        self._gate.begin(command.policy)
        if proxied := self._proxied(command.policy):
            variables.point_at_proxy(command.env)
        mode = command.policy.config.network.mode
        choice = None if mode == self._gate.configured().mode else mode
        with self._lock:
            self._modes.enter(choice)
        try:
            with self._gate.hosts.around(command):
                yield
        finally:
            with self._lock, contextlib.suppress(SandgateError):  # The next command tries again.
                era = self._modes.era
                self._modes.leave(choice)
                if era != self._modes.era:
                    self.open_network()
        outcome = command.outcome
        if proxied and mode != "off" and outcome.status and _NO_WAY.search(outcome.head + outcome.tail):
            self._gate.note(
                "the container has no name server and no route out. Have the program use $HTTPS_PROXY "
                "(also SOCKS5), or the user can set remote.provider_network = true",
                once="no route",
                by=[command],
            )
        self._gate.finish()

    def _proxied(self, policy: Policy) -> bool:

        return capabilities.proxied(self._sandbox.lease.name, policy.config)

    def _hang_up(self) -> None:
        """A request that is still on its way must not be judged by a looser mode than it was sent under."""
        self._modes.era += 1
        while self._lines:
            self._lines.popitem()[1][1].close()

    def open_network(self) -> None:
        policy = self._sandbox.lease.policy
        if not self._proxied(policy) or not self._sandbox.alive():
            return
        # Tools send nothing for localhost to a proxy, so these ports have to be there inside.
        ports = {
            (address, entry.port): "localhost" if address in rules.LOCALHOST else address
            for entry in self.logins.widen(policy.config.network).entries()
            for address in _loopback(entry.host)
            if entry.port and entry.port not in (*policy.config.remote.ports, variables.PROXY.port)
        }
        with self._lock:
            self._modes.save()  # A container that was made anew has a new record.
            self._offer(_PROXY, {variables.PROXY: ""})
            self._offer(_PORTS, dict(sorted(ports.items())))
            self._offer(_REGISTRIES, registry_relay.places(policy.config.host))
            self._offer(_NAMES, self._named_places())
            self._copy_trust()

    def _named_places(self) -> dict[Place, str]:
        """For clients that ignore proxies. Those of git and gh do not, and their hosts come and go."""
        lease, found = self._sandbox.lease, {}
        for _, host, port in sorted(self.logins.origins((ApiKeys, Registries))):
            if not (_loopback(host) or hosts.address(host)):
                address = str(_FIRST_NAMED + zlib.crc32(host.encode()) % _MOST_NAMED)
                if (key := (lease.state.instance, host)) not in self._in_hosts_file:
                    line = f"\n{address} {host}\n".encode()
                    self._in_hosts_file[key] = direct.append(lease, "/etc/hosts", line)
                if self._in_hosts_file[key]:
                    found[address, port] = host
        return found

    def point_at_registries(self, command: Command) -> None:
        if opened := self._lines.get(_REGISTRIES):
            registry_relay.point(command.env, command.policy.config.host, opened[1].ports)
            variables.bypass(command.env, QUIET_ADDRESS)

    def _store_trust(self, certificates: list[bytes], policy: Policy) -> dict[str, str]:
        """The files follow in `open_network`, which also serves a container that is made anew."""
        from sandgate.logins import java_trust, trust

        self._trust = self._trust | {
            _BUNDLE: b"".join(certificates),
            _JAVA_STORE: java_trust.extended(b"", certificates),
        }
        java = dict.fromkeys(variables.JVM_NAMES, f"-Djavax.net.ssl.trustStore={_JAVA_STORE}")
        return dict.fromkeys(trust.VARIABLES, _BUNDLE) | java

    def _put_file(self, data: bytes) -> str:
        path = f"/tmp/.sandgate-{hashlib.sha256(data).hexdigest()[:16]}"
        self._trust = self._trust | {path: data}
        return path

    def _copy_trust(self) -> None:
        wanted = (self._trust, self._sandbox.lease.state.instance)
        if wanted != self._trust_copied:
            for path, data in self._trust.items():
                direct.write_file(self._sandbox.lease, path, data)
            self._trust_copied = wanted

    def _offer(self, purpose: str, places: Mapping[Place, str]) -> None:
        """Each place has the host that it leads to, or for a registry its URL."""
        from sandgate.logins.line import HostLine

        wanted = (places, self._sandbox.lease.state.instance)
        if purpose in self._lines:
            opened_for, line = self._lines[purpose]
            if opened_for == wanted and line.alive():
                return
            self._lines.pop(purpose)[1].close()
        if not places:
            return
        attend = functools.partial(self._attend, self._modes.judge(self._gate.configured), purpose, places)
        try:
            sock = direct.connect(self._sandbox.lease)
            line = HostLine(sock, "", attend, purpose=purpose, places=list(places))
        except SandgateError:
            self._sandbox.caller.ask("status")  # Raises Gone if that is why.
            raise
        self._lines[purpose] = wanted, line
        for port in {port for _, port in places} - set(line.ports):
            message = f"port {port} is in use in the container, so it does not lead out. Free it, or reset"
            self._gate.note(f"{message} the session", once=message)

    def _attend(
        self,
        network: Callable[[], Network],
        purpose: str,
        places: Mapping[Place, str],
        service: str,
        client: socket.socket,
    ) -> None:
        if not service.isdecimal() or int(service) >= len(places):
            return
        place, dialler = list(places)[int(service)], functools.partial(self._dial, network)
        with contextlib.suppress(OSError):
            if purpose == _PROXY:
                proxy.attend(dialler, client)
            elif purpose == _REGISTRIES:
                self.logins.relay(client, place, places[place], network)
            else:
                proxy.relay(dialler, places[place], place[1], client)

    def _dial(
        self,
        judged: Callable[[], Network],
        client: socket.socket,
        host: str,
        port: int,
        *,
        plain: bool = False,
    ) -> dial.Outbound | proxy.Opened:
        if opened := self.logins.open(host, port, judged):
            return opened
        network = judged()
        try:
            link = self._gate.dial(network, host, port, plain=plain)
        except dial.Denied:
            if self._modes.mixed(self._gate.configured().mode):
                message = (
                    f'mode "{network.mode}" binds the whole container while a command with it, or what that '
                    "left, may be running. Wait, end those processes, or reset the session"
                )
                self._gate.note(message, once=message)
            raise
        self._acceptor.hold(link.sock)
        return link


def _loopback(host: str) -> tuple[str, ...]:
    if host == "localhost":
        return rules.LOCALHOST
    address = hosts.address(host)
    return (host,) if address and address.is_loopback else ()
