"""What Sandgate adds to one of an agent's files, as pure functions of the file's text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from sandgate.installer.jsontext import Document, Keys


class Unusable(ValueError):
    """The text cannot be edited. The message says why, with the line."""


class FilePart(Protocol):
    """None stands for a file that does not exist."""

    @property
    def path(self) -> Path: ...

    def complete(self, text: str) -> bool:
        """Whether all that Sandgate would add is there, and nothing older of its own."""

    def added(self, text: str | None) -> str:
        """`text`, which holds nothing of Sandgate's, with this part."""

    def removed(self, text: str, original: str | None) -> str | None:
        """`text` without this part. `original` is the file from before the install."""


@dataclass(frozen=True)
class OwnFile:
    """A whole file of Sandgate's, known by `marker`."""

    path: Path
    text: str
    marker: str

    def complete(self, text: str) -> bool:
        return text == self.text

    def added(self, text: str | None) -> str:
        if text is not None:
            raise Unusable("Sandgate did not write it, and needs its name")
        return self.text

    def removed(self, text: str, original: str | None) -> str | None:
        return None if self.marker in text else text


@dataclass(frozen=True)
class Element:
    """An element of the array at `keys`."""

    keys: tuple[str, ...]
    value: Any
    ours: Callable[[Any], bool]
    """Knows Sandgate's own, from any version, in that array or in an element's list of `hooks`."""

    def find(self, document: Document) -> list[Keys]:
        found: list[Keys] = []
        for index, element in enumerate(_elements(document.get(self.keys))):
            inner = _elements(element.get("hooks")) if isinstance(element, dict) else []
            mine = [number for number, hook in enumerate(inner) if self.ours(hook)]
            if self.ours(element) or (mine and len(mine) == len(inner)):
                found.append((*self.keys, index))
            else:
                found += [(*self.keys, index, "hooks", number) for number in mine]
        return found

    def add(self, document: Document) -> None:
        _expect(document, self.keys, list)
        document.append(self.keys, self.value)


@dataclass(frozen=True)
class JsonMember:
    """The member at `keys`, whose name is Sandgate's own."""

    keys: tuple[str, ...]
    value: Any

    def find(self, document: Document) -> list[Keys]:
        return [] if document.get(self.keys) is None else [self.keys]

    def add(self, document: Document) -> None:
        _expect(document, self.keys[:-1], dict)
        document.put(self.keys, self.value)


@dataclass(frozen=True)
class JsonEntries:
    """Entries in a JSON file that the user and the agent write too."""

    path: Path
    entries: Sequence[Element | JsonMember]
    comments: bool = False
    last_commas: bool = False
    required: Mapping[str, Any] = field(default_factory=dict)
    """Top-level members without which the agent ignores the file."""

    def parse(self, text: str | None) -> Document:
        return parse(text, comments=self.comments, last_commas=self.last_commas)

    def complete(self, text: str) -> bool:
        document = self.parse(text)
        found = ([document.get(keys) for keys in entry.find(document)] for entry in self.entries)
        wanted = ([entry.value] for entry in self.entries)
        return list(found) == list(wanted) and self.required.keys() <= document.value.keys()

    def added(self, text: str | None) -> str:
        document = self.parse(text)
        for key, value in self.required.items():
            if key not in document.value:
                document.put([key], value)
        for entry in self.entries:
            entry.add(document)
        return document.text

    def removed(self, text: str, original: str | None) -> str | None:
        document, before = self.parse(text), self.parse(original)
        for entry in self.entries:
            while found := entry.find(document):
                keys = found[-1]
                document.remove(keys)
                while (keys := keys[:-1]) and not document.get(keys) and before.get(keys) is None:
                    document.remove(keys)
        if document.text == self.parse(text).text:
            return text
        bare = document.value == self.required and "/" not in document.text
        return None if bare and original is None else document.text


def parse(text: str | None, *, comments: bool = False, last_commas: bool = False) -> Document:
    """A settings file. A missing or blank one is an empty object."""
    try:
        document = Document(
            text if text and text.strip() else "{}\n", comments=comments, last_commas=last_commas
        )
    except json.JSONDecodeError as error:
        raise Unusable(_fault(error)) from None
    except (RecursionError, ValueError):
        raise Unusable("a value is too long, or nested too deeply") from None
    if not isinstance(document.value, dict):
        raise Unusable(f"line {document.line([])}: the settings are not a JSON object")
    return document


def _fault(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos], error.doc[error.pos :]
    cause = f"{error.msg.removesuffix(' at')}, at {rest[:1]!a}" if rest else "it ends too early"
    if rest.startswith(("//", "/*")):
        cause = "a comment, which makes the agent ignore the whole file"
    elif last_comma := re.match(r",\s*[\]}]", error.doc[len(before.rstrip().removesuffix(",")) :].lstrip()):
        before, cause = before.rstrip(), f"a comma before {last_comma[0][-1]}"
    return f"line {len((before + '.').encode(errors='replace').splitlines())}: {cause}"


def _elements(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _expect(document: Document, keys: tuple[str, ...], kind: type) -> None:
    for depth in range(1, len(keys) + 1):
        value, wanted = document.get(keys[:depth]), kind if depth == len(keys) else dict
        if value is not None and not isinstance(value, wanted):
            name = "an array" if wanted is list else "an object"
            raise Unusable(f"line {document.line(keys[:depth])}: {'.'.join(keys[:depth])} is not {name}")
