"""A batch of changes, in either direction: compressed frames, a header and then the content for each path."""

from __future__ import annotations

import hashlib
import io
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from sandgate import wire
from sandgate.guest.remote import protocol
from sandgate.guest.remote.tree import FILE, FOLDER, LINK, State, folder_state

_IN_MEMORY = 4 << 20
OVERHEAD = 1024
"""What each path counts for against a limit, besides its content."""


class BatchChange(NamedTuple):
    tree: str
    path: str
    new: State | None
    old: State | None = None
    """What both sides last agreed on."""
    mtime_ns: int = 0
    displaced: bool = False
    """The host's version has already replaced this one."""


class BatchWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self._file = file
        self._deflate = zlib.compressobj(1)

    def add(self, change: BatchChange, content: IO[bytes] | None = None) -> State | None:
        """Returns the state of what was really written: the file may have changed since it was seen."""
        self.count += 1
        if content is None or change.new is None:
            self._write(protocol.ANSWER, protocol.pack(change))
            return change.new
        if not isinstance(content, io.BytesIO):
            change = change._replace(mtime_ns=os.fstat(content.fileno()).st_mtime_ns)
        self._write(protocol.ANSWER, protocol.pack(change))
        digest, left = hashlib.sha256(), content.seek(0, os.SEEK_END)
        content.seek(0)
        while data := content.read(min(left, 1 << 20)):  # A log that keeps growing is cut here.
            left -= len(data)
            digest.update(data)
            self._write(protocol.DATA, data)
        self._write(protocol.END, b"")
        assert change.new is not None
        return change.new._replace(content=digest.hexdigest())

    def finish(self) -> None:
        self._file.write(self._deflate.flush())
        self._file.flush()

    def _write(self, kind: bytes, payload: bytes) -> None:
        self._file.write(self._deflate.compress(wire.frame(kind, payload)))


def read(file: IO[bytes], limit: float = float("inf")) -> Iterator[tuple[BatchChange, IO[bytes]]]:
    """Each change with its content. Raises ValueError if it is malformed, or unpacks beyond `limit`."""
    frames = protocol.frames(_inflated(file, limit))
    try:
        for count, (_, header) in enumerate(frames):
            if count * OVERHEAD > limit:
                raise ValueError("it names too many paths")
            change = _change(*json.loads(header))
            with tempfile.SpooledTemporaryFile(_IN_MEMORY) as content:
                if change.new is not None and change.new.kind == FILE:
                    digest = hashlib.sha256()
                    while (found := next(frames, (b"", b"")))[0] == protocol.DATA:
                        digest.update(found[1])
                        content.write(found[1])
                    if found[0] != protocol.END:
                        raise ValueError("it ends within a file")
                    content.seek(0)
                    change = change._replace(new=change.new._replace(content=digest.hexdigest()))
                yield change, content
    except (TypeError, RecursionError, ConnectionError, zlib.error) as error:
        raise ValueError(f"it is malformed ({error})") from None


def parse_state(fields: Any) -> State | None:
    if fields is None:
        return None
    kind, mode, content = fields
    if kind not in (FILE, FOLDER, LINK) or not isinstance(content, str):
        raise ValueError("it holds something that is no file, folder or link")
    return folder_state(mode) if kind == FOLDER else State(kind, mode & 0o777, content)


def _change(tree: Any, path: Any, new: Any, old: Any, mtime_ns: Any, displaced: Any) -> BatchChange:
    if not (isinstance(tree, str) and isinstance(path, str) and isinstance(mtime_ns, int)):
        raise ValueError("it has a malformed header")
    return BatchChange(tree, path, parse_state(new), parse_state(old), mtime_ns, bool(displaced))


def _inflated(file: IO[bytes], limit: float) -> Iterator[bytes]:
    inflate = zlib.decompressobj()
    while not inflate.eof:
        packed = inflate.unconsumed_tail or file.read(wire.CHUNK)
        data = inflate.decompress(packed, 1 << 18)
        if not (packed or data):
            raise ValueError("it is cut short")
        limit -= len(data)
        if limit < 0:
            raise ValueError("it is too large")
        yield data
