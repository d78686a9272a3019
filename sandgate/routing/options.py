"""Sorts a tool's arguments into good options and operands, refusing any option that is not in its table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sandgate.routing.model import Unproven
from sandgate.routing.tables import Reader
from sandgate.routing.values import TOKEN, Match

_COUNT = re.compile(r"-\d+")
_PLAIN_WORD = re.compile(r"\w[\w.,:=*-]*")
_NOT_AN_OPTION = re.compile(r"[^-].*|-?|-\d[\w.]*", re.DOTALL)


@dataclass
class Arguments:
    options: list[tuple[str, str]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The files that options name."""
    after_operand: list[str] = field(default_factory=list)
    """Every word from the first operand on. Outside GNU, all of these are operands."""

    def has(self, names: str) -> bool:
        wanted = names.split()
        return any(name in wanted for name, _ in self.options)

    def switch(self, condition: bool | str) -> bool:
        """The value of a table's key that is true always, never, or with certain options."""
        return condition if isinstance(condition, bool) else self.has(condition)

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]


def parse(tool: Reader, name: str, words: Sequence[str]) -> Arguments:
    arguments, pending = Arguments(), list(reversed(words))
    while pending:
        word = pending.pop()
        if not word.lstrip(TOKEN).startswith("-") or word == "-":
            if not arguments.operands:
                arguments.after_operand = [word, *reversed(pending)]
            arguments.operands.append(word)
        elif isinstance(word, Match) or word[0] == TOKEN or (tool.options_first and arguments.operands):
            raise Unproven(f"`{name}` may take {word.strip(TOKEN)} for an option or for a file")
        elif word == "--":
            arguments.operands += reversed(pending)
            break
        elif not ("-#" in tool.takes and _COUNT.fullmatch(word)):
            for option, attached in _options_in(tool, name, word):
                value = _value(mark := tool.takes[option], option, attached, pending)
                arguments.options.append((option, value))
                if mark == "<":
                    arguments.files.append(value)
                elif mark == "=w" and not _PLAIN_WORD.fullmatch(value):
                    raise Unproven(f"the value of {option} may name a file or a server")
    return arguments


def _options_in(tool: Reader, name: str, word: str) -> list[tuple[str, str | None]]:
    if word.startswith("--"):
        option, equals, value = word.partition("=")
        if option not in tool.takes or tool.takes[option] == ("" if equals else "=!"):
            raise Unproven(f"{option} is not a known read-only option of `{name}`")
        return [(option, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for at, letter in enumerate(word[1:], 2):
        mark = tool.takes.get("-" + letter)
        if mark is None or letter == "#" or at > 20 or (tool.alone and mark and at > 2):
            raise Unproven(f"{word} is not a known read-only option of `{name}`")
        found.append(("-" + letter, word[at:] or None if mark else None))
        if mark:
            # Tools disagree on whether the `=` of `-f=x` belongs to the value.
            if (mark == "<" and word[at:].startswith("=")) or (tool.alone and word[at:]):
                raise Unproven(f"`{name}` may read {word} in more than one way")
            break
    return found


def _value(mark: str, option: str, attached: str | None, pending: list[str]) -> str:
    if attached is not None or mark in ("", "?"):
        return attached or ""
    value = ""
    for _ in range(min(2 if mark == "==" else 1, len(pending))):
        value = pending.pop()
        # Were the table wrong about this option, a value that looks like an option would be obeyed.
        if isinstance(value, Match) or not (mark == "=-" or _NOT_AN_OPTION.fullmatch(value.lstrip(TOKEN))):
            raise Unproven(f"the value of {option} is not certain")
    return value
