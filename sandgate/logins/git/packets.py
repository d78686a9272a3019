"""Reads the list of ref updates that opens a push, and writes git's own kind of rejection.

All input is untrusted. Whatever a server might read in another way than the check did is refused.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sandgate.base.errors import Refused
from sandgate.git import refs

FLUSH = b"0000"
MOST_BYTES = 8 << 20
"""Enough for a mirror of 50,000 refs."""
_LARGEST_PACKET = 65520
_SMALL_BAND = 995
_ID = r"[0-9a-f]{40}|[0-9a-f]{64}"
_UPDATE = re.compile(rf"({_ID}) ({_ID}) (.+)")
_SHALLOW = re.compile(rf"shallow (?:{_ID})")
_CAPABILITY = re.compile(r"[!-~]+")


class RefUpdate(NamedTuple):
    old: str
    new: str
    ref: str

    @property
    def creates(self) -> bool:
        return not self.old.strip("0")

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")


@dataclass(frozen=True)
class PushRequest:
    updates: tuple[RefUpdate, ...] = ()
    """Empty if git has nothing to push, or is only probing."""
    capabilities: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Those of `git push -o`, with which some forges merge a branch or start a job."""

    def rejection(self, reasons: Mapping[str, str]) -> bytes:
        """What makes git print `! [remote rejected]` for each ref. Nothing of the push is applied."""
        other = "another ref of this push was refused"
        lines = [f"ng {one.ref} {reasons.get(one.ref, other)}\n" for one in self.updates]
        report = _section(["unpack ok\n", *lines])
        if not {"side-band", "side-band-64k"}.intersection(self.capabilities):
            return report
        pieces = (report[at : at + _SMALL_BAND] for at in range(0, len(report), _SMALL_BAND))
        return b"".join(packet(b"\1" + piece) for piece in pieces) + FLUSH


def packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


def read_push(read: Callable[[int], bytes]) -> PushRequest:
    """`read` gives as many bytes as it is asked for, or fewer at the end. No byte of the pack is taken."""
    reader = _SectionReader(read)
    lines = reader.section()
    if not (lines := [line for line in lines if not _SHALLOW.fullmatch(line)]):
        return PushRequest()
    lines[0], _, listed = lines[0].partition("\0")
    if lines[0] == "push-cert":
        raise Refused("a signed push cannot be checked. Use `git push --no-signed`")
    capabilities = tuple(filter(None, listed.split(" ")))
    updates = tuple(map(_update, lines))
    # The server takes the length of an id from this, and the ancestry check takes the hash from the length.
    size = 64 if "object-format=sha256" in capabilities else 40
    if not all(map(_CAPABILITY.fullmatch, capabilities)) or {len(i) for u in updates for i in u[:2]} != {
        size
    }:
        raise _malformed()
    # Git's own server would find this one in a longer word, and then read options that were not checked.
    if any("push-options" in name and name != "push-options" for name in capabilities):
        raise _malformed()
    options = tuple(reader.section()) if "push-options" in capabilities else ()
    if len({update.ref for update in updates}) < len(updates):
        raise _malformed()
    return PushRequest(updates, capabilities, options)


class _SectionReader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._left = read, MOST_BYTES

    def section(self) -> list[str]:
        """The lines up to a flush."""
        lines = []
        while (head := self._take(4)) != FLUSH:
            if not re.fullmatch(rb"[0-9a-f]{4}", head) or not 4 <= (size := int(head, 16)) <= _LARGEST_PACKET:
                raise _malformed()
            try:
                lines.append(self._take(size - 4).decode().removesuffix("\n"))
            except UnicodeDecodeError:
                raise _malformed() from None
            if "\n" in lines[-1]:
                raise _malformed()
        return lines

    def _take(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise Refused("this push names too many refs to check. Push them in parts")
        if len(data := self._read(size)) < size:
            raise _malformed()
        return data


def _update(line: str) -> RefUpdate:
    if not (found := _UPDATE.fullmatch(line)) or not refs.is_valid(found[3]):
        raise _malformed()
    return RefUpdate(*found.groups())


def _section(lines: list[str]) -> bytes:
    return b"".join(packet(line.encode()) for line in lines) + FLUSH


def _malformed() -> Refused:
    return Refused("this push is not in a form that can be checked, so it was not sent. Use `git push`")
