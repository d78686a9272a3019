"""What `log`, `diff`, `undo`, `restore` and `rewind` share: finding the history, and reading it."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import click

from sandgate import client
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.undo import renames
from sandgate.undo.store import Store
from sandgate.workspace import journal, locate


def record_id(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise SandgateError(f"{text!r} is not an id. Take one from `sandgate log`")
    return int(text)


def turn_id(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise SandgateError(f"{text!r} is not a turn's number. Take one from `sandgate log --turns`")
    return int(text)


def here() -> Path:
    """The current folder, even if a command has just deleted it."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path(os.path.realpath(os.environ.get("PWD", "/")))


def find_root() -> Path | None:
    """The nearest workspace that has a history. `.git` may be gone, so it plays no part."""
    where, start = folders.current(), here()
    fit = []
    for folder in (start, *start.parents):
        if journal.location(where, folder).is_dir():
            return folder
        if locate.unfit(folder, where):
            break
        fit.append(folder)
    return next((folder for folder in fit if renames.former_history(where, folder)), None)


def root() -> Path:
    found = find_root()
    if found is None:
        raise SandgateError(f"no command has run in {here()} or above it. Change to the project's folder")
    return found


@contextlib.contextmanager
def reading(workspace: Path) -> Iterator[Store]:
    place = journal.location(folders.current(), workspace)
    try:
        client.call("history", root=str(workspace))
    except SandgateError as error:
        click.echo(f"sandgate: the latest changes may be missing: {printable(str(error))}", err=True)
    try:
        with contextlib.closing(Store(place)) as store:
            yield store
    except sqlite3.Error as error:
        raise SandgateError(
            f"cannot read the history in {place}: {error}. Free some room, or remove it"
        ) from None
