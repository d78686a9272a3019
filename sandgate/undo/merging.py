"""Takes one change out of a text that has been changed in other lines since."""

import difflib
from typing import NamedTuple

LARGEST = 1 << 20
_MOST_LINES = 20_000


class _Hunk(NamedTuple):
    start: int
    end: int
    lines: list[bytes]
    """What stands in place of the base's lines from `start` to `end`."""


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the changes of both sides. None if they meet, or if any of the three is not text."""
    if any(b"\0" in data or data.count(b"\n") > _MOST_LINES for data in (base, one, other)):
        return None
    lines = base.splitlines(keepends=True)
    ours, theirs = _hunks(lines, one), _hunks(lines, other)
    merged: list[bytes] = []
    previous = _Hunk(0, 0, [])
    for number, hunk in enumerate(sorted([*ours, *(hunk for hunk in theirs if hunk not in ours)])):
        # Of two insertions at one place, nothing says which comes first.
        if number and (hunk.start < previous.end or hunk[:2] == previous[:2]):
            return None
        # Lines that both sides add next to each other are likely the same ones, and would be doubled.
        if hunk.start == previous.end and any(line.strip() for line in {*hunk.lines} & {*previous.lines}):
            return None
        merged += [*lines[previous.end : hunk.start], *hunk.lines]
        previous = hunk
    merged += lines[previous.end :]
    return b"".join(merged) if all(line.endswith((b"\n", b"\r")) for line in merged[:-1]) else None


def _hunks(base: list[bytes], data: bytes) -> list[_Hunk]:
    lines = data.splitlines(keepends=True)
    opcodes = difflib.SequenceMatcher(None, base, lines).get_opcodes()
    return [_Hunk(start, end, lines[low:high]) for tag, start, end, low, high in opcodes if tag != "equal"]
