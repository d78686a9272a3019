"""What the agent's own sandbox would have kept from a command, and Sandgate's keeps in its place.

Restrictions only ever take away from what the user's config gives. The hook works them out at each call and
stores them with the session, so they hold for the command even if the daemon is replaced in between.
"""

import contextlib
import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base.folders import within
from sandgate.config import Config, hosts
from sandgate.config.hosts import HostEntry
from sandgate.config.network import Network
from sandgate.workspace import hidden

_WILDCARD = re.compile(r"[*?[]")
_ESCAPED = re.compile(r"\[([*?[])\]")


class Restrictions(NamedTuple):
    unreadable: tuple[str, ...] = ()
    """Paths with wildcards. `anchored` makes them absolute."""
    unwritable: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    denied_hosts: tuple[str, ...] = ()
    only_hosts: tuple[str, ...] | None = None
    """If given, no other host is reached."""
    isolated: bool = False
    """The repository's other worktrees are read-only."""

    def stored(self) -> dict[str, Any]:
        changed = {name: getattr(self, name) for name in self._fields}.items()
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in changed
            if value != self._field_defaults[name]
        }

    def anchored(self, home: Path, bases: Iterable[Path]) -> "Restrictions":
        """A relative path counts from each of `bases`."""

        def absolute(patterns: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(sorted({_absolute(one, home, base) for base in bases for one in patterns}))

        return self._replace(unreadable=absolute(self.unreadable), unwritable=absolute(self.unwritable))

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return {name: env[name] for name in env if name not in self.variables} if self.variables else env

    def narrow(self, config: Config, root: Path) -> Config:
        if self == NONE:
            return config
        network = self.narrow_network(config.network)
        if self.denied_hosts and config.sandbox.backend not in ("local", "container"):
            # A provider's filter takes no exceptions, so whatever includes a denied host goes whole.
            denied = _entries(self.denied_hosts)
            kept = (entry for entry in network.entries() if not any(_common(entry, one) for one in denied))
            network = _listing(network, kept)
        hide = config.sandbox.hide + below(self.unreadable, str(root))
        return replace(config, sandbox=replace(config.sandbox, hide=hide), network=network)

    def narrow_network(self, network: Network) -> Network:
        """The hosts that both sides list."""
        if self.only_hosts is None or "*" in self.only_hosts:
            return network
        only = _entries(self.only_hosts)
        return _listing(network, filter(None, (_common(a, b) for a in network.entries() for b in only)))

    def refuses(self, host: str, port: int) -> bool:
        asked = HostEntry(host, port)
        if "*" in self.denied_hosts or any(_common(asked, one) for one in _entries(self.denied_hosts)):
            return True
        if self.only_hosts is None or "*" in self.only_hosts:
            return False
        return not any(_common(asked, one) for one in _entries(self.only_hosts))

    def keeps_unchanged(self, root: str) -> Callable[[str], bool]:
        """Tests a path within `root`."""
        return hidden.matcher(("*",) if covers(self.unwritable, root) else below(self.unwritable, root))


NONE = Restrictions()


def load(stored: Mapping[str, Any]) -> Restrictions:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    return Restrictions(**fields) if fields else NONE


def below(patterns: Iterable[str], root: str) -> tuple[str, ...]:
    """As gitignore patterns for what lies below `root`."""
    return tuple("/" + "/".join(rest) for pattern in patterns if (rest := _after(pattern, root)))


def covers(patterns: Iterable[str], folder: str) -> bool:
    """Whether one of `patterns` names `folder`, or a folder above it."""
    return any(_after(pattern, folder) == [] for pattern in patterns)


def expand(patterns: Iterable[str], folders: Iterable[str]) -> tuple[list[str], list[str]]:
    """The paths that `patterns` name, and the folders whose change could add to them.

    Wildcards are looked for only in `folders`.
    """
    wild = [pattern for pattern in patterns if _WILDCARD.search(_ESCAPED.sub("", pattern))]
    found = [_ESCAPED.sub(r"\1", pattern) for pattern in patterns if pattern not in wild]
    watched = [os.path.dirname(path) for path in found] + found
    for folder in folders if wild else ():
        names, searched = hidden.search(folder, below(wild, folder))
        found += [f"{folder}/{name}" for name in names]
        watched += searched
    return found, watched


def apart_from(paths: Iterable[str], needed: Iterable[str]) -> list[str]:
    """Those of `paths` that hold none of the folders `needed`."""
    return [path for path in paths if not any(within(folder, path) for folder in needed)]


def _absolute(pattern: str, home: Path, base: Path) -> str:
    """Links are followed as far as the first wildcard."""
    if pattern == "~" or pattern.startswith("~/"):
        base, pattern = home, pattern[2:]
    parts = Path(pattern).parts
    parts = parts[:-1] if parts[-1:] == ("**",) else parts
    plain = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    return os.path.join(glob.escape(os.path.realpath(base.joinpath(*parts[:plain]))), *parts[plain:])


def _after(pattern: str, folder: str) -> list[str] | None:
    """What is left of `pattern` in `folder`, or None if it leads elsewhere."""
    parts = list(Path(pattern).parts)
    for name in Path(folder).parts:
        if not parts or parts[0] == "**":
            break
        if not fnmatch.fnmatchcase(name, parts.pop(0)):
            return None
    return parts


def _entries(texts: Iterable[str]) -> list[HostEntry]:
    """What is not a host names none."""
    found = []
    for text in texts:
        with contextlib.suppress(ValueError):
            found.append(hosts.entry(text))
    return found


def _common(one: HostEntry, other: HostEntry) -> HostEntry | None:
    """What both entries cover."""
    if None not in (one.port, other.port) and one.port != other.port:
        return None
    for wide, narrow in ((one.host, other.host), (other.host, one.host)):
        if wide == narrow or (wide.startswith("*.") and narrow.endswith(wide[1:])):
            return HostEntry(narrow, one.port or other.port)
    return None


def _listing(network: Network, entries: Iterable[HostEntry]) -> Network:
    mode = "allowlist" if network.mode == "public" else network.mode
    return replace(network, mode=mode, allow=tuple(dict.fromkeys(map(str, entries))))
