"""Reads from git's index what leads git beyond a repository's own files."""

import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from sandgate.base import safefs, stamps

_LARGEST = 512 << 20
_HEADER = 12
_GITLINK = 0xE
_USUAL_GITLINK = b"\0\0\xe0\0"


class IndexEntry(NamedTuple):
    kind: int
    name: bytes
    staged: bytes
    """Its mode, hash and flags."""
    end: int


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
            data = safefs.read(path, limit=_LARGEST)
            own = list(entries(data, hash_size))
            link = _extension(data, own[-1].end if own else _HEADER, hash_size, b"link")
            shared = _shared_names(os.path.dirname(path), link, hash_size)
            # An entry that replaces a shared one has no name of its own.
            return frozenset(map(os.fsdecode, filter(None, [*(one.name for one in own), *shared])))
    return frozenset()


def _extension(data: bytes, position: int, hash_size: int, wanted: bytes) -> bytes:
    """Empty if there is none. `position` is the end of the entries."""
    while position + 8 <= len(data) - hash_size:
        end = position + 8 + int.from_bytes(data[position + 4 : position + 8])
        if data[position : position + 4] == wanted:
            return data[position + 8 : end]
        position = end
    return b""


def _shared_names(git_dir: str, link: bytes, hash_size: int) -> list[bytes]:
    """What a split index keeps of the shared one. `link` is that one's hash, then a bitmap of deletions."""
    if not any(link[:hash_size]):
        return []
    data = safefs.read(os.path.join(git_dir, f"sharedindex.{link[:hash_size].hex()}"), limit=_LARGEST)
    deleted = itertools.chain(_bits(link[hash_size:]), itertools.repeat(0))
    return [one.name for one, gone in zip(entries(data, hash_size), deleted, strict=False) if not gone]


def _bits(bitmap: bytes) -> Iterator[int]:
    """Unpacks EWAH: a marker gives a run of equal words, and how many literal words follow it."""
    end = min(len(bitmap), 8 + 8 * int.from_bytes(bitmap[4:8]))
    words = (int.from_bytes(bitmap[at : at + 8]) for at in range(8, end, 8))
    for marker in words:
        yield from itertools.repeat(marker & 1, 64 * (marker >> 1 & 0xFFFFFFFF))
        for word in itertools.islice(words, marker >> 33):
            yield from (word >> bit & 1 for bit in range(64))


@functools.lru_cache(maxsize=512)
def _gitlinks(path: str, stamp: stamps.Stamp) -> tuple[str, ...]:
    try:
        data = safefs.read(path, limit=_LARGEST)
    except OSError:
        return ()
    for hash_size in (20, 32) if _USUAL_GITLINK in data else ():
        with contextlib.suppress(ValueError, IndexError):
            return tuple(os.fsdecode(one.name) for one in entries(data, hash_size) if one.kind == _GITLINK)
    return ()


def meaning(data: bytes) -> bytes:
    """A digest of what an index stages. One that is not fully understood stands for itself."""
    # In a split index, an extension says which shared entries count.
    for hash_size in () if b"link\0\0" in data[-(1 << 16) :] else (20, 32):
        with contextlib.suppress(ValueError, IndexError):
            data = b"\0".join(one.staged + one.name for one in entries(data, hash_size))
            break
    return hashlib.sha256(data).digest()


def entries(data: bytes, hash_size: int) -> Iterator[IndexEntry]:
    """See gitformat-index(5)."""
    version, position, name = int.from_bytes(data[4:8]), _HEADER, b""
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
        kind = data[position + 26] >> 4
        position = end + 1 if version == 4 else position + ((end - position + 8) & ~7)
        yield IndexEntry(kind, name, staged, position)
