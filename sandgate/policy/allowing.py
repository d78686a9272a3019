"""Gives and takes back grants as the user asks, and says what that did."""

import os
from pathlib import Path

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.grants import Grant, store
from sandgate.grants.store import StoredGrant
from sandgate.policy import grants
from sandgate.workspace import locate, writable

_LASTS = {"session": " until this session ends", "project": " in this project", "always": ""}


def path(target: str, where: Folders, *, write: bool, checked: bool) -> Grant:
    given = os.path.join(os.getcwd(), os.path.expanduser(target))
    if checked and (refusal := grants.refusal(given, where, locate.find(Path.cwd(), where), write=write)):
        raise SandgateError(refusal)
    return Grant("write" if write else "read", writable.resolve(given)[0])


def add(where: Folders, entry: StoredGrant) -> str:
    store.add(where, entry)
    said = f"Sandboxes can now {entry.grant.effect}{_LASTS[entry.scope]}"
    if entry.grant.kind == "host" and files.load(where).network.mode == "off":
        said = f'{entry.grant.name} is listed, but nothing is reached while network.mode is "off"'
    return said + (f". See {'.'.join(entry.setting)} in {where.config_file}" if entry.setting else "")


def remove(where: Folders, entry: StoredGrant) -> str:
    kind, name = entry.grant.kind, entry.grant.name
    removed = store.remove(where, entry)
    if kind == "read":  # Whoever takes back a path means all access to it.
        removed |= store.remove(where, StoredGrant(Grant("write", name), entry.scope, entry.holder))
    others = sorted({one.scope for one in store.listed(where) if one.grant.name == name})
    rest = f"It is still granted with the scope {' and '.join(others)}: see `sandgate allow --list`"
    if not removed:
        hint = rest.replace("still ", "") if others else "`sandgate allow --list` shows what is"
        raise SandgateError(f"{name} is not granted with the scope {entry.scope}. {hint}")
    return f"Removed the grant for {name}" + (f". {rest}" if others else "")
