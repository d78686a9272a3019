"""Applies the user's own rules: Sandgate's, by prefix, and the agent's, by pattern."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from sandgate.base.secrets import mask
from sandgate.config.routing import Rule
from sandgate.shell.scan import Call, scan
from sandgate.shell.wrappers import subcommand_starts

_STRICTEST_FIRST = ("deny", "ask", "sandbox", "host")


def user_rule(rules: Sequence[Rule], call: Call) -> Rule | None:
    program = call.program
    matching = [rule for rule in rules if rule.program == program and rule.covers(call)]
    return min(matching, key=lambda rule: _STRICTEST_FIRST.index(rule.verdict)) if matching else None


def shorten(text: str) -> str:
    """`text` for a one-line message."""
    line = " ".join(mask(text[:400]).split())
    return line if len(line) <= 120 and len(text) <= 400 else line[:119] + "…"


def describe(rule: Rule) -> str:
    return f"your {rule.verdict} rule `{rule.prefix}`" + (f" ({rule.reason})" if rule.reason else "")


def restricting_pattern(patterns: Sequence[str], command: str, calls: Iterable[Call]) -> str | None:
    """The first of the agent's deny or ask patterns to match the whole command, or any spelling of a part."""
    if not patterns:
        return None
    texts = sorted({command.strip(), *(text for call in calls for text in _spellings(call))})
    return next((pattern for pattern in patterns if _matches_any(pattern, texts)), None)


def allowing_pattern(patterns: Sequence[str], spellings: Iterable[str]) -> str | None:
    """The first allow pattern that matches and names a program: a bare `Bash` is not an explicit choice."""
    texts = sorted(spellings)
    explicit = (pattern for pattern in patterns if pattern.strip()[:1] not in "*:")
    return next((pattern for pattern in explicit if _matches_any(pattern, texts)), None)


def _spellings(call: Call) -> Iterator[str]:
    yield " ".join(call.words)
    if call.assignments:
        yield " ".join(call.assignments + call.words)
    for start in {1, *itertools.islice(subcommand_starts(call.words), 8)}:
        yield " ".join([call.program, *call.words[start:]])


def _matches_any(pattern: str, texts: Sequence[str]) -> bool:
    """`texts` is sorted, so that many patterns and many commands do not multiply."""
    for first, *rest in _globs(pattern):
        for at in range(bisect.bisect_left(texts, first), len(texts)):
            if not texts[at].startswith(first):
                break
            if _fits(texts[at], len(first), rest) if rest else texts[at] == first:
                return True
    return False


@functools.lru_cache(maxsize=4096)
def _globs(pattern: str) -> list[list[str]]:
    """The pattern's readings, each cut at its stars. `X:*` and `X *` match X alone too."""
    pattern = pattern.strip()
    readings = {pattern}
    if pattern.endswith(":*"):
        readings.add(pattern[:-2] + " *")
    if any(mark in pattern for mark in "'\"\\") and len(pattern) < 4096:
        readings |= {" ".join(calls[0].words) for text in readings if len(calls := scan(text)) == 1}
    readings |= {text[:-2] for text in readings if text.endswith(" *")}
    return [text.split("*") for text in readings]


def _fits(text: str, position: int, pieces: Sequence[str]) -> bool:
    for piece in pieces[:-1]:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.endswith(pieces[-1], position)
