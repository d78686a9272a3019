"""Session files: `sessions/KEY.json` in the state folder."""

import functools
import hashlib
import json
import os
import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base import safefs
from sandgate.base.errors import SandgateError

VERSION = 1
_KEY_LENGTH = 12
_SETTLED_NS = 10**9
_ID = re.compile(r"[0-9a-f]{28}")


@dataclass
class SessionRecord:
    id: str
    """The key, which finds the file, then 64 random bits."""
    owner: str
    """An agent's name, or `user`."""
    name: str
    workspace: str
    backend: str
    config_folder: str
    created: float
    git_dir: str = ""
    common_dir: str = ""
    extra_folders: list[str] = field(default_factory=list)
    running: bool = False
    """Its sandbox was started and has not been ended on purpose."""
    started_by: str = ""
    """The version of Sandgate that started it."""
    memory: dict[str, Any] = field(default_factory=dict)
    host_calls: dict[str, int] = field(default_factory=dict)
    """How often each host tool was called."""
    restrictions: dict[str, Any] = field(default_factory=dict)
    """Its agent's, as of the last hook call."""
    version: int = VERSION

    @property
    def key(self) -> str:
        return self.id[:_KEY_LENGTH]


class _ParsedFile(NamedTuple):
    data: bytes
    record: SessionRecord
    stamp: object


class DamagedSession(Exception):
    pass


@functools.lru_cache(maxsize=256)
def key_for(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:_KEY_LENGTH]


def new_id(key: str) -> str:
    return key + os.urandom(8).hex()


def key_of(session_id: str) -> str | None:
    return session_id[:_KEY_LENGTH] if _ID.fullmatch(session_id) else None


class SessionRecords:
    def __init__(self, state: Path) -> None:
        self._path = state / "sessions"
        self._parsed: dict[str, _ParsedFile] = {}

    def stored(self) -> list[str]:
        with safefs.PrivateFolder(self._path) as folder:
            return [name.removesuffix(".json") for name in folder.names() if name.endswith(".json")]

    def read(self, key: str) -> SessionRecord | None:
        """Raises Damaged, or SandgateError for a file that was planted or is of a later version."""
        known, stamp = self._parsed.get(key), self._stamp(key)
        if known is not None and stamp is not None and stamp == known.stamp:
            return known.record  # Nothing is opened, so there is nothing to swap.
        with safefs.PrivateFolder(self._path) as folder:
            data = folder.read(f"{key}.json")
        if data is None:
            return None
        record = known.record if known is not None and known.data == data else self._parse(key, data)
        self._parsed[key] = _ParsedFile(data, record, stamp)
        return record

    def write(self, record: SessionRecord) -> None:
        data = json.dumps(asdict(record), indent=1).encode()
        with safefs.PrivateFolder(self._path) as folder, folder.locked():
            folder.write(f"{record.key}.json", data)
        self._parsed[record.key] = _ParsedFile(data, record, None)

    def written(self, key: str) -> float:
        return (self._path / f"{key}.json").lstat().st_mtime

    def remove(self, key: str) -> None:
        with safefs.PrivateFolder(self._path) as folder, folder.locked():
            folder.remove(f"{key}.json")
        self._parsed.pop(key, None)

    def _stamp(self, key: str) -> object:
        """Differs after any change to the file or its folder. None while one could share its time."""
        try:
            found = [os.lstat(path) for path in (self._path, f"{self._path}/{key}.json")]
        except OSError:
            return None
        settled = time.time_ns() - max(info.st_ctime_ns for info in found) > _SETTLED_NS
        return [(info.st_ino, info.st_ctime_ns) for info in found] if settled else None

    def _parse(self, key: str, data: bytes) -> SessionRecord:
        try:
            fields = json.loads(data)
            if fields["version"] > VERSION:
                raise SandgateError(
                    f"{self._path}/{key}.json is from a newer Sandgate. Upgrade, or remove it"
                )
            record = SessionRecord(**fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise DamagedSession from None
        example = asdict(SessionRecord("", "", "", "", "", "", 0.0))
        typed = all(type(value) is type(example[name]) for name, value in fields.items())
        if not typed or key_of(record.id) != key:
            raise DamagedSession
        return record
