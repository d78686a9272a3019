"""Edits JSON as text, so that everything outside the edit stays as its author typed it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Keys = Sequence[str | int]

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_SPACE = re.compile(r"[ \t\r\n]*")
_LINE_END = re.compile(r"\r\n|\n|\r")
_DECODER = json.JSONDecoder(parse_int=float)  # For positions only, where a number may be of any length.


@dataclass(frozen=True)
class _Span:
    """A member of an object, which starts at its key, or an element of an array."""

    key: str | int
    start: int
    value: int
    end: int


class Document:
    """Raises json.JSONDecodeError for text that is not JSON in the given dialect."""

    def __init__(self, text: str, *, comments: bool = False, last_commas: bool = False) -> None:
        self._blanked = [_COMMENT] * comments + [_LAST_COMMA] * last_commas
        self._load(text)

    def get(self, keys: Keys) -> Any:
        """The value at `keys`, or None."""
        value = self.value
        for key in keys:
            if isinstance(value, dict):
                value = value.get(key)
            else:
                value = value[int(key)] if isinstance(value, list) and key in range(len(value)) else None
        return value

    def line(self, keys: Keys) -> int:
        return len(_LINE_END.findall(self.text, 0, self._find(keys).start)) + 1

    def put(self, keys: Sequence[str], value: object) -> None:
        """Set a member, making the objects above it."""
        holder = self.get(keys[:-1])
        if holder is None:
            self.put(keys[:-1], {keys[-1]: value})
        elif keys[-1] in holder:
            item = self._find(keys)
            self._splice(item.value, item.end, self._render(value, self._margin(item.start)))
        else:
            self._insert(keys[:-1], json.dumps(keys[-1], ensure_ascii=False) + self._colon(), value)

    def append(self, keys: Sequence[str], value: object) -> None:
        """Add to an array, making it if need be."""
        if self.get(keys) is None:
            self.put(keys, [value])
        else:
            self._insert(keys, "", value)

    def remove(self, keys: Keys) -> None:
        """Take out an item and one comma. Comments around it stay."""
        holder, item = self._find(keys[:-1]), self._find(keys)
        items = self._items(holder.value)
        start, end = len(self.text[: item.start].rstrip(" \t\r\n")), item.end
        after = self._skip(item.end, self._uncommented)
        follows_comment = self.text[start - 1] != self._uncommented[start - 1]
        if follows_comment and not _LINE_END.match(self.text, end + (after == end and self.text[end] == ",")):
            start = item.start  # That line end closes the comment.
        elif item == items[0] and len(items) > 1 and start == item.start and after == end:
            end = self._skip(after + 1, self.text)
            return self._splice(start, end, "")
        if self._uncommented[after] == ",":
            text = self.text[:start] + self.text[end:after] + self.text[after + 1 :]
        elif len(items) > 1:
            comma = self._skip(items[-2].end, self._uncommented)
            text = self.text[:comma] + self.text[comma + 1 : start] + self.text[end:]
        else:
            text = self.text[:start] + self.text[end:]
            if start == holder.value + 1 and not self.text[end : holder.end - 1].strip():
                text = self.text[:start] + self.text[holder.end - 1 :]
        self._load(text)

    def _load(self, text: str) -> None:
        # Comments and last commas become spaces, so that every position still holds.
        self._plain = self._uncommented = text
        for pattern in self._blanked:
            self._plain = pattern.sub(lambda m: re.sub(r"[^\r\n]", " ", m[0]) if m[1] else m[0], self._plain)
            if pattern is _COMMENT:
                self._uncommented = self._plain
        self.value: Any = json.loads(self._plain, parse_constant=self._not_json)
        self.text = text

    def _not_json(self, word: str) -> None:
        unquoted = re.sub(_STRING, lambda match: " " * len(match[0]), self._plain)
        raise json.JSONDecodeError(f"{word} is not JSON", self._plain, unquoted.index(word))

    def _splice(self, start: int, end: int, new: str) -> None:
        self._load(self.text[:start] + new + self.text[end:])

    def _skip(self, position: int, text: str | None = None) -> int:
        match = _SPACE.match(self._plain if text is None else text, position)
        assert match is not None
        return match.end()

    def _items(self, opening: int) -> list[_Span]:
        items: list[_Span] = []
        position = self._skip(opening + 1)
        while self._plain[position] not in "]}":
            key, value = len(items), position
            if self._plain[opening] == "{":
                key, end = _DECODER.raw_decode(self._plain, position)
                value = self._skip(self._skip(end) + 1)
            end = _DECODER.raw_decode(self._plain, value)[1]
            items.append(_Span(key, position, value, end))
            position = self._skip(end)
            position = self._skip(position + (self._plain[position] == ","))
        return items

    def _find(self, keys: Keys) -> _Span:
        start = self._skip(0)
        item = _Span("", start, start, len(self._plain.rstrip()))
        for key in keys:
            # Of two members with one name, parsers take the last.
            item = {child.key: child for child in self._items(item.value)}[key]
        return item

    def _insert(self, keys: Keys, label: str, value: object) -> None:
        holder = self._find(keys)
        items = self._items(holder.value)
        # After any comments, so that each stays with the item that it is about.
        at = len(self.text[: holder.end - 1].rstrip(" \t\r\n"))
        closes_line = _LINE_END.search(self.text, at, holder.end) is not None
        outer = self._margin(holder.start)
        if items and (closes_line or _LINE_END.search(self.text, holder.value, items[-1].start)):
            margin = self._margin(items[-1].start)
        else:
            margin = None if items or outer is None else outer + self._step()
        if margin is None and closes_line:
            margin = self._step()
        new = label + self._render(value, margin)
        if margin is not None:
            new = self._newline() + margin + new
            new += "" if items or closes_line else self._newline() + (outer or "")
        elif items and self._colon() != ":":
            new = " " + new
        if not items:
            self._splice(at, at, new)
        elif self._uncommented[self._skip(items[-1].end, self._uncommented)] == ",":
            self._splice(at, at, new + ",")
        else:
            self._splice(items[-1].end, at, "," + self.text[items[-1].end : at] + new)

    def _render(self, value: object, margin: str | None) -> str:
        if margin is None:
            colon = self._colon()
            return json.dumps(value, ensure_ascii=False, separators=(colon.replace(":", ","), colon))
        text = json.dumps(value, ensure_ascii=False, indent=self._step())
        return text.replace("\n", self._newline() + margin)

    def _margin(self, position: int) -> str | None:
        """The indentation of the line at `position`; None where the whole document is on one line."""
        if self.value and not _LINE_END.search(self._plain.strip()):
            return None
        line = _LINE_END.split(self.text[:position])[-1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _step(self) -> str:
        found = re.search(r'[\r\n]([ \t]+)"', _COMMENT.sub(lambda m: "" if m[1] else m[0], self.text))
        return found[1] if found else "  "

    def _colon(self) -> str:
        items = self._items(self._skip(0))
        return ":" if items and self._plain[items[0].value - 1] == ":" else ": "

    def _newline(self) -> str:
        found = _LINE_END.search(self.text)
        return found[0] if found else "\n"
