"""Sorts a tool's arguments into listed options and operands. `data/host.toml` explains the notation."""

import functools
import re
from collections.abc import Container, Sequence

from sandgate.routing.model import Unproven

_LISTED = re.compile(r"(--?[\w#.-]+)(|=|=-|=w|\?)")
_COUNT = re.compile(r"-\d+")
_PLAIN_WORD = re.compile(r"\w[\w.,:=*-]*")
_NOT_AN_OPTION = re.compile(r"[^-].*|-?|-\d[\w.]*", re.DOTALL)
_LEADING = {  # The options that a tool also takes before its subcommand, with how many words each takes up.
    "gh": {"-R": 2, "--repo": 2},
    "git": {"-C": 2, "--no-pager": 1},
    "kubectl": {"-n": 2, "--namespace": 2, "--context": 2},
    "helm": {"-n": 2, "--namespace": 2, "--kube-context": 2},
    "aws": {"--profile": 2, "--region": 2, "--output": 2, "--no-cli-pager": 1},
    "systemctl": {"--user": 1, "--no-pager": 1},
}


def named(words: Sequence[str], names: Container[str]) -> tuple[str, Sequence[str]]:
    """The longest of `names` that `words` start with, or else "", and the other words."""
    at, leading = 1, _LEADING.get(words[0], {})
    while at < len(words) and (length := leading.get(words[at].partition("=")[0])):
        at += 1 if "=" in words[at] else length
    for end in range(min(at + 4, len(words)), at - 1, -1):
        name = " ".join([words[0], *words[at:end]])
        if name in names and name.count(" ") == end - at:
            return name, [*words[1:at], *words[end:]]
    return "", words[1:]


def parse(listed: str, name: str, words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The options with their values, and the operands. Raises Unproven for an option that is not `listed`."""
    marks, pending = _marks(listed), list(reversed(words))
    given: list[tuple[str, str]] = []
    operands: list[str] = []
    while pending:
        word = pending.pop()
        if not word.startswith("-") or word == "-":
            operands.append(word)
        elif word == "--" and not any(later.startswith("-") for later in pending):
            continue
        elif not ("-#" in marks and _COUNT.fullmatch(word)):
            for option, attached in _options_in(marks, name, word):
                given.append((option, _value(marks[option], option, attached, pending)))
    return given, operands


@functools.cache
def _marks(listed: str) -> dict[str, str]:
    """Each option, with the mark that says what value it takes."""
    marks: dict[str, str] = {}
    for entry in listed.split():
        if not (match := _LISTED.fullmatch(entry)):
            raise ValueError(f"{entry!r} is not an option")
        name, mark = match.groups()
        marks |= dict.fromkeys([name] if name.startswith("--") else ["-" + one for one in name[1:]], mark)
    return marks


def _options_in(marks: dict[str, str], name: str, word: str) -> list[tuple[str, str | None]]:
    if word.startswith("--"):
        option, equals, value = word.partition("=")
        if option not in marks or (equals and not marks[option]):
            raise Unproven(f"{option} is not a listed option of `{name}`")
        return [(option, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for at, letter in enumerate(word[1:], 2):
        mark = marks.get("-" + letter)
        if mark is None or letter == "#" or at > 20:
            raise Unproven(f"{word} is not a listed option of `{name}`")
        if mark and word[at:].startswith("=") and word[at + 1 :]:
            raise Unproven(f"tools differ on whether the = in {word} belongs to the value")
        found.append(("-" + letter, word[at:] or None if mark else None))
        if mark:
            break
    return found


def _value(mark: str, option: str, attached: str | None, pending: list[str]) -> str:
    value = attached or ""
    if attached is None and mark.startswith("=") and pending:
        value = pending.pop()
        # Were the table wrong about this option, a value that looks like an option would be obeyed.
        if mark != "=-" and not _NOT_AN_OPTION.fullmatch(value):
            raise Unproven(f"the value of {option} is not certain")
    if mark == "=w" and not _PLAIN_WORD.fullmatch(value):
        raise Unproven(f"the value of {option} may name a file or a server")
    return value
