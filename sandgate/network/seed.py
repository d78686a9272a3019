"""Fills `network.allow` with the hosts that the user's own package managers download from."""

import base64
import contextlib
import html
import http.client
import re
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import SplitResult, unquote_to_bytes, urljoin, urlsplit

from sandgate.base import threads
from sandgate.base.folders import Folders
from sandgate.config import files, hosts
from sandgate.config.hosts import Address, HostEntry
from sandgate.network import dial, rules, sources, upstream
from sandgate.network.sources import PackageSource, User

_REQUEST_SECONDS = 4.0
_ALL_SECONDS = 8.0
_MOST_REDIRECTS = 5
_MOST_BYTES = 1 << 20
_PORTS = {"http": 80, "https": 443}


def seed(folders: Folders, env: Mapping[str, str], tools: Iterable[str] = tuple(sources.TOOLS)) -> list[str]:
    """Add the hosts to the user's config, and return them. Offline, it finds the registries alone."""
    user = User(folders, env)
    with ThreadPoolExecutor(len(sources.TOOLS)) as pool:
        answers = list(pool.map(lambda name: sources.TOOLS[name](user), tools))
    trails = [_Trail(source, user) for source in dict.fromkeys(one for some in answers for one in some)]
    # A lookup cannot be interrupted, so these threads are left behind if they are late.
    lookups = [threads.start(trail, trail.follow) for trail in trails]
    deadline = time.monotonic() + _ALL_SECONDS
    for thread in lookups:
        thread.join(max(0, deadline - time.monotonic()))
    found = sorted({str(entry) for trail in trails for entry in list(trail.entries)})
    if found:
        files.add(folders, "network", "allow", *found)
    return found


class _Trail:
    """The hosts on the way from a registry to one of its files."""

    def __init__(self, source: PackageSource, user: User) -> None:
        self.entries: list[HostEntry] = []
        self._source, self._user = source, user
        self._registry: tuple[str, str, int] | None = None
        self._kinds: set[rules.Kind] = {"public"}

    def follow(self) -> None:
        source = self._source
        with contextlib.suppress(OSError, ValueError, KeyError, http.client.HTTPException):
            if not source.sample:
                self._admit(urlsplit(source.url))
                return
            url, body = self._fetch(f"{source.url.rstrip('/')}/{source.sample}", read=bool(source.files))
            if source.files and (links := re.findall(source.files, body)):
                self._fetch(urljoin(url, html.unescape(links[-1])), read=False)

    def _admit(self, url: SplitResult) -> tuple[str, int, list[Address]]:
        """Record the entries that `url` needs. Raises ValueError if it is not to be visited."""
        host, port = hosts.normal(url.hostname or ""), url.port or _PORTS[url.scheme]
        if first := self._registry is None:
            self._registry = (url.scheme, host, port)
            self.entries.append(rules.needed(host, port))
        addresses = dial.resolve(host)
        kinds = set(map(rules.kind, addresses))
        # The user chose the registry. A server chose the rest, and may not point further inward than it is.
        if first:
            self._kinds |= kinds
        if "link-local" in kinds or not kinds <= self._kinds:
            raise ValueError("an address that only the user may allow")
        self.entries.append(rules.needed(host, port))
        self.entries += [rules.needed(host, port, address) for address in addresses]
        return host, port, addresses

    def _fetch(self, url: str, *, read: bool) -> tuple[str, str]:
        """The URL that redirects end at, and the start of its text."""
        for _ in range(_MOST_REDIRECTS):
            with contextlib.closing(self._request(urlsplit(url))) as connection:
                with connection.getresponse() as response:
                    place = response.getheader("Location")
                    if response.status // 100 != 3 or not place:
                        return url, response.read(_MOST_BYTES).decode(errors="replace") if read else ""
                url = urljoin(url, place)
        return url, ""

    def _request(self, url: SplitResult) -> http.client.HTTPConnection:
        host, port, addresses = self._admit(url)
        env, folders, plain = self._user.env, self._user.folders, url.scheme == "http"
        here = any(rules.kind(address) == "loopback" for address in addresses)
        via = None if here else upstream.choose(url.scheme, host, port, env, folders)
        link = dial.reach(host, port, addresses, via, plain=plain, seconds=_REQUEST_SECONDS)
        connection = http.client.HTTPConnection(host, port)
        connection.sock = link.sock
        authority = str(HostEntry(host, url.port))
        headers = {"Host": authority, "User-Agent": "sandgate", "Accept": "*/*"}
        headers |= {name.decode(): value.decode() for name, value in link.proxy_headers or ()}
        login = urlsplit(self._source.url)
        if login.username and (url.scheme, host, port) == self._registry:
            pair = unquote_to_bytes(f"{login.username}:{login.password or ''}")
            headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        try:
            if not plain:
                context = upstream.tls_context(upstream.bundles(env, folders))
                connection.sock = context.wrap_socket(link.sock, server_hostname=host)
            whole = link.proxy_headers is not None
            connection.request("GET", f"http://{authority}{target}" if whole else target, headers=headers)
        except BaseException:
            connection.close()
            raise
        return connection
