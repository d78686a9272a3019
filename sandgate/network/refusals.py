"""The hosts that sandboxes were lately refused, and that a grant would open: `network/refused.json`."""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from sandgate.base import safefs
from sandgate.base.folders import Folders

_FILE = "refused.json"
_VERSION = 1
_MOST = 100
_LIFETIME_SECONDS = 24 * 3600


@dataclass(frozen=True)
class RefusedHost:
    host: str
    """As `sandgate allow` takes it."""
    root: str
    """The workspace."""
    session: str = ""
    created: float = field(default_factory=time.time, compare=False)


def listed(folders: Folders) -> list[RefusedHost]:
    """Oldest first."""
    with safefs.PrivateFolder(folders.state / "network") as folder:
        return _parse(folder.read(_FILE))


def add(folders: Folders, new: RefusedHost) -> None:
    with _editing(folders) as known:
        known[:] = [*(one for one in known if one != new), new][-_MOST:]


def remove(folders: Folders, old: RefusedHost) -> None:
    with _editing(folders) as known:
        known[:] = [one for one in known if one != old]


@contextlib.contextmanager
def _editing(folders: Folders) -> Iterator[list[RefusedHost]]:
    with safefs.PrivateFolder(folders.state / "network") as folder, folder.locked():
        known = _parse(folder.read(_FILE))
        yield known
        folder.write(_FILE, json.dumps({"version": _VERSION, "refused": list(map(asdict, known))}).encode())


def _parse(data: bytes | None) -> list[RefusedHost]:
    """A list that cannot be read counts as empty: a host comes back with its next refusal."""
    oldest = time.time() - _LIFETIME_SECONDS
    try:
        fields = json.loads(data or b"")
        found = fields["refused"] if fields["version"] == _VERSION else []
        return [RefusedHost(**one) for one in found if one["created"] > oldest]
    except (ValueError, KeyError, TypeError):
        return []
