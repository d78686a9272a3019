"""Adds to an agent's file what `hooks.files` describes, and removes it: pure functions of the text."""

import contextlib
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import tomlkit

from sandgate.hooks.files import Element, File, JsonEntries, JsonMember, OwnFile, TomlTable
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


def of(file: File) -> FilePart:
    if isinstance(file, OwnFile):
        return _WholeFile(file.path, file)
    return _JsonPart(file.path, file) if isinstance(file, JsonEntries) else _TomlPart(file.path, file)


@dataclass(frozen=True)
class _WholeFile:
    path: Path
    file: OwnFile

    def complete(self, text: str) -> bool:
        return text == self.file.text

    def added(self, text: str | None) -> str:
        if text is not None:
            raise Unusable("Sandgate did not write it, and needs its name")
        return self.file.text

    def removed(self, text: str, original: str | None) -> str | None:
        return None if self.file.marker in text else text


@dataclass(frozen=True)
class _JsonPart:
    path: Path
    file: JsonEntries

    def parse(self, text: str | None) -> Document:
        return parse(text, comments=self.file.comments, last_commas=self.file.last_commas)

    def complete(self, text: str) -> bool:
        document = self.parse(text)
        found = ([document.get(keys) for keys in _find(entry, document)] for entry in self.file.entries)
        entries = self.file.entries
        wanted = ([other.value for other in entries if other.keys == entry.keys] for entry in entries)
        return list(found) == list(wanted) and self.file.required.keys() <= document.value.keys()

    def added(self, text: str | None) -> str:
        document = self.parse(text)
        for key, value in self.file.required.items():
            if key not in document.value:
                document.put([key], value)
        for entry in self.file.entries:
            _add(entry, document)
        return document.text

    def removed(self, text: str, original: str | None) -> str | None:
        document, before = self.parse(text), self.parse(original)
        for entry in self.file.entries:
            while found := _find(entry, document):
                keys = found[-1]
                document.remove(keys)
                while (keys := keys[:-1]) and not document.get(keys) and before.get(keys) is None:
                    document.remove(keys)
        if document.text == self.parse(text).text:
            return text
        bare = document.value == self.file.required and "/" not in document.text
        return None if bare and original is None else document.text


@dataclass(frozen=True)
class _TomlPart:
    path: Path
    file: TomlTable

    def complete(self, text: str) -> bool:
        return bool(self._siblings(text).get(self.file.name) == self.file.value)

    def added(self, text: str | None) -> str:
        text, parent, name = text or "", self.file.parent, self.file.name
        self._siblings(text)
        ending = "\r\n" if "\r\n" in text else "\n"
        new = tomlkit.dumps({parent: {name: self.file.value}}).replace("\n", ending)
        appended = f"{text}{ending * (2 - text.endswith(ending))}{new}" if text else new
        with contextlib.suppress(Unusable):
            if self.complete(appended):
                return appended
        document: Any = tomlkit.parse(text)  # The parent is an inline table, which no header can extend.
        document[parent][name] = self.file.value
        return tomlkit.dumps(document)

    def removed(self, text: str, original: str | None) -> str | None:
        parent, name = self.file.parent, self.file.name
        if name not in self._siblings(text):
            return text
        document: Any = tomlkit.parse(text)
        del document[parent][name]
        if not document.get(parent, True) and parent not in (original or ""):
            del document[parent]
        rest = tomlkit.dumps(document)
        return rest if rest.strip() or original is not None else None

    def _siblings(self, text: str) -> dict[str, Any]:
        try:
            tables = tomllib.loads(text).get(self.file.parent, {})
        except (ValueError, RecursionError) as error:
            raise Unusable(str(error)) from None
        if not isinstance(tables, dict):
            raise Unusable(f"{self.file.parent} is not a table")
        return tables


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


def _find(entry: Element | JsonMember, document: Document) -> list[Keys]:
    if isinstance(entry, JsonMember):
        value = document.get(entry.keys)
        return [] if value is None or (entry.shared and value != entry.value) else [entry.keys]
    found: list[Keys] = []
    for index, element in enumerate(_elements(document.get(entry.keys))):
        inner = _elements(element.get("hooks")) if isinstance(element, dict) else []
        mine = [number for number, hook in enumerate(inner) if entry.ours(hook)]
        if entry.ours(element) or (mine and len(mine) == len(inner)):
            found.append((*entry.keys, index))
        else:
            found += [(*entry.keys, index, "hooks", number) for number in mine]
    return found


def _add(entry: Element | JsonMember, document: Document) -> None:
    if isinstance(entry, JsonMember):
        _expect(document, entry.keys[:-1], dict)
        document.put(entry.keys, entry.value)
    else:
        _expect(document, entry.keys, list)
        document.append(entry.keys, entry.value)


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
