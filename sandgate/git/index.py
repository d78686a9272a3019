"""Reads from git's index what leads git beyond a repository's own files."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator

from sandgate.base import safefs, stamps

_LARGEST = 512 << 20
_GITLINK = 0xE
_USUAL_GITLINK = b"\0\0\xe0\0"


def gitlinks(path: str) -> tuple[str, ...]:
    """The submodules, if git itself wrote the index. Quick where there is none: it runs after commands."""
    return _gitlinks(path, stamps.stamp(path))


def names(path: str) -> frozenset[str]:
    """The tracked files; none if the index cannot be read."""
    return _names(path, stamps.stamp(path))


@functools.lru_cache(maxsize=4)
def _names(path: str, stamp: stamps.Stamp) -> frozenset[str]:
    for hash_size in (20, 32):
        with contextlib.suppress(OSError, ValueError, IndexError):
            return frozenset(
                os.fsdecode(name) for _, name, _ in entries(safefs.read(path, limit=_LARGEST), hash_size)
            )
    return frozenset()


@functools.lru_cache(maxsize=512)
def _gitlinks(path: str, stamp: stamps.Stamp) -> tuple[str, ...]:
    try:
        data = safefs.read(path, limit=_LARGEST)
    except OSError:
        return ()
    for hash_size in (20, 32) if _USUAL_GITLINK in data else ():
        with contextlib.suppress(ValueError, IndexError):
            return tuple(os.fsdecode(name) for kind, name, _ in entries(data, hash_size) if kind == _GITLINK)
    return ()


def meaning(data: bytes) -> bytes:
    """A digest of what an index stages. One that is not fully understood stands for itself."""
    # In a split index, an extension says which shared entries count.
    for hash_size in () if b"link\0\0" in data[-(1 << 16) :] else (20, 32):
        with contextlib.suppress(ValueError, IndexError):
            data = b"\0".join(staged + name for _, name, staged in entries(data, hash_size))
            break
    return hashlib.sha256(data).digest()


def entries(data: bytes, hash_size: int) -> Iterator[tuple[int, bytes, bytes]]:
    """Each entry's type, its name, and what it stages (mode, hash, flags): see gitformat-index(5)."""
    version, position, name = int.from_bytes(data[4:8]), 12, b""
    if data[:4] != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    for _ in range(int.from_bytes(data[8:12])):
        flags = position + 40 + hash_size
        start = flags + (4 if data[flags] & 0x40 else 2)
        kept, staged = b"", data[position + 24 : position + 28] + data[position + 40 : start]
        if version == 4:
            dropped = data[start] & 0x7F
            while data[start] & 0x80 and dropped <= len(name):
                start += 1
                dropped = (dropped + 1) << 7 | data[start] & 0x7F
            start += 1
            kept = name[: max(0, len(name) - dropped)]
        end = data.index(b"\0", start)
        name = kept + data[start:end]
        if min(len(name), 0xFFF) != (data[flags] & 0xF) << 8 | data[flags + 1] or len(name) > 1 << 16:
            raise ValueError("a name has the wrong length")
        yield data[position + 26] >> 4, name, staged
        position = end + 1 if version == 4 else position + ((end - position + 8) & ~7)
