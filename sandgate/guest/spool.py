"""Keeps long output in files inside the sandbox, for a client that shows only its head and tail."""

from __future__ import annotations

import contextlib
import os

from sandgate import wire

FOLDER = "/tmp/.sandgate-output"
LARGEST = 100 << 20
_FILES_KEPT = 20
_SUFFIXES = {wire.STDOUT: "stdout", wire.STDERR: "stderr"}


def path(name: str, kind: bytes) -> str:
    return f"{FOLDER}/{name}.{_SUFFIXES[kind]}"


class Spool:
    """A stream gets its file once it has more than `beyond` bytes."""

    def __init__(self, name: str, beyond: int) -> None:
        self._name, self._beyond = name, beyond
        self._held = dict.fromkeys(_SUFFIXES, b"")
        self._sizes = dict.fromkeys(_SUFFIXES, 0)

    def add(self, kind: bytes, data: bytes) -> None:
        before = self._sizes[kind]
        data = data[: LARGEST - before]
        self._sizes[kind] += len(data)
        self._held[kind] += data
        if data and self._sizes[kind] > self._beyond:
            data, self._held[kind] = self._held[kind], b""
            with contextlib.suppress(OSError):  # A full /tmp must not stop the command.
                if before <= self._beyond:
                    _make_room()
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
                with open(os.open(path(self._name, kind), flags, 0o600), "wb") as file:
                    file.write(data)


def _make_room() -> None:
    os.makedirs(FOLDER, 0o700, exist_ok=True)
    paths = [os.path.join(FOLDER, name) for name in os.listdir(FOLDER)]
    for old in sorted(paths, key=lambda found: os.lstat(found).st_mtime)[: 1 - _FILES_KEPT]:
        os.unlink(old)
