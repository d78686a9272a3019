"""Reads and edits git's config format without running git.

The libraries for it neither keep a file's layout nor say where an entry is, and both are needed to take one
key out and leave the rest as the user wrote it.
"""

import codecs
import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

UNREADABLE = "(unreadable lines)"
"""The key of all that follows a mistake. Git refuses such a file too."""

_BLANK = re.compile(rb"(?:[ \t\r\n]|[#;][^\n]*)*")
_HEADER = re.compile(rb'\[([A-Za-z0-9.-]+)(?:[ \t\r]+"((?:[^"\\\n\0]|\\[^\n\0])*)")?\]')
_ESCAPE = rb'\\(?:[tbn\\"]|\r?\n|\Z)'
_ENTRY = re.compile(
    rb"([A-Za-z][A-Za-z0-9-]*)[ \t]*"
    rb'(?:=((?:[^"\\\n#;\0]|%b|"(?:[^"\\\n\0]|%b)*")*)(?:[#;][^\n]*)?)?(?:\r?\n|\Z)' % (_ESCAPE, _ESCAPE)
)
_PIECE = re.compile(rb'\\(?:\r\n|.|\Z)|[ \t\r]|"|[^\\ \t\r"]+', re.DOTALL)
_ESCAPED = {b"\\t": b"\t", b"\\b": b"\b", b"\\n": b"\n", b"\\\\": b"\\", b'\\"': b'"'}


class ConfigEntry(NamedTuple):
    key: str
    """As `git config --list` spells it: only the subsection keeps its case."""
    value: str
    start: int
    end: int


def parse(data: bytes) -> list[ConfigEntry]:
    entries: list[ConfigEntry] = []
    section, position = b"", len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    while (blank := _BLANK.match(data, position)) and (position := blank.end()) < len(data):
        if found := _HEADER.match(data, position):
            section = found[1].lower() + b"."
            if found[2] is not None:
                section += re.sub(rb"\\(.)", rb"\1", found[2]) + b"."
        elif found := _ENTRY.match(data, position):
            value = b"true" if found[2] is None else _value(found[2])
            entries.append(
                ConfigEntry(os.fsdecode(section + found[1].lower()), os.fsdecode(value), *found.span())
            )
        else:
            return [*entries, ConfigEntry(UNREADABLE, os.fsdecode(data[position:]), position, len(data))]
        position = found.end()
    return entries


def without(data: bytes, entries: Iterable[ConfigEntry]) -> bytes:
    kept, position = [], 0
    for entry in sorted(entries, key=lambda entry: entry.start):
        before = data[position : entry.start].rstrip(b" \t")
        kept += [before, b"\n" if before.endswith(b"]") else b""]
        position = entry.end
    return b"".join(kept) + data[position:]


def with_entry(data: bytes, key: str, value: str) -> bytes:
    section, _, rest = key.partition(".")
    subsection, named, name = rest.rpartition(".")
    header = f"[{section} {_quoted(subsection)}]" if named else f"[{section}]"
    # The empty line ends a value that the file's last line may have left open with a backslash.
    return data + os.fsencode(f"\n\n{header}\n\t{name} = {_quoted(value)}\n")


def add_to_environment(env: dict[str, str], settings: Collection[tuple[str, str]]) -> None:
    """Settings in variables outrank those in any file."""
    given = env.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    for number, (key, value) in enumerate(settings, count):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _value(raw: bytes) -> bytes:
    value, spaces, quoted = bytearray(), 0, False
    for piece in _PIECE.findall(raw):
        if piece in b" \t\r" and not quoted:
            spaces += bool(value)
            continue
        value += b" " * spaces
        spaces = 0
        if piece == b'"':
            quoted = not quoted
        else:
            value += _ESCAPED.get(piece, b"") if piece.startswith(b"\\") else piece
    return bytes(value)
