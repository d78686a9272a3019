"""A local sandbox's only ways out and in: the proxy, the name server and the port relays.

The sandbox's network has only a loopback, on which the daemon listens. Each connection is judged on the
acceptor's threads, under the mode of the command that it came from, and that command gets the note if it is
refused. A poller keeps the ports of both sides in step. `Ports` and `CommandModes` have a lock each; this
class has none, as its own fields only pace the polling and the notes.
"""

import contextlib
import functools
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import replace

from sandgate.backends.local.plan import COMMANDS_FOLDER, SHELL_FOLDER
from sandgate.backends.local.processes import Processes
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base import safefs
from sandgate.base.errors import SandboxGone
from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.execution.middleware.gate import Gate
from sandgate.execution.middleware.logins import Logins
from sandgate.execution.middleware.modes import CommandModes
from sandgate.execution.middleware.poller import Poller
from sandgate.network import dial, names, proxy, rules, tables, variables
from sandgate.network.acceptor import Acceptor
from sandgate.network.ports import Ports
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession

# A server is most likely to start soon after a command or its output, so ports are checked oftener then.
_EAGER_SECONDS, _EAGER_PAUSE, _CALM_PAUSE = 3.0, 0.1, 0.5
_OUTPUT_PAUSE, _OUTPUT_BYTES = 0.002, 4096
_WEB_PORTS = (80, 443)
_NO_ROUTE = re.compile(rb"etwork is unreachable|ENETUNREACH|Couldn't connect to server")


class LocalNetwork(Middleware):
    after_step = "follow the sandbox's ports"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._session, self._sandbox, self._gate = session, sandbox, Gate(session, policy)
        self._active = self._synced = 0.0
        self._unroutable = 0
        self._logins = Logins(
            session,
            self._gate,
            policy,
            self._store_trust,
            lambda: f"{COMMANDS_FOLDER}/sandgate",
            self._put_file,
        )
        with contextlib.ExitStack() as parts:
            self._acceptor = parts.enter_context(contextlib.closing(Acceptor()))
            self._modes = CommandModes(Processes(sandbox.open_folder("/proc")), sandbox.pid)
            parts.callback(self._modes.close)
            # A server may never end, so the next command tells of a port that could not be opened.
            tell_next = functools.partial(self._gate.note, by=())
            self._ports = Ports(self._acceptor, self._open, sandbox.pid, self._dial, tell_next)
            parts.callback(self._ports.close)
            self._ports.serve_inside(variables.PROXY, functools.partial(proxy.attend, self._dial))
            self._ports.serve_inside(
                variables.READ_ONLY_PROXY, functools.partial(proxy.attend, self._dial_out)
            )
            self._names = names.Names(self._ports, self._dial, self._loosest, self._refuse_name)
            server = self._open(socket.AF_INET, socket.SOCK_DGRAM, 0)
            self._acceptor.watch(server, self._names.answer)
            with contextlib.suppress(PermissionError):  # The proxy works without it.
                server.bind(names.SERVER)
            self._poller = Poller(session, self._look, _EAGER_PAUSE)
            parts.callback(self._poller.stop)
            self._parts = parts.pop_all()

    def ports(self) -> list[int]:
        return self._ports.published()

    def close(self) -> None:
        self._parts.close()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        self._active = time.monotonic()
        self._gate.begin(command.policy)
        if earlier := self._session.notes.others(command):
            self._explain_refusals(earlier)  # A reset names no process, but these came before this command.
        variables.point_at_proxy(command.env)
        if command.start.read_only:
            variables.point_at_read_only_proxy(command.env)
        command.taps.append(self._on_output)
        mode = command.policy.config.network.mode
        choice = None if mode == self._gate.configured().mode else mode
        with (
            self._modes.running(command, choice),
            self._logins.around(command),
            self._gate.hosts.around(command),
        ):
            self._ports.mirror(self._loosest())
            command.underway.append(self._poller.wake)
            yield
            self._active = time.monotonic()
            if self._ports.in_use() or self._sandbox.busy():
                self._poller.wake()
                self._explain_refusals(None)
        if _NO_ROUTE.search(command.outcome.head + command.outcome.tail):
            self._explain_no_route(command)
        self._gate.finish()

    def _store_trust(self, certificates: list[bytes], policy: Policy) -> dict[str, str]:
        from sandgate.logins import java_trust, trust

        for path in java_trust.stores(policy.env, policy.folders):
            with contextlib.suppress(OSError, ValueError):  # That Java is told of when it meets the gateway.
                self._sandbox.replace_file(path, java_trust.extended(safefs.read(path), certificates[:1]))
        name = self._sandbox.storage.shell_script(b"".join(certificates))
        return dict.fromkeys(trust.VARIABLES, f"{SHELL_FOLDER}/{name}")

    def _put_file(self, data: bytes) -> str:
        return f"{SHELL_FOLDER}/{self._sandbox.storage.shell_script(data)}"

    def _open(self, family: int, kind: int, protocol: int) -> socket.socket:
        try:
            return self._sandbox.open_socket(family, kind, protocol)
        except SandboxGone as gone:
            raise ConnectionError(str(gone)) from None

    def _loosest(self) -> Network:
        network = self._logins.widen(self._gate.configured())
        mode = self._modes.loosest(network.mode)
        return network if mode == network.mode else replace(network, mode=mode)

    def _dial(
        self, client: socket.socket, host: str, port: int, *, plain: bool = False
    ) -> dial.Outbound | proxy.Opened:
        if own := _own_addresses(host):  # Some clients send even localhost to the proxy.
            self._ports.sync(self._loosest())
            if inside := self._ports.reach_inside(own, port):
                return dial.Outbound(self._acceptor.hold(inside))
        host, network = self._names.name_at(host) or host, functools.partial(self._network_of, client)
        owner = functools.partial(self._modes.owner, lambda: tables.peer_inode(self._sandbox.pid, client))
        if opened := self._logins.open(host, port, network, owner):
            return opened
        link = self._gate.dial(network(), host, port, plain=plain, by=owner)
        self._acceptor.hold(link.sock)
        if own or port not in _WEB_PORTS:
            server = f"{'localhost' if own else host}:{port}"
            running = self._modes.commands()
            if any(server not in command.reached for command in running):
                for command in owner() or running:
                    command.reached = command.reached | {server}
        return link

    def _network_of(self, client: socket.socket) -> Network:
        network = self._gate.configured()
        return replace(network, mode=self._modes.of(client, network.mode))

    def _dial_out(
        self, client: socket.socket, host: str, port: int, *, plain: bool = False
    ) -> dial.Outbound | proxy.Opened:
        if _own_addresses(host):
            raise dial.Denied("a read-only command reaches no server of this machine")
        return self._dial(client, host, port, plain=plain)

    def _refuse_name(self, name: str, asker: int) -> None:
        owner = self._modes.owner(lambda: tables.sender_inode(self._sandbox.pid, asker))
        self._gate.refuse(dial.denial(self._loosest(), name, 443), owner)

    def _on_output(self, _: bytes, data: bytes) -> None:
        """A server's "listening on" line is passed on only once that is true on the host as well."""
        self._active = time.monotonic()
        if len(data) <= _OUTPUT_BYTES and self._active - self._synced > _OUTPUT_PAUSE:
            self._synced = self._active
            self._ports.sync(self._loosest())

    def _look(self) -> float:
        self._ports.sync(self._loosest())
        return _EAGER_PAUSE if time.monotonic() - self._active < _EAGER_SECONDS else _CALM_PAUSE

    def _explain_refusals(self, by: list[Command] | None) -> None:
        self._ports.sync(network := self._loosest())
        for (address, port), host_answers in self._ports.refused():
            if name := self._names.name_at(address):
                message = (
                    f"a program that ignores the proxy tried {name}:{port}, and reaches only ports that are "
                    f"listed. To open it: sandgate allow {name}:{port}"
                )
                self._gate.refuse(dial.Denied(message, hosts.HostEntry(name, port), grantable=True), by)
            elif host_answers:
                self._gate.refuse(dial.denial(network, address, port), by)

    def _explain_no_route(self, command: Command) -> None:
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
                    by=[command],
                )


def _own_addresses(host: str) -> tuple[str, ...]:
    """Where `host` is inside the sandbox, if it means the machine itself."""
    if host in ("localhost", "0.0.0.0", "::", socket.gethostname().lower()) or host.endswith(".localhost"):
        return rules.LOCALHOST
    address = hosts.address(host)
    return (host,) if address and address.is_loopback else ()
