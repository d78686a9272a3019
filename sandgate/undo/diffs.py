"""What a change did to a file, as lines that are safe to show: no more than a sandbox could see."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sandgate.base import secrets
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.policy.secret_files import is_secret
from sandgate.undo import hunks
from sandgate.undo.hunks import DiffLine
from sandgate.undo.reports import describe, git_folder
from sandgate.undo.store import Store
from sandgate.workspace import hidden
from sandgate.workspace.snapshot import Change, FileState

_NAMED_VALUE = re.compile(r"\s*(?:export )?[A-Za-z_][\w.-]{0,60}\s*[=:](?=\s*[^\s=])")
_QUOTED_SECRET = re.compile(r"""([\w-]{1,60})(["']?\s*[=:]\s*["'])[^"'\s]{8,}""")


@dataclass
class FileDiff:
    path: str
    change: str
    remark: str = ""
    _lines: list[DiffLine] = field(default_factory=list)
    _secret: bool = False
    names: tuple[str, str] = ("", "")
    """Of both sides, for a unified diff's header."""

    @property
    def length(self) -> int:
        return len(self._lines)

    def lines(self, start: int = 0, stop: int | None = None) -> list[DiffLine]:
        """Masking takes longer than comparing, so only the lines that are asked for get it."""
        return [line._replace(text=self._shown(line)) for line in self._lines[start:stop]]

    def _shown(self, line: DiffLine) -> str:
        text = _masked(line.text, self._secret) if line.sign else line.text
        return "\t".join(map(printable, text.split("\t")))


class Differ:
    def __init__(
        self, store: Store, hide: tuple[str, ...], *, most_bytes: int = 1 << 20, most_lines: int = 20_000
    ) -> None:
        """Of a file beyond either limit, only the size is given."""
        self._store, self._most_bytes, self._most_lines = store, most_bytes, most_lines
        self._hides = _with_copies(store, _hider(hide)) if hide else lambda *_: False
        self._masks = _with_copies(store, is_secret)

    def of(self, path: str, change: Change) -> FileDiff:
        if self._hides(path, change):
            return FileDiff(path, describe(change), "hidden by sandbox.hide")
        before, after = change
        remarks, sides = [], [b"", b""]
        if before and after and before.kind == after.kind and before.mode != after.mode:
            remarks.append(f"mode {before.mode:03o} -> {after.mode:03o}")
        if any(entry and entry.kind != "file" for entry in change):
            remarks.append(" -> ".join(dict.fromkeys(_kind(entry) for entry in change if entry)))
        entries = [entry if entry and entry.kind == "file" else None for entry in change]
        large = any(entry and entry.kind == "large" for entry in change)
        if not (large or path.startswith("/") or git_folder(path)):
            try:
                sides = self._contents(entries)
            except SandgateError as error:
                remarks.append(str(error))
        secret = self._masks(path, change) or any(b"PRIVATE KEY-----" in data for data in sides)
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", os.fsdecode(data)) for data in sides)
        source, target = (
            f"{side}/{printable(path)}" if entry else "/dev/null"
            for side, entry in zip("ab", entries, strict=True)
        )
        lines = hunks.unified(old, new)
        return FileDiff(path, describe(change), ", ".join(remarks), lines, secret, (source, target))

    def _contents(self, entries: list[FileState | None]) -> list[bytes]:
        """Raises SandgateError with what to say instead."""
        if len({one and one.content for one in entries}) == 1:
            return [b"", b""]
        if any(entry and not entry.content for entry in entries):
            raise SandgateError("changed again before it could be read")
        sizes = " -> ".join(f"{entry.size:,}" for entry in entries if entry) + " bytes"
        if any(entry and entry.size > self._most_bytes for entry in entries):
            raise SandgateError(sizes)
        sides = [self._store.blobs.read(entry.content) if entry else b"" for entry in entries]
        if any(b"\0" in data or data.count(b"\n") > self._most_lines for data in sides):
            raise SandgateError(sizes)
        return sides


def _hider(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    matches = hidden.matcher(patterns)
    return lambda path: not path.startswith("/") and matches(path)


def _with_copies(store: Store, named: Callable[[str], bool]) -> Callable[[str, Change], bool]:
    """A command can move such a file by renaming its folder, so it is known by its content too."""
    contents = {entry.content for path, entry in store.entries() if named(path) and entry.size}
    for _, path, change in store.changes_since(0):
        if named(path):
            contents.update(entry.content for entry in change if entry and entry.size)
    return lambda path, change: named(path) or any(entry and entry.content in contents for entry in change)


def _kind(entry: FileState) -> str:
    if entry.kind == "link":
        return f"link to {os.fsdecode(entry.content)}"
    return entry.kind if entry.kind in ("file", "folder") else f"{entry.kind}: not covered"


def _masked(line: str, secret: bool) -> str:
    if secret:
        name = _NAMED_VALUE.match(line)
        return (name[0] if name else "") + "***" if line.strip() else line
    line = _QUOTED_SECRET.sub(lambda m: f"{m[1]}{m[2]}***" if secrets.secret_name(m[1]) else m[0], line)
    return secrets.mask(line) if secrets.secret_value(line) else line
