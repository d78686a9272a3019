"""Registries at a loopback address of a remote sandbox, for clients that know of no proxy.

A local sandbox has a name server that leads such clients to the gateway, and a remote one has not. There
`$SANDGATE_REGISTRY_NAME` names a port that speaks plain HTTP. The gateway serves it as a connection to the
registry, under the same rules, and turns the registry's links to itself into links to that port.
"""

import re
import urllib.parse
import zlib
from collections.abc import Iterable, Iterator, Mapping

from sandgate.config.host import HostSettings
from sandgate.guest.line import QUIET_ADDRESS
from sandgate.logins import registries
from sandgate.logins.service import PORTS, Origin

Place = tuple[str, int]
_FIRST_PORT, _PORTS = 62_000, 3000
_LISTING = re.compile(rb"json|html|xml")


def places(host: HostSettings) -> dict[Place, str]:
    """Each with its registry's URL. They are the same in every sandbox, since caches go by address."""
    found: dict[Place, str] = {}
    for url in sorted({one.url for one in registries.enabled(host).values()}):
        port = _FIRST_PORT + zlib.crc32(url.encode()) % _PORTS
        while (QUIET_ADDRESS, port) in found:
            port += 1
        found[QUIET_ADDRESS, port] = url
    return found


def point(env: dict[str, str], host: HostSettings, listening: Iterable[int]) -> None:
    """A registry whose port is taken keeps its real address."""
    ports = {url: port for (_, port), url in places(host).items() if port in listening}
    for name, registry in registries.enabled(host).items():
        if port := ports.get(registry.url):
            path = urllib.parse.urlsplit(registry.url).path.rstrip("/")
            env[registries.variable(name)] = f"http://{QUIET_ADDRESS}:{port}{path}/"


class Links:
    """Rewrites those that lead to `origin`. JSON may have a backslash before each slash."""

    def __init__(self, origin: Origin, place: Place) -> None:
        self.relay = Origin("http", *place)
        host = origin.authority.removesuffix(f":{origin.port}")
        port = f"(?::{origin.port})" + "?" * (origin.port == PORTS[origin.scheme])
        self._pattern = re.compile(rf"(?i){origin.scheme}:\\?/\\?/{re.escape(host)}{port}(\\?/)".encode())
        self._longest = len(self._pattern.pattern)

    def are_in(self, status: int, headers: Mapping[bytes, bytes]) -> bool:
        """Whether a body is a listing. Any other is a download, which must stay as it is."""
        plain = status == 200 and headers.get(b"content-encoding", b"identity") == b"identity"
        return plain and bool(_LISTING.search(headers.get(b"content-type", b"")))

    def whole(self, text: bytes) -> bytes:
        return self._pattern.sub(str(self.relay).encode() + rb"\1", text)

    def streamed(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for piece in pieces:
            held += piece
            ends = (link.end() for link in self._pattern.finditer(held))
            cut = max(0, len(held) - self._longest, *ends)
            yield self.whole(held[:cut])
            held = held[cut:]
        yield held
