"""File contents by SHA-256, each stored once. Small ones share a pack; a large one is a pack of its own.

A large file that only grows, as a log does, grows its pack: its earlier versions are that pack's beginning.
Content is written before the row that names it, and checked against its digest when it is read. All but
`sync` needs the timeline's lock.
"""

import contextlib
import fcntl
import hashlib
import os
import sqlite3
import sys
from collections.abc import Iterator

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.workspace import snapshot

SCHEMA = "CREATE TABLE blobs (digest BLOB PRIMARY KEY, pack INT, start INT, size INT) WITHOUT ROWID;"
_SMALL = 128 << 10
_EXTENTS = f"""SELECT pack, size, digest FROM blobs WHERE size <= {_SMALL} UNION ALL
    SELECT pack, max(size), digest FROM blobs WHERE size > {_SMALL} GROUP BY pack, start"""
"""The blobs that take room: all but those that are the beginning of another."""
_PIECE = 1 << 20
_PACK_BYTES = 64 << 20
_FICLONE = 0x40049409


class Damaged(SandgateError):
    def __init__(self) -> None:
        super().__init__("its stored copy is missing or damaged")


class Blobs:
    def __init__(self, folder: safefs.PrivateFolder, database: sqlite3.Connection) -> None:
        self._folder, self._database = folder, database
        self.bytes = self.bytes_besides("")
        self.added = 0
        """How many files were handed in, for showing progress."""
        self._empty = not self.bytes
        self._new: dict[bytes, tuple[int, int, int]] = {}
        self._pack, self._length, self._buffer = _new_pack(), 0, bytearray()
        self._unsynced: set[int] = set()
        self._latest: dict[int, tuple[bytes, int, int]] = {}
        """The digest, pack and size of what each large file last added, by inode."""

    def bytes_besides(self, digests: str) -> int:
        """The room that all blobs take, less those that the query `digests` names."""
        query = f"SELECT coalesce(sum(size), 0) FROM ({_EXTENTS}) WHERE digest NOT IN ({digests})"
        return int(self._database.execute(query).fetchone()[0])

    def add(self, fd: int, size: int) -> tuple[bytes, int]:
        """Keep an open file. The digest is of the bytes kept, even if the file is changing."""
        self.added += 1
        if size > _SMALL:
            return self._extend(fd, size) or self._add_large(fd, size)
        data = os.pread(fd, size, 0)
        digest = hashlib.sha256(data).digest()
        if not self._has(digest):
            self._append(digest, data)
            self.bytes += len(data)
        return digest, len(data)

    def flush(self) -> None:
        """Write out what was added, within the caller's transaction."""
        self._write_buffer()
        rows = ((digest, *self._new[digest]) for digest in sorted(self._new))
        self._database.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?)", rows)
        self._new, self._empty = {}, False

    def sync(self) -> None:
        while self._unsynced:
            with contextlib.suppress(FileNotFoundError, KeyError), self._open(self._unsynced.pop()) as fd:
                os.fsync(fd)

    def pieces(self, digest: bytes) -> Iterator[bytes]:
        """Raises Damaged, at the latest after the last piece."""
        query = "SELECT pack, start, size FROM blobs WHERE digest = ?"
        pack, start, size = self._database.execute(query, (digest,)).fetchone() or (0, 0, 0)
        hasher = hashlib.sha256()
        if size:
            with contextlib.suppress(FileNotFoundError), self._open(pack) as fd:
                for position in range(0, size, _PIECE):
                    piece = os.pread(fd, min(_PIECE, size - position), start + position)
                    hasher.update(piece)
                    yield piece
        if hasher.digest() != digest:
            raise Damaged

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.pieces(digest))

    def collect(self, wanted: str) -> None:
        """Drop every blob that the query `wanted` does not name, and free the room."""
        with self._database:
            self.flush()
            self._database.execute(f"DELETE FROM blobs WHERE digest NOT IN ({wanted})")
        used = dict(self._database.execute(f"SELECT pack, sum(size) FROM ({_EXTENTS}) GROUP BY pack"))
        self.bytes = sum(used.values())
        self._pack, self._length, self._latest = _new_pack(), 0, {}
        # Unused packs go first, to make room for moving the others' remains.
        for pack in sorted(self._packs(), key=lambda pack: used.get(pack, 0)):
            with self._open(pack) as fd:
                if used.get(pack, 0) * 4 > os.fstat(fd).st_size * 3:
                    continue
                if pack in used:
                    self._move_out(pack, fd)
            self._folder.remove(f"{pack}.pack")

    def _move_out(self, pack: int, fd: int) -> None:
        rows = self._database.execute("SELECT digest, start, size FROM blobs WHERE pack = ?", (pack,))
        with self._database:
            for digest, start, size in rows.fetchall():
                self._append(digest, os.pread(fd, size, start))
            self.flush()
            self.sync()

    def _packs(self) -> list[int]:
        return [int(name.removesuffix(".pack")) for name in self._folder.names() if name.endswith(".pack")]

    def _has(self, digest: bytes) -> bool:
        if digest in self._new or self._empty:
            return digest in self._new
        return bool(self._database.execute("SELECT 1 FROM blobs WHERE digest = ?", (digest,)).fetchone())

    def _append(self, digest: bytes, data: bytes) -> None:
        self._new[digest] = (self._pack, self._length + len(self._buffer), len(data))
        self._buffer += data
        if len(self._buffer) >= _PIECE:
            self._write_buffer()

    def _write_buffer(self) -> None:
        if self._buffer:
            with self._open(self._pack, write=True) as fd:
                _write(fd, self._buffer, self._length)
            self._length += len(self._buffer)
            self._buffer = bytearray()
        if self._length > _PACK_BYTES:
            self._pack, self._length = _new_pack(), 0

    def _extend(self, source: int, size: int) -> tuple[bytes, int] | None:
        """None unless the file begins with what it last added."""
        inode = os.fstat(source).st_ino
        digest, pack, start = self._latest.get(inode, (b"", 0, size))
        if start >= size:
            return None
        with self._open(pack, write=True) as fd:
            digest, size = _copy(source, fd, size, start, digest)
        if not digest:
            return None
        self._keep(inode, digest, pack, size)
        self.bytes += size - start
        return digest, size

    def _keep(self, inode: int, digest: bytes, pack: int, size: int) -> None:
        self._new[digest], self._latest[inode] = (pack, 0, size), (digest, pack, size)

    def _add_large(self, source: int, size: int) -> tuple[bytes, int]:
        pack, kept = _new_pack(), False
        try:
            with self._open(pack, write=True) as fd:
                digest, size = snapshot.digest(fd, size) if _clone(source, fd) else _copy(source, fd, size)
            if kept := not self._has(digest):
                self._keep(os.fstat(source).st_ino, digest, pack, size)
                self.bytes += size
        finally:
            if not kept:
                self._folder.remove(f"{pack}.pack")
        return digest, size

    @contextlib.contextmanager
    def _open(self, pack: int, *, write: bool = False) -> Iterator[int]:
        fd = self._folder.open(f"{pack}.pack", os.O_RDWR | os.O_CREAT if write else os.O_RDONLY)
        if write:
            self._unsynced.add(pack)
        try:
            yield fd
        finally:
            os.close(fd)


def _new_pack() -> int:
    return int.from_bytes(os.urandom(7))


def _clone(source: int, target: int) -> bool:
    """Share the blocks, where the file system can."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    return False


def _copy(source: int, target: int, size: int, length: int = 0, held: bytes = b"") -> tuple[bytes, int]:
    """`target` may have `length` bytes of digest `held`. If `source` begins otherwise: no digest."""
    hasher = hashlib.sha256()
    for position in range(0, length, _PIECE):
        hasher.update(os.pread(source, min(_PIECE, length - position), position))
    if length and hasher.digest() != held:
        return b"", 0
    while length < size and (piece := os.pread(source, min(size - length, _PIECE), length)):
        hasher.update(piece)
        _write(target, piece, length)
        length += len(piece)
    return hasher.digest(), length


def _write(fd: int, data: bytes | bytearray, position: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:] if done else data, position + done)
