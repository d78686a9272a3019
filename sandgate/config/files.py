"""Reads and edits the user's `config.toml` and a project's `.sandgate.toml`."""

import codecs
import functools
import hashlib
import os
import re
import threading
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sandgate.base import safefs
from sandgate.base.errors import ConfigError
from sandgate.base.folders import Folders
from sandgate.config import Config, schema

PROJECT_FILE = ".sandgate.toml"
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_held: dict[int, Mapping[str, bytes | None]] = {}
_holding = threading.Lock()


def load(folders: Folders, workspace: Path | None = None) -> Config:
    """The settings in force. A file that exists and cannot be read is an error, never the defaults."""
    user = folders.config_file
    config = _parse(None, _read(user, follow=True), user, True)
    if workspace is None or (data := _project(workspace)) is None:
        return config
    with safefs.PrivateFolder(folders.state / "trust") as pins:
        trusted = pins.read(_pin_name(workspace)) == _pin(data)
    return _parse((_read(user, follow=True), user), data, workspace / PROJECT_FILE, trusted)


def only_tightens(folders: Folders, workspace: Path, old: bytes | None, new: bytes) -> bool:
    """Whether a project's file that holds `new` needs no trust, and keeps all that `old` restricts."""
    path, user = workspace / PROJECT_FILE, folders.config_file
    try:
        below = (_read(user, follow=True), user)
        before, after = _parse(below, old, path, True), _parse(below, new, path, False)
        return schema.overlay(before, tomllib.loads(decode(new, path)), trusted=False) == after
    except (ConfigError, ValueError):
        return False


def hold(project_files: Mapping[str, bytes | None]) -> None:
    """Until `release`, use these contents, by workspace, in place of files that a sandbox can write."""
    with _holding:
        _held[id(project_files)] = project_files


def release(project_files: Mapping[str, bytes | None]) -> None:
    with _holding:
        del _held[id(project_files)]


def trust(folders: Folders, workspace: Path, data: bytes) -> None:
    """Let the project's file loosen the settings for as long as it holds exactly `data`."""
    user = folders.config_file
    _parse((_read(user, follow=True), user), data, workspace / PROJECT_FILE, True)
    with safefs.PrivateFolder(folders.state / "trust") as pins:
        pins.write(_pin_name(workspace), _pin(data))


def edit(folders: Folders, change: Callable[[Any], None]) -> None:
    """Apply `change` to the user's file as a tomlkit document, keeping its comments and encoding."""
    import tomlkit

    path = folders.config_file.resolve()
    with safefs.folder(path.parent, create=0o700) as holder, safefs.PrivateFolder(folders.state) as state:  # noqa: SIM117
        with state.locked():
            old = _read(path, follow=True)
            _parse(None, old, path, True)
            document = tomlkit.parse(decode(old, path) if old is not None else "version = 1\n")
            change(document)
            text = tomlkit.dumps(document)
            if old and (line_end := re.search("\r\n?", old.decode(_encoding(old)))):
                text = text.replace("\n", line_end[0])
            new = text.encode(_encoding(old or b""))
            _parse(None, new, path, True)
            safefs.write(path.name, holder, new, mode=0o600 if old is None else path.stat().st_mode & 0o777)


def document(folders: Folders) -> dict[str, Any]:
    """What the user's file itself says, once it is known to be valid."""
    path = folders.config_file
    data = _read(path, follow=True)
    _parse(None, data, path, True)
    return tomllib.loads(decode(data or b"", path))


def add(folders: Folders, section: str, key: str, *values: str) -> None:
    """Add to a list in the user's file."""

    def change(document: Any) -> None:
        items = document.setdefault(section, {}).setdefault(key, [])
        items.extend([value for value in dict.fromkeys(values) if value not in items])

    edit(folders, change)


def put(folders: Folders, values: Mapping[str, object]) -> None:
    """Set single values in the user's file, each under its dotted key."""

    def change(document: Any) -> None:
        for key, value in values.items():
            *sections, name = key.split(".")
            table = document
            for section in sections:
                table.setdefault(section, {})
                table = table[section]
            table[name] = value

    edit(folders, change)


def _project(workspace: Path) -> bytes | None:
    with _holding:
        for project_files in _held.values():
            if str(workspace) in project_files:
                return project_files[str(workspace)]
        return _read(f"{workspace}/{PROJECT_FILE}", follow=False)


def _pin_name(workspace: Path) -> str:
    return hashlib.sha256(os.fsencode(workspace)).hexdigest()


def _pin(data: bytes) -> bytes:
    return f"1 sha256:{hashlib.sha256(data).hexdigest()}\n".encode()


def _read(path: Path | str, *, follow: bool) -> bytes | None:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Mend its permissions") from None
    try:
        return safefs.read(os.path.realpath(path) if follow else path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Make it a readable, regular file") from None


def _encoding(data: bytes) -> str:
    return next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")


def decode(data: bytes, path: Path) -> str:
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@functools.lru_cache(maxsize=64)
def _parse(below: tuple[bytes | None, Path] | None, data: bytes | None, path: Path, trusted: bool) -> Config:
    base = Config() if below is None else _parse(None, *below, True)
    if data is None:
        return base
    try:
        return schema.overlay(base, tomllib.loads(decode(data, path)), trusted=trusted)
    except schema.Loosens as error:
        raise ConfigError(
            f"{path}: {error} would loosen Sandgate. Read the file, then run `sandgate trust` in that project"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}{_lookalike(error, data, path)}. Correct the file") from None


def _lookalike(error: Exception, data: bytes, path: Path) -> str:
    """Names a pasted character at the fault, since it looks like the space or quote that belongs there."""
    place = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
    if not place or not isinstance(error, tomllib.TOMLDecodeError):
        return ""
    found = decode(data, path).split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return "" if found.isascii() else f", which is a {unicodedata.name(found, ascii(found)).lower()}"
