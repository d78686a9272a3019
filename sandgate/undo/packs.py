"""The files that hold a history's contents, end to end.

A pack is only ever appended to, by the one `Packs` that began it, and its name is random. Histories can
therefore share a pack by a hard link, each with an index of its own, and the file system frees it when the
last has let go. All but `sync` needs the timeline's lock.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import zstandard

from sandgate.base import safefs

SUFFIX = ".pack"
_BUFFER_BYTES = 1 << 20
_PACK_BYTES = 64 << 20


class Extent(NamedTuple):
    pack: int
    start: int
    size: int
    """In the pack."""
    compressed: bool = False


class Packs:
    def __init__(self, folder: safefs.PrivateFolder) -> None:
        self._folder = folder
        self._buffer = bytearray()
        self._unsynced: set[int] = set()
        self._unnamed: dict[int, int] = {}
        """Where the bytes that no row names yet begin, by pack."""
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        self.begin_another()

    def begin_another(self) -> None:
        """The buffer must be empty."""
        self._pack, self._length = int.from_bytes(os.urandom(7)), 0

    def append(self, data: bytes, compressed: bool = False) -> Extent:
        extent = Extent(self._pack, self._length + len(self._buffer), len(data), compressed)
        self._buffer += data
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()
        return extent

    def append_compressed(self, data: bytes) -> Extent:
        """Unless that saves under an eighth."""
        smaller = self._compressor.compress(data)
        return self.append(smaller, True) if len(smaller) * 8 < len(data) * 7 else self.append(data)

    def flush(self) -> None:
        if self._buffer:
            self._unsynced.add(self._pack)
            self._unnamed.setdefault(self._pack, self._length)
            with open(self._open(self._pack, os.O_WRONLY | os.O_CREAT), "wb") as file:
                file.seek(self._length)
                file.write(self._buffer)
            self._length += len(self._buffer)
            self._buffer = bytearray()
        if self._length > _PACK_BYTES:
            self.begin_another()

    def keep(self) -> None:
        """The index now names all that was appended."""
        self._unnamed = {}

    def discard(self) -> None:
        """Free what was appended since `keep`, as after a snapshot that did not fit."""
        for pack, length in self._unnamed.items():
            with contextlib.suppress(OSError), safefs.closing(self._open(pack, os.O_WRONLY)) as fd:
                os.ftruncate(fd, length) if length else self.remove(pack)
        self._unnamed, self._buffer = {}, bytearray()
        self.begin_another()

    def sync(self) -> None:
        while self._unsynced:
            with (
                contextlib.suppress(FileNotFoundError, KeyError),
                safefs.closing(self._open(self._unsynced.pop())) as fd,
            ):
                os.fsync(fd)

    def stored(self, extent: Extent) -> bytes:
        """The bytes as they lie in the pack. Fewer, if it has lost some."""
        pack, start, size, _ = extent
        if pack == self._pack and start >= self._length:
            return bytes(self._buffer[start - self._length : start - self._length + size])
        try:
            fd = self._open(pack)
        except FileNotFoundError:
            return b""
        try:
            return os.pread(fd, size, start)
        finally:
            os.close(fd)

    def read(self, extent: Extent) -> bytes:
        """What was appended, or other bytes if it is damaged."""
        data = self.stored(extent)
        try:
            # A stream, since a damaged header may claim any size.
            return self._decompressor.decompressobj().decompress(data) if extent.compressed else data
        except zstandard.ZstdError:
            return b""

    def share(self, history: Path, pack: int) -> None:
        """Link another history's pack into this one, if that can be done."""
        with contextlib.suppress(OSError):
            os.link(history / _name(pack), _name(pack), dst_dir_fd=self._folder.fd, follow_symlinks=False)
            self._unsynced.add(pack)

    def listing(self) -> dict[int, os.stat_result]:
        names = [name for name in self._folder.names() if name.endswith(SUFFIX)]
        return {int(name.removesuffix(SUFFIX)): os.stat(name, dir_fd=self._folder.fd) for name in names}

    def remove(self, pack: int) -> None:
        self._folder.remove(_name(pack))

    def _open(self, pack: int, flags: int = os.O_RDONLY) -> int:
        return safefs.open_regular(_name(pack), self._folder.fd, flags)


def _name(pack: int) -> str:
    return f"{pack}{SUFFIX}"
