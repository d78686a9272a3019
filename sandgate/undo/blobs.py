"""File contents by SHA-256, each stored once.

A small file is one blob. A large one is cut into blocks, which are blobs too, so a new version adds only the
blocks that differ. Its row in `lists` names sections, and each section's row names blocks; versions share
the sections that are equal. Version 2 of the store kept a large file as one blob, which may be the beginning
of another. Those are still read, and give way to blocks when their content is next seen.

Content is written before the row that names it, and checked against its digest when it is read. The index
is never taken at its word: content counts as stored only if the stored bytes equal it, so seeing it again
replaces a damaged copy. All but `sync` needs the timeline's lock.
"""

import contextlib
import functools
import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.undo import schema
from sandgate.undo.packs import Extent, Packs
from sandgate.undo.siblings import SiblingHistories

_SMALL = 128 << 10
_BLOCK = 64 << 10
_DIGEST = 32
_SECTION = 64 * _DIGEST
_PIECE = 1 << 20
_MOST_UNWRITTEN_ROWS = 100_000
_WORTH_SHARING = 32 << 10
"""A snapshot that adds less than this does not open the other worktrees' indexes."""
_EXTENTS = f"""SELECT pack, size, digest FROM blobs WHERE size <= {_SMALL} UNION ALL
    SELECT pack, max(size), digest FROM blobs WHERE size > {_SMALL} GROUP BY pack, start"""
"""The blobs that take room: all but those that are the beginning of another."""


class Damaged(SandgateError):
    def __init__(self) -> None:
        super().__init__("its stored copy is missing or damaged")


class Blobs:
    def __init__(self, folder: safefs.PrivateFolder, database: sqlite3.Connection) -> None:
        self._place, self._database, self._packs = folder.path, database, Packs(folder)
        self.bytes = int(database.execute(f"SELECT coalesce(sum(size), 0) FROM ({_EXTENTS})").fetchone()[0])
        """The room that all blobs take."""
        self.added = 0
        """How many files were handed in, for showing progress."""
        self.sync = self._packs.sync
        self._empty = not self.bytes
        self._new: dict[bytes, Extent] = {}
        self._new_lists: dict[bytes, bytes] = {}
        self._missed = 0
        self._siblings: SiblingHistories | None = None

    def close(self) -> None:
        """What was added and not flushed is lost."""
        self._packs.discard()
        self._leave_siblings()

    def _leave_siblings(self) -> None:
        if self._siblings is not None:
            self._siblings.close()
        self._siblings, self._missed = None, 0

    def bytes_besides(self, digests: str) -> int:
        """The room that all blobs take, less that of the contents which the query `digests` names."""
        parts = self._parts_of(digests)
        rows = self._database.execute(
            f"SELECT digest, size FROM ({_EXTENTS}) WHERE digest NOT IN ({digests})"
        )
        return sum(size for digest, size in rows if digest not in parts)

    def add(self, fd: int, size: int) -> tuple[bytes, int]:
        """Keep an open file. The digest is of the bytes kept, even if the file is changing."""
        self.added += 1
        return self._add(functools.partial(os.pread, fd), size)

    def add_bytes(self, data: bytes) -> bytes:
        return self._add(lambda length, offset: data[offset : offset + length], len(data))[0]

    def _add(self, read: Callable[[int, int], bytes], size: int) -> tuple[bytes, int]:
        data = read(size if size <= _SMALL else _BLOCK, 0)
        if size <= _SMALL:
            return self._keep(data), len(data)
        hasher, blocks, length = hashlib.sha256(), [], 0
        while data:
            hasher.update(data)
            blocks.append(self._keep(data, compress=True))
            length += len(data)
            data = read(min(_BLOCK, size - length), length)
        if len(blocks) > 1:
            # Another hash, so that no file's content can have a section's name.
            sections = [(hashlib.blake2s(one).digest(), one) for one in _cut(b"".join(blocks), _SECTION)]
            self._new_lists.update(sections)
            self._new_lists[hasher.digest()] = b"".join(name for name, _ in sections)
        return hasher.digest(), length

    def flush(self) -> None:
        """Write out what was added, within the caller's transaction."""
        self._write_rows()
        lists, self._new_lists = self._new_lists, {}
        if lists:
            self._database.executemany(
                "INSERT INTO lists VALUES (?, ?)"
                " ON CONFLICT (digest) DO UPDATE SET parts = excluded.parts WHERE parts != excluded.parts",
                lists.items(),
            )
            self._database.executemany(f"DELETE FROM blobs WHERE digest = ? AND size > {_SMALL}", zip(lists))
        self._leave_siblings()

    def pieces(self, digest: bytes) -> Iterator[bytes]:
        """Raises Damaged, at the latest after the last piece."""
        hasher = hashlib.sha256()
        for extent in self._extents(digest):
            piece = self._packs.read(extent)
            hasher.update(piece)
            yield piece
        if hasher.digest() != digest:
            raise Damaged

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.pieces(digest))

    def damaged(self, digests: str) -> set[bytes]:
        """Which of the contents that the query `digests` names cannot be read. It reads each blob once."""
        sound: dict[bytes, bool] = {}

        def check(digest: bytes) -> bool:
            if digest not in sound:
                if parts := self._list(digest):
                    sound[digest] = all(map(check, parts))
                else:
                    hasher = hashlib.sha256()
                    for extent in self._extents(digest):
                        hasher.update(self._packs.read(extent))
                    sound[digest] = hasher.digest() == digest
            return sound[digest]

        return {
            digest for (digest,) in self._database.execute(digests).fetchall() if digest and not check(digest)
        }

    def collect(self, wanted: str) -> None:
        """Drop every content that the query `wanted` does not name, and free the room."""
        with self._database:
            self.flush()
            parts = self._parts_of(wanted)
            for table in ("blobs", "lists"):
                rows = self._database.execute(f"SELECT digest FROM {table} WHERE digest NOT IN ({wanted})")
                unwanted = [row for row in rows if row[0] not in parts]
                self._database.executemany(f"DELETE FROM {table} WHERE digest = ?", unwanted)
        used = dict(self._database.execute(f"SELECT pack, sum(size) FROM ({_EXTENTS}) GROUP BY pack"))
        whole = {pack for (pack,) in self._database.execute(f"SELECT pack FROM blobs WHERE size > {_SMALL}")}
        self.bytes = sum(used.values())
        self._packs.begin_another()
        packs = self._packs.listing()
        # Unused packs go first, to make room for moving the others' remains.
        for pack in sorted(packs.keys() - whole, key=lambda pack: used.get(pack, 0)):
            # Each history that shares a pack would move out a copy of its own.
            if used.get(pack, 0) * packs[pack].st_nlink * 4 <= packs[pack].st_size * 3:
                if pack in used:
                    self._move_out(pack)
                self._sync_index()
                self._packs.remove(pack)

    def _move_out(self, pack: int) -> None:
        query = "SELECT digest, pack, start, size, compressed FROM blobs WHERE pack = ? ORDER BY start"
        with self._database:
            for digest, *row in self._database.execute(query, (pack,)).fetchall():
                extent = Extent(*row)
                self._new[digest] = self._packs.append(self._packs.stored(extent), extent.compressed)
            self.flush()
            self.sync()

    def _sync_index(self) -> None:
        """Before a pack leaves the disk, so that a power cut cannot bring back rows that name it.

        A checkpoint would not do: beside a reader or another checkpoint, it may leave the log unsynced.
        SQLite holds no lock on the log's file, so closing it here drops none.
        """
        self.sync()
        with (
            contextlib.suppress(FileNotFoundError),
            safefs.closing(safefs.open_regular(f"{self._place}/{schema.FILE}-wal")) as log,
        ):
            os.fsync(log)

    def _keep(self, data: bytes, *, compress: bool = False) -> bytes:
        digest = hashlib.sha256(data).digest()
        old = self._extent(digest)
        if old is None or self._packs.read(old) != data:
            append = self._packs.append_compressed if compress else self._packs.append
            new = self._new[digest] = self._shared(digest, data) or append(data)
            self.bytes += new.size - (old.size if old else 0)
            if len(self._new) >= _MOST_UNWRITTEN_ROWS and not self._database.in_transaction:
                with self._database:
                    self._write_rows()
        return digest

    def _shared(self, digest: bytes, data: bytes) -> Extent | None:
        if self._siblings is None:
            self._missed += len(data)
            if self._missed < _WORTH_SHARING:
                return None
            self._siblings = SiblingHistories(self._place, first=self._empty)
        for history, extent in self._siblings.find(digest) if self._siblings.indexes else ():
            self._packs.share(history, extent.pack)
            if self._packs.read(extent) == data:
                return extent
        return None

    def _write_rows(self) -> None:
        self._packs.flush()
        if self._new:
            rows = ((digest, *self._new[digest]) for digest in sorted(self._new))
            self._database.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?, ?)", rows)
            self._new, self._empty = {}, False
        self._packs.keep()

    def _extent(self, digest: bytes) -> Extent | None:
        if digest in self._new or self._empty:
            return self._new.get(digest)
        row = self._database.execute(schema.EXTENT, (digest,)).fetchone()
        return Extent(*row) if row else None

    def _list(self, digest: bytes) -> list[bytes]:
        if digest in self._new_lists:
            return _cut(self._new_lists[digest], _DIGEST)
        row = self._database.execute("SELECT parts FROM lists WHERE digest = ?", (digest,)).fetchone()
        return _cut(row[0], _DIGEST) if row else []

    def _extents(self, digest: bytes) -> Iterator[Extent]:
        """Where a content lies, in order. What is missing is left out."""
        if parts := self._list(digest):
            for part in parts:
                yield from self._extents(part)
        elif extent := self._extent(digest):
            for offset in range(0, extent.size, _PIECE):  # Only a large file of version 2 takes several.
                yield extent._replace(start=extent.start + offset, size=min(_PIECE, extent.size - offset))

    def _parts_of(self, digests: str) -> set[bytes]:
        """The sections and blocks of the contents that the query names."""
        rows = self._database.execute(f"SELECT parts FROM lists WHERE digest IN ({digests})")
        sections = {section for (parts,) in rows for section in _cut(parts, _DIGEST)}
        return sections | {block for section in sections for block in self._list(section)}


def _cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
