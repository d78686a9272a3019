"""Compares two versions of a text, quickly even if it is long.

difflib alone takes quadratic time where changes are scattered. So the lines that occur once on each side are
paired first, as in a patience diff, and difflib gets only what lies between them.
"""

import bisect
import difflib
from collections import Counter
from typing import NamedTuple

_MOST_PAIRS = 4_000_000
"""A stretch with more pairs of lines than this is shown as replaced, but for its common start and end."""


class DiffLine(NamedTuple):
    sign: str
    """`+`, `-` or a space. Empty for a hunk's header, and for the note of a missing line end."""
    text: str
    old: int | None = None
    new: int | None = None


def unified(old: list[str], new: list[str]) -> list[DiffLine]:
    """Both are lines with their ends."""
    lines: list[DiffLine] = []

    def add(sign: str, text: str, before: int | None, after: int | None) -> None:
        lines.append(DiffLine(sign, text.removesuffix("\n"), before, after))
        if not text.endswith("\n"):
            lines.append(DiffLine("", "\\ No newline at end of file"))

    for group in _AnchoredMatcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        lines.append(DiffLine("", f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"))
        for tag, start, end, new_start, new_end in group:
            if tag == "equal":
                for at in range(start, end):
                    add(" ", old[at], at + 1, at - start + new_start + 1)
                continue
            for at in range(start, end):
                add("-", old[at], at + 1, None)
            for at in range(new_start, new_end):
                add("+", new[at], None, at + 1)
    return lines


class _AnchoredMatcher(difflib.SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        blocks: list[list[int]] = []
        left = right = 0
        for i, j in [*_anchors(old, new), (len(old), len(new))]:
            between = _matches(old[left:i], new[right:j]) if left < i and right < j else []
            for a, b, size in [*((left + a, right + b, n) for a, b, n in between), (i, j, int(i < len(old)))]:
                if blocks and blocks[-1][0] + blocks[-1][2] == a and blocks[-1][1] + blocks[-1][2] == b:
                    blocks[-1][2] += size
                elif size:
                    blocks.append([a, b, size])
            left, right = i + 1, j + 1
        return [*map(difflib.Match._make, blocks), difflib.Match(len(old), len(new), 0)]


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    if set(old).isdisjoint(new):
        return []
    if len(old) * len(new) <= _MOST_PAIRS:
        return list(difflib.SequenceMatcher(None, old, new).get_matching_blocks())
    shorter = min(len(old), len(new))
    head = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - head) if old[~at] != new[~at]), shorter - head)
    return [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The most lines that occur once on each side, and in the same order, as their places on both."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    ends: list[int] = []
    previous: dict[int, tuple[int, int]] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect.bisect(ends, j)
            previous[j] = i, ends[length - 1] if length else -1
            ends[length : length + 1] = [j]
    found, j = [], ends[-1] if ends else -1
    while j >= 0:
        found.append((previous[j][0], j))
        j = previous[j][1]
    return found[::-1]


def _range(start: int, end: int) -> str:
    return str(start + 1) if end - start == 1 else f"{start + (end > start)},{end - start}"
