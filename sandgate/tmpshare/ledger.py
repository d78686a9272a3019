"""What a workspace's sandboxes have put in the host's /tmp, so that later ones may replace it."""

import contextlib
import json
import os
from pathlib import Path

from sandgate.base import safefs

_MOST = 20_000


def stamp(info: os.stat_result) -> list[int]:
    return [info.st_ino, info.st_size, info.st_mtime_ns]


class Ledger:
    def __init__(self, state: Path, key: str) -> None:
        self._folder, self._name = state / "tmp", f"{key}.json"
        self._changes: dict[str, list[int]] = {}
        self._entries = self._read()

    def holds(self, name: str, info: os.stat_result) -> bool:
        """Whether this is the folder that was made there, or the file just as it was written."""
        entry = self._entries.get(name)
        return entry is not None and entry == stamp(info)[: len(entry)]

    def add(self, name: str, info: os.stat_result, *, is_folder: bool = False) -> None:
        self._entries[name] = self._changes[name] = stamp(info)[: 1 if is_folder else None]

    def drop(self, name: str) -> None:
        """Another program may take the name next, and even get the same inode."""
        self._entries[name] = self._changes[name] = [-1]

    def save(self) -> None:
        if self._changes:
            with safefs.PrivateFolder(self._folder) as folder, folder.locked():
                self._entries = dict(list((self._read() | self._changes).items())[-_MOST:])
                data = json.dumps({"version": 1, "published": self._entries}).encode()
                safefs.write(self._name, folder.fd, data, sync=False)
            self._changes = {}

    def _read(self) -> dict[str, list[int]]:
        # Without it, earlier files count as a stranger's, which harms nothing.
        with (
            safefs.PrivateFolder(self._folder) as folder,
            contextlib.suppress(ValueError, KeyError, TypeError),
        ):
            return dict(json.loads(folder.read(self._name) or "")["published"])
        return {}
