"""What the gateway asks of a service: the part that knows one kind of login.

A service names the origins whose connections it wants opened. For each request to one of them, it returns a
`Credential` to add, a `Reply` of its own, or None, which leaves the request to the next service and in the
end to the ordinary network rules. One is made for each sandbox, and is called from many threads at once.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from sandgate.config import hosts
from sandgate.grants import Grant
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage

PORTS = {"http": 80, "https": 443}
MOST_PEEKED = 64 << 20


class Origin(NamedTuple):
    scheme: str
    host: str
    """In normal form."""
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        """Raises ValueError unless it is an http or https URL."""
        parts = urlsplit(url)
        if parts.scheme not in PORTS:
            raise ValueError("not an http or https URL")
        return cls(parts.scheme, hosts.normal(parts.hostname or ""), parts.port or PORTS[parts.scheme])

    @property
    def authority(self) -> str:
        return str(hosts.HostEntry(self.host, None if self.port == PORTS[self.scheme] else self.port))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Caller(Protocol):
    """A command, as far as a service needs it. It is equal only to itself."""

    text: str
    cwd: Path
    policy: Policy
    env: dict[str, str]
    """What it gets inside."""
    start: StartMessage
    grants: tuple[Grant, ...]


class Body:
    """A request's body as it arrives, without its chunking. What was peeked at still goes to the server."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._held = iter(pieces), bytearray()

    def peek(self, size: int) -> bytes:
        """The first `size` bytes, or fewer if that is all. It waits for them."""
        if size > MOST_PEEKED:
            raise ValueError("too much of a body to hold")
        while len(self._held) < size and (piece := next(self._pieces, None)) is not None:
            self._held += piece
        return bytes(self._held[:size])

    def __iter__(self) -> Iterator[bytes]:
        held, self._held = bytes(self._held), bytearray()
        if held:
            yield held
        while (piece := next(self._pieces, None)) is not None:
            yield piece


@dataclass(frozen=True)
class HttpRequest:
    """All but `origin` and `commands` is untrusted. Its Host header has been checked against `origin`."""

    origin: Origin
    method: str
    target: str
    """The path and query as sent: ASCII, from `/`, and not decoded."""
    headers: Mapping[str, str]
    """By lower-case name. Repeated ones are joined by commas."""
    body: Body
    commands: Callable[[], Sequence[Caller]]
    """The running command that made the connection, or all that run now where that cannot be told."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


@dataclass(frozen=True)
class Credential:
    """Send the request on with these headers, whether or not its host is an allowed one."""

    use: str
    """For the log, such as `fetch example.org/team/app`."""
    headers: Mapping[str, str] = field(repr=False)
    """They replace the client's of the same name."""
    secrets: Collection[str] = field(default=(), repr=False)
    """Masked in the answer, as is the last word of each of `headers` that may be one."""
    keeps: Callable[[str], object] = lambda _: True
    """Whether a header of the client's, by lower-case name, goes along."""
    public_only: bool = field(default=False, kw_only=True)
    """A server chose this host, not the user. Unless it is an allowed one, its address must be public."""
    redirected: Callable[[str], None] = field(default=lambda _: None, kw_only=True)
    """Is told where a redirect leads, before the client is."""
    answered: Callable[[int], "Reply | None"] = lambda _: None
    """Is told the server's status, and may give the client another answer."""
    rewrite: Callable[[bytes], bytes] | None = None
    """Changes the whole body of a successful answer, before it is masked."""


@dataclass(frozen=True)
class Reply:
    """Answer in the server's place, once the rest of the request has been read."""

    use: str
    status: int
    body: bytes | Iterable[bytes] = b""
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "text/plain"})
    refused: bool = True
    """How the log shows it, since some protocols refuse with status 200."""


class Service(Protocol):
    name: str

    def prepare(self, command: Caller) -> None:
        """A command is about to start: set its variables. This is on every call's path."""

    def origins(self) -> Collection[Origin]:
        """Asked often, so it reads no file. While any service has one, commands get the trust variables."""

    def decide(self, request: HttpRequest) -> Credential | Reply | None:
        """A SandgateError becomes a 403 and a note."""
