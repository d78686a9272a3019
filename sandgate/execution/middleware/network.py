"""A local sandbox's only ways out and in: the proxy, the name server and the port relays."""

import contextlib
import functools
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import replace

from sandgate.backends.base import Sandbox
from sandgate.backends.local.processes import Processes
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.errors import SandboxGone
from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.execution.middleware.gate import Gate
from sandgate.execution.middleware.modes import CommandModes
from sandgate.execution.middleware.poller import Poller
from sandgate.network import dial, names, proxy, rules, variables
from sandgate.network.acceptor import Acceptor
from sandgate.network.ports import Ports
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

# A server is most likely to start soon after a command or its output, so ports are checked oftener then.
_EAGER_SECONDS, _EAGER_PAUSE, _CALM_PAUSE = 3.0, 0.025, 0.2
_OUTPUT_PAUSE, _OUTPUT_BYTES = 0.002, 4096
_NO_ROUTE = re.compile(rb"etwork is unreachable|ENETUNREACH|Couldn't connect to server")


def attach(session: SandboxSession, sandbox: Sandbox, policy: Policy) -> "LocalNetwork | None":
    return LocalNetwork(session, sandbox, policy) if isinstance(sandbox, LocalSandbox) else None


class LocalNetwork:
    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._sandbox, self._gate = sandbox, Gate(session, policy)
        self._active = self._synced = 0.0
        self._unroutable = 0
        with contextlib.ExitStack() as parts:
            self._board = parts.enter_context(contextlib.closing(Acceptor()))
            self._modes = CommandModes(Processes(sandbox.open_folder("/proc")), sandbox.pid)
            parts.callback(self._modes.close)
            self._ports = Ports(self._board, self._open, sandbox.pid, self._dial, self._gate.note)
            parts.callback(self._ports.close)
            self._ports.serve_inside(variables.PROXY, functools.partial(proxy.attend, self._dial))
            self._names = names.Names(self._ports, self._dial, self._loosest, self._refuse_name)
            server = self._open(socket.AF_INET, socket.SOCK_DGRAM, 0)
            self._board.watch(server, self._names.answer)
            with contextlib.suppress(PermissionError):  # The proxy works without it.
                server.bind(names.SERVER)
            self._pulse = Poller(session, self._look, _EAGER_PAUSE)
            parts.callback(self._pulse.stop)
            self._parts = parts.pop_all()

    def close(self) -> None:
        self._parts.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        self._active = time.monotonic()
        self._gate.begin(command.policy)
        variables.point_at_proxy(command.env)
        command.taps.append(self._on_output)
        mode = command.policy.config.network.mode
        with self._modes.running(command, None if mode == self._gate.configured().mode else mode):
            self._ports.mirror(self._loosest())
            command.underway.append(self._pulse.wake)
            yield
            self._active = time.monotonic()
            self._pulse.wake()
            self._ports.sync(network := self._loosest())
            self._explain_refusals(network)
        if _NO_ROUTE.search(command.outcome.head + command.outcome.tail):
            self._explain_no_route()
        self._gate.finish()

    def _open(self, family: int, kind: int, protocol: int) -> socket.socket:
        try:
            return self._sandbox.open_socket(family, kind, protocol)
        except SandboxGone as gone:
            raise ConnectionError(str(gone)) from None

    def _loosest(self) -> Network:
        network = self._gate.configured()
        mode = self._modes.loosest(network.mode)
        return network if mode == network.mode else replace(network, mode=mode)

    def _dial(self, client: socket.socket, host: str, port: int, *, plain: bool = False) -> dial.Outbound:
        if own := _own_addresses(host):  # Some clients send even localhost to the proxy.
            self._ports.sync(self._loosest())
            if inside := self._ports.reach_inside(own, port):
                return dial.Outbound(self._board.hold(inside))
        network = self._gate.configured()
        network = replace(network, mode=self._modes.of(client, network.mode))
        link = self._gate.dial(network, self._names.name_at(host) or host, port, plain=plain)
        self._board.hold(link.sock)
        return link

    def _refuse_name(self, name: str) -> None:
        message = str(dial.denial(self._loosest(), name, 443))
        self._gate.note(message, once=message)

    def _on_output(self, _: bytes, data: bytes) -> None:
        """A server's "listening on" line is passed on only once that is true on the host as well."""
        self._active = time.monotonic()
        if len(data) <= _OUTPUT_BYTES and self._active - self._synced > _OUTPUT_PAUSE:
            self._synced = self._active
            self._ports.sync(self._loosest())

    def _look(self) -> float:
        self._ports.sync(self._loosest())
        return _EAGER_PAUSE if time.monotonic() - self._active < _EAGER_SECONDS else _CALM_PAUSE

    def _explain_refusals(self, network: Network) -> None:
        for (address, port), host_answers in self._ports.refused():
            if name := self._names.name_at(address):
                message = (
                    f"a program that ignores the proxy tried {name}:{port}, and reaches only ports that are "
                    f"listed. To open it: sandgate allow {name}:{port}"
                )
                self._gate.note(message, once=message)
            elif host_answers:
                message = str(dial.denial(network, address, port))
                self._gate.note(message, once=message)

    def _explain_no_route(self) -> None:
        """The output may only be quoting such an error, so the kernel's count has to agree."""
        with contextlib.suppress(OSError, KeyError), open(f"/proc/{self._sandbox.pid}/net/snmp") as table:
            counts = dict(zip(table.readline().split(), table.readline().split(), strict=False))
            before, self._unroutable = self._unroutable, int(counts["OutNoRoutes"])
            if self._unroutable > before:
                self._gate.note(
                    "a program went straight to an address, and the sandbox has no route out. Give it the "
                    "host's name, or have it use $HTTPS_PROXY (also SOCKS5) after: "
                    "sandgate allow ADDRESS:PORT",
                    once="no route",
                )


def _own_addresses(host: str) -> tuple[str, ...]:
    """Where `host` is inside the sandbox, if it means the machine itself."""
    if host in ("localhost", "0.0.0.0", "::", socket.gethostname().lower()) or host.endswith(".localhost"):
        return rules.LOCALHOST
    address = hosts.address(host)
    return (host,) if address and address.is_loopback else ()
