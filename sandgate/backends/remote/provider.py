"""What the driver needs from a provider, and what each provider can do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from sandgate.base.errors import SandgateError
from sandgate.config.network import Mode

Labels = dict[str, str]
PRIVATE_RANGES = ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"]
EVERYWHERE = "0.0.0.0/0"
PAUSED_SECONDS = 7 * 24 * 3600
"""How long a paused sandbox is kept, where the provider can be told."""
SNAPSHOT_SECONDS = 600
"""How long a provider has to save or delete a snapshot."""


class Gone(SandgateError):
    """The provider no longer runs this sandbox."""


class Unavailable(SandgateError):
    """The request failed in a way that may pass. It may have been carried out."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


_UNREACHABLE = {
    "refused": "the connection was refused",
    "connecttimeout": "the connection timed out",
    **dict.fromkeys(("dns error", "name or service", "name resolution"), "its name does not resolve"),
}
"""Signs in a library's error, whose own text is mostly the request's URL."""


class ProviderUnreachable(Unavailable):
    """Nothing answers at the address."""


class BadKey(SandgateError):
    pass


class BadAddress(SandgateError):
    """Something answers, but it is not the provider, or cannot prove that it is."""


class Unsupported(SandgateError):
    """The server knows the route, but not this use of it."""


class NoSuchSnapshot(SandgateError):
    pass


class SnapshotInUse(SandgateError):
    """The provider keeps it for as long as a sandbox that was made from it exists."""


class Egress(NamedTuple):
    mode: Mode | None
    """None leaves it to the provider."""
    hosts: tuple[str, ...] = ()


class Order(NamedTuple):
    """A sandbox to make."""

    key: str
    """The same in a repeat of the request."""
    labels: Labels
    lifetime: int
    """It ends after this many seconds."""
    egress: Egress
    pausable: bool
    snapshot: str = ""
    """The id of one to start from, in place of the template."""


class Handle(NamedTuple):
    """All that it takes to reach into a sandbox."""

    id: str
    token: str = ""
    """One that the provider gives only at creation."""


@dataclass(frozen=True)
class Access:
    """All that it takes to make a provider."""

    name: str
    request_seconds: float
    lifetime: int
    key: str = field(default="", repr=False)
    url: str = ""
    sandbox_url: str = ""
    template: str = ""
    engine: tuple[str, ...] = ()
    run_options: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The whole environment of the provider's process: proxies, certificates, an SDK's settings."""


class Provider(Protocol):
    """Made from an `Access`, and used from many threads. Methods raise the errors above, and never retry."""

    def create(self, order: Order) -> Handle:
        """Raises AtCapacity. The network policy need not be in force until `restrict` has been called."""

    def find(self, labels: Labels) -> dict[str, Labels]:
        """Every running or paused sandbox with these labels, by id. Others may be among them."""

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        """Wake it if it is paused, and renew it. Returns the folder for the guest."""

    def renew(self, sandbox: str, lifetime: int) -> float | None:
        """Returns the time of its end, if the provider is `capped`."""

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        """Replace its network policy, and wait until that is in force. False if it cannot be changed."""

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        """The output of a shell script, in pieces of any size. Lines of ASCII must come through whole.

        It starts in `/`, as a command may have deleted the home folder.
        """

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        """Write a file. False if there is no file API."""

    def pause(self, sandbox: str) -> None: ...

    def destroy(self, sandbox: str) -> None:
        """Safe to repeat."""


class SnapshotProvider(Provider, Protocol):
    """One whose `Kind` has `snapshots`."""

    def snapshot(self, sandbox: str, name: str) -> str:
        """Save it under a new name, and return the snapshot's id once that is ready. The sandbox runs on."""

    def snapshots(self) -> dict[str, str]:
        """The id of each snapshot, by name. Others' may be among them."""

    def delete_snapshot(self, snapshot: str) -> None:
        """Safe to repeat. Raises SnapshotInUse."""

    def template_revision(self) -> str:
        """Changes when the template is built again under its name. Empty if the provider does not tell."""


@dataclass(frozen=True)
class Kind:
    """What is known of a provider without loading it."""

    source: str
    networks: tuple[Mode, ...]
    """The modes that it can enforce."""
    proxied: bool = False
    """The daemon's proxy enforces the other modes, for a sandbox that has no network of its own."""
    pause: bool = True
    ports: bool = True
    terminal: bool = True
    snapshots: Literal["files", "memory"] | None = None
    """What a snapshot holds: the files alone, or the memory too."""
    capped: bool = False
    """A renewal cannot take a sandbox beyond its plan's longest run, which starts again after a pause."""
    domains_first: bool = False
    """It takes only IPv4 addresses and names with a dot. Given a name, it filters web ports by name alone."""
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    template_variable: str = ""
    passes_for: str = ""
    """A provider whose variables its own guide sets. They count if there is no other address."""
    too_old: str = "Upgrade the server"
    """The fix for `Unsupported`."""
    hosted: bool = False
    """It has an address of its own, and always needs a key."""


_HERE = "sandgate.backends.remote.providers"
KINDS = {
    "container": Kind(f"{_HERE}.container:Container", ("off",), pause=False, proxied=True, snapshots="files"),
    "e2b": Kind(
        f"{_HERE}.e2b:E2B",
        ("off", "allowlist", "public"),
        key_variables=("E2B_API_KEY",),
        url_variables=("E2B_API_URL",),
        snapshots="files",
        capped=True,
        too_old='Upgrade the server, or if it is CubeSandbox, set sandbox.backend = "cube"',
        hosted=True,
    ),
    "cube": Kind(
        f"{_HERE}.cube:Cube",
        ("off", "allowlist", "public"),
        key_variables=("CUBE_API_KEY",),
        url_variables=("CUBE_API_URL",),
        template_variable="CUBE_TEMPLATE_ID",
        snapshots="memory",
        passes_for="e2b",
        too_old="Upgrade to CubeSandbox 0.5.0 or later",
    ),
    "daytona": Kind(
        f"{_HERE}.daytona:Daytona",
        ("off", "allowlist"),
        key_variables=("DAYTONA_API_KEY",),
        url_variables=("DAYTONA_V2_API_URL",),
        snapshots="memory",
        domains_first=True,
        hosted=True,
    ),
    # Its sessions share one network, and it looks for new output only ten times a second.
    "execd": Kind(
        f"{_HERE}.execd:Execd",
        (),
        pause=False,
        ports=False,
        terminal=False,
        key_variables=("EXECD_ACCESS_TOKEN", "EXECD_API_KEY", "SANDBOX_API_KEY"),
        url_variables=("EXECD_URL", "SANDBOX_URL"),
    ),
}


def guest_folder(sandbox: str) -> str:
    """Out of the way of commands that clear out `/tmp` or the home folder."""
    return f"/var/tmp/.sandgate-{sandbox[:24]}"


def bare_name(name: str) -> str:
    """A snapshot's name as it was given, from E2B's `project/name:tag`."""
    return name.rpartition("/")[2].partition(":")[0]


def refusal(status: int, detail: str, retry_after: object = None) -> SandgateError:
    """The error for an HTTP status that does not mean a missing sandbox."""
    message = f"HTTP {status}: {' '.join(detail.split())[:200]}".rstrip(": ")
    if status in (401, 403):
        return BadKey(message)
    if status in (408, 429) or status >= 500:
        return Unavailable(message, float(str(retry_after)) if str(retry_after).isdigit() else 0)
    if status == 405:
        return Unsupported(message)
    return (BadAddress if status == 404 or status < 400 else SandgateError)(message)


def script_output(pieces: Iterable[tuple[str | None, str | None]]) -> Iterator[str]:
    """From pairs of output and complaint. Only a script with no output gets the complaints: they say why."""
    silent, complaints = True, ""
    for output, complaint in pieces:
        complaints = (complaints + (complaint or ""))[-1000:]
        if output:
            silent = False
            yield output
    if silent and complaints:
        yield complaints


def broken_connection(error: BaseException) -> SandgateError:
    """The error for a request that got no whole answer. Libraries wrap the cause in several layers."""
    causes: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < 8:
        causes.append(f"{type(cause).__name__} {cause}".lower())
        cause = cause.__cause__ or cause.__context__
    text, shown = " ".join(causes), " ".join(str(error).split())[:200] or type(error).__name__
    if "certificate" in text:
        return BadAddress("its TLS certificate is not trusted (remote.ca_bundle names a private authority)")
    for sign, why in _UNREACHABLE.items():
        if sign in text:
            return ProviderUnreachable(why)
    return Unavailable(shown)
