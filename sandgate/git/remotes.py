"""Works out, from git's settings, which repositories a remote's name or a URL stands for."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

from sandgate.config import hosts

Settings = tuple[tuple[str, str], ...]
"""Keys as `git config --list` spells them, with their values, in the order that git reads them."""

_LONGEST_URL = 2048
_HOST = r"(?P<host>\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_SSH_USER = r"(?:(?P<user>\w[\w.+@-]*)@)?"
_PORT_AND_PATH = r"(?::(?P<port>\d{0,5}))?(?P<path>/[^?#]*)"
_WEB = re.compile(rf"(?P<scheme>https?)://(?:(?P<user>[^/@?#]*)@)?{_HOST}{_PORT_AND_PATH}", re.ASCII)
_SSH = re.compile(rf"(?:ssh|git\+ssh|ssh\+git)://{_SSH_USER}{_HOST}{_PORT_AND_PATH}", re.ASCII)
_SCP = re.compile(rf"{_SSH_USER}{_HOST}:(?!:|//)(?P<path>[^-].*)", re.ASCII)
_WEB_PORTS = {"http": 80, "https": 443}
_NEEDS_OWN_TLS = ("sslcert", "sslkey", "cookiefile", "emptyauth", "pinnedpubkey", "proxy")


@dataclass(frozen=True)
class Repository:
    """A repository that is reached over HTTP, HTTPS or ssh."""

    scheme: str
    host: str
    port: int | None
    """None for the usual one."""
    path: str
    """As git sends it."""
    user: str = ""
    """Only for ssh."""
    login: str = field(default="", compare=False, repr=False)
    """What stands before the `@` of an HTTP URL."""

    @classmethod
    def parse(cls, url: str) -> "Repository | None":
        """None for a path, and for any other protocol."""
        if len(url) > _LONGEST_URL or not url.isprintable():
            return None
        if not (found := _WEB.fullmatch(url) or _SSH.fullmatch(url) or _SCP.fullmatch(url)):
            return None
        parts = found.groupdict(default="")
        host, path, port = parts["host"].strip("[]"), parts["path"], int(parts.get("port") or 0) or None
        if port and port > 65535:
            return None
        try:
            normal = hosts.normal(host)
        except ValueError:
            return None
        if scheme := parts.get("scheme"):
            port = None if port == _WEB_PORTS[scheme] else port
            return cls(scheme, normal, port, path.rstrip("/"), login=parts["user"])
        if found.re is _SSH:
            path = unquote(path[1:] if path.startswith("/~") else path)
        return cls("ssh", host, port, path, parts["user"]) if path.isprintable() else None

    @property
    def authority(self) -> str:
        return str(hosts.HostEntry(self.host, self.port))

    @property
    def url(self) -> str:
        """Without a login. `parse` reads it back."""
        if self.scheme != "ssh":
            return f"{self.scheme}://{self.authority}{self.path}"
        user = f"{self.user}@" if self.user else ""
        if self.port is None:
            return f"{user}{f'[{self.host}]' if ':' in self.host else self.host}:{self.path}"
        return f"ssh://{user}{self.authority}/{self.path.removeprefix('/').replace('%', '%25')}"

    def shares_server(self, known: "Repository") -> bool:
        """It is at the same place, or at that host's usual port for HTTPS or ssh."""
        usual = self.port is None and self.scheme != "http"
        return self.host == known.host and (usual or (self.scheme, self.port) == (known.scheme, known.port))

    def covers(self, asked: "Repository") -> bool:
        """Servers add a missing `.git`, and a container's copy of a URL has lost its user."""
        same = (self.scheme, self.host, self.port) == (asked.scheme, asked.host, asked.port)
        own = self.path.strip("/")
        return same and asked.user in (self.user, "") and asked.path.strip("/") in (own, f"{own}.git")


@dataclass(frozen=True)
class GitSettings:
    """The user's own settings for one repository: the global ones, then the repository's."""

    entries: Settings = ()
    changed: frozenset[str] = frozenset()
    """The names of the remotes that a sandbox added or changed, which `entries` has no word of."""

    def all(self, key: str) -> list[str]:
        return [value for name, value in self.entries if name == key]

    def get(self, key: str, default: str = "") -> str:
        return (self.all(key) or [default])[-1]

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() in ("true", "yes", "on", "1")

    def named(self, section: str, variable: str) -> list[tuple[str, str]]:
        """Each subsection that sets `variable`, with the value."""
        start, end = f"{section}.", f".{variable}"
        return [
            (key[len(start) : -len(end)], value)
            for key, value in self.entries
            if key.startswith(start) and key[len(start) :].endswith(end)
        ]

    def remotes(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.named("remote", "url")))

    def urls(self, remote: str, *, push: bool = False) -> list[str]:
        """Where git connects for a remote's name, or for a URL in its place."""
        if push and (own := self.all(f"remote.{remote}.pushurl")):
            return [self.rewritten(url) for url in own]
        return [self.rewritten(url, push=push) for url in self.all(f"remote.{remote}.url") or [remote]]

    def rewritten(self, url: str, *, push: bool = False) -> str:
        for variable in ("pushinsteadof", "insteadof") if push else ("insteadof",):
            if rules := [
                (base, start) for base, start in self.named("url", variable) if url.startswith(start)
            ]:
                base, start = max(rules, key=lambda rule: len(rule[1]))
                return base + url[len(start) :]
        return url

    def written_urls(self) -> list[str]:
        """Those of the remotes and the submodules, before any is rewritten."""
        remotes = [url for _, url in (*self.named("remote", "url"), *self.named("remote", "pushurl"))]
        submodules = [url for _, url in self.named("submodule", "url")]
        return [*remotes, *(full for url in submodules for full in absolute(url, remotes))]

    def for_url(self, section: str, variable: str, repository: Repository) -> list[str]:
        """The values of a key such as `http.URL.extraHeader` that apply, the most specific last."""
        found = [("", value) for value in self.all(f"{section}.{variable}")]
        for url, value in self.named(section, variable):
            scope = Repository.parse(f"{url}/")
            if scope and f"{repository.url}/".startswith(f"{scope.url}/"):
                found.append((scope.path + "/", value))
        return [value for _, value in sorted(found, key=lambda pair: len(pair[0]))]

    def carried(self, url: str) -> Repository | None:
        """The repository, if the gateway can reach it as the user's git would."""
        repository = Repository.parse(url)
        if repository is None or repository.scheme == "ssh":
            return repository
        special = any(any(self.for_url("http", variable, repository)) for variable in _NEEDS_OWN_TLS)
        unverified = self.for_url("http", "sslverify", repository)[-1:] in (["false"], ["no"], ["off"], ["0"])
        return None if special or unverified else repository


def absolute(url: str, bases: Iterable[str]) -> list[str]:
    """A submodule's URL may be relative to that of a remote."""
    if not url.startswith(("./", "../")):
        return [url]
    found = (re.fullmatch(r"(\w+://[^/]*/|[^/:]+:/?)(.*)", base) for base in bases)
    return [base[1] + posixpath.normpath(f"/{base[2].lstrip('/')}/{url}")[1:] for base in found if base]
