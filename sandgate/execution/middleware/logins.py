"""A sandbox's logins: its services, the commands that run, and the trust that the gateway needs.

The network middleware owns one, and asks it about every connection. Nothing of TLS is imported until a
service has an origin. `_lock` is held only to put the trust files in place.
"""

import contextlib
import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from sandgate.config.hosts import HostEntry
from sandgate.config.network import Network
from sandgate.execution.middleware.gate import Gate
from sandgate.execution.middleware.git_login import SessionGitHost
from sandgate.grants import store as grant_store
from sandgate.guest import git_ssh
from sandgate.logins.api_keys import ApiKeys
from sandgate.logins.forge import Forge
from sandgate.logins.git.service import Git
from sandgate.logins.publish import Publishing
from sandgate.logins.registries import Registries
from sandgate.logins.registry_relay import Place
from sandgate.logins.service import HttpRequest, Origin, Service
from sandgate.network import dial, ports, proxy, rules, upstream, variables
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.logins.gateway import OpenedConnection, Reach

_MOST_LISTED = 64
"""Different uses that `sandgate log` lists for one command."""


def _services(logins: "Logins") -> list[Service]:
    """In the order in which they are asked."""
    granted: list[Service] = [Forge(logins.running), Publishing(logins.running, logins.put_file)]
    return [logins.git, *granted, ApiKeys(logins.policy, _from_keyring), Registries(logins.policy)]


def _from_keyring(name: str, policy: Policy) -> str:
    """Asking takes a process, so the answer stands until a grant is given or removed."""
    from sandgate.backends.remote import credentials

    env = tuple(credentials.for_keyring(policy.env).items())
    return _asked_keyring(name, env, os.stat(grant_store.location(policy.folders)).st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _asked_keyring(name: str, env: tuple[tuple[str, str], ...], _stamp: int) -> str:
    from sandgate.backends.remote import credentials

    with contextlib.suppress(TimeoutError):
        return credentials.ask_keyring(name, dict(env))[0]
    return ""


class TrustStore(Protocol):
    def __call__(self, certificates: list[bytes], policy: Policy) -> dict[str, str]:
        """Put authorities in the sandbox, the gateway's first. Returns the variables that lead to them."""


class Logins:
    def __init__(
        self,
        session: SandboxSession,
        gate: Gate,
        policy: Policy,
        store: TrustStore,
        own_command: Callable[[], str],
        put_file: Callable[[bytes], str],
    ) -> None:
        """`own_command` gives the shell text that starts guest/inside.py in the sandbox."""
        self.put_file = put_file
        """Gives the sandbox a file that holds no secret, and returns its path there."""
        self.session, self._gate, self._store, self._last = session, gate, store, policy
        self.running: list[Command] = []
        self._lock = threading.Lock()
        self._trust: dict[tuple[str, ...], dict[str, str]] = {}
        self._listed: set[tuple[str, str, bool, bool]] = set()
        self.git = Git(SessionGitHost(session, gate, self.running, lambda: self._last, own_command))
        self._services = _services(self)

    def policy(self) -> Policy:
        """The last command's, with `[host]` and the grants read again: its processes may outlive it."""
        last = self._last
        now = self.session.policy(last.env)
        return replace(last, config=replace(last.config, host=now.config.host), grants=now.grants)

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        self._last = command.policy
        self._listed.clear()
        self.running.append(command)
        try:
            for service in self._services:
                service.prepare(command)
            if self.origins():
                command.env.pop("NPM_CONFIG_CAFILE", None)  # npm reads its variables in any case.
                for name, value in self._trust_variables().items():
                    before = command.env.get(name, "") if name in variables.JVM_NAMES else ""
                    command.env[name] = f"{before} {value}".lstrip()
            yield
            if self.git in self._services:
                self.git.finish(command, command.outcome.head + command.outcome.tail)
        finally:
            self.running.remove(command)

    def origins(self, kinds: tuple[type, ...] = (object,)) -> set[Origin]:
        chosen = (service for service in self._services if isinstance(service, kinds))
        return {origin for service in chosen for origin in service.origins()}

    def keep_only(self, *kinds: type) -> None:
        self._services = [service for service in self._services if isinstance(service, kinds)]

    def has_login(self, host: str, port: int) -> bool:
        return any(one.port == port and _same(one.host, host) for one in self.origins())

    def widen(self, network: Network) -> Network:
        """With the gateway's hosts, so that their names resolve and their ports are there. Not to judge."""
        origins = self.origins()
        return _with(network, sorted(origins)) if origins else network

    def open(
        self,
        host: str,
        port: int,
        network: Callable[[], Network],
        owner: Callable[[], Sequence[Command] | None] = lambda: None,
    ) -> proxy.Opened | None:
        """The gateway's end of a connection, if a service wants it. `network` is asked for each request."""
        if (host, port) == (git_ssh.HOST, git_ssh.PORT):
            from sandgate.logins.git.ssh import SshConnection

            return SshConnection(
                self.git,
                lambda host, port: self._gate.check(network(), host, port, by=owner),
                lambda: owner() or list(self.running),
            )
        names = {one.host for one in self.origins() if one.port == port and _same(one.host, host)}
        if not (names and self._trust) or network().mode == "off":
            return None
        return self._connection(tuple(sorted({host, *names})), host, port, network, owner)

    def relay(self, client: socket.socket, place: Place, url: str, network: Callable[[], Network]) -> None:
        """Serve a connection to a registry's port in a remote sandbox."""
        scheme, host, port = Origin.of(url)
        self._connection((host,), host, port, network, lambda: None).serve_relay(client, scheme, place)

    def _connection(
        self,
        names: tuple[str, ...],
        host: str,
        port: int,
        network: Callable[[], Network],
        owner: Callable[[], Sequence[Command] | None],
    ) -> "OpenedConnection":
        from sandgate.logins import gateway

        route = gateway.Route(
            lambda: self._gate.check(network(), host, port, by=owner),
            functools.partial(self._dial, network, owner),
            lambda: owner() or list(self.running),
        )
        return gateway.OpenedConnection(self, route, names, port)

    def services(self, origin: Origin) -> list[Service]:
        return [service for service in self._services if origin in service.origins()]

    def authorities(self) -> tuple[str, ...]:
        return upstream.bundles(self._last.env, self._last.folders)

    def note(self, message: str, request: HttpRequest | None = None) -> None:
        asking = [one for one in self.running if request and one in request.commands()]
        self._gate.note(message, once=message, by=asking or None)

    def log(self, service: Service, use: str, request: HttpRequest, status: int, refused: bool) -> None:
        from sandgate.logins import log

        use = use or f"{service.name} at {request.origin.authority}"
        key = service.name, use, refused, status >= 400
        if listed := key not in self._listed and len(self._listed) < _MOST_LISTED:
            self._listed.add(key)
        asked = f"{request.method} {request.origin}{request.path}"
        log.write_use(self._last, service.name, use, asked, status, refused=refused, listed=listed)

    def _trust_variables(self) -> dict[str, str]:
        from sandgate.logins import trust

        company = self.authorities()
        inputs = (*company, *(self._last.env.get(name, "") for name in ("PATH", "JAVA_HOME")))
        with self._lock:
            if inputs not in self._trust:
                self._trust[inputs] = self._store(trust.certificates(company), self._last)
            return self._trust[inputs]

    def _dial(
        self,
        network: Callable[[], Network],
        owner: Callable[[], Sequence[Command] | None],
        origin: Origin,
        reach: "Reach",
    ) -> dial.Outbound:
        judged = _with(network(), [origin]) if reach == "any" else network()
        if reach == "public" and judged.mode != "off":
            judged = replace(judged, mode="public")
        plain = origin.scheme == "http"
        link = self._gate.dial(judged, origin.host, origin.port, plain=plain, by=owner)
        # Without a certificate, nothing else tells the user's server from one that a sandbox put there.
        published = ports.lately_published(origin.port) or origin.port in self._last.config.remote.ports
        if reach != "allowed" and plain and published and dial.leads_here(link.sock):
            link.sock.close()
            raise dial.Denied(f"port {origin.port} leads into a sandbox, so no login is sent to it")
        return link


def _same(one: str, other: str) -> bool:
    """A connection to this machine arrives without the name that its client knows it by."""
    return one == other or (rules.is_localhost(one) and rules.is_localhost(other))


def _with(network: Network, origins: Sequence[Origin]) -> Network:
    entries = [HostEntry(origin.host, origin.port) for origin in origins]
    entries += [HostEntry("localhost", port) for host, port in entries if host.endswith(".localhost")]
    return replace(network, allow=(*network.allow, *map(str, entries)))
