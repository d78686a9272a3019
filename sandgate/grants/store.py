"""The grants that outlast a command: `grants/grants.json` in the state folder, and the user's config.

A host, path or variable that is always open is an item of a list in the config, where users also write them
by hand. All else is in the file, which is replaced whole under its folder's lock, so readers take none.
"""

import contextlib
import functools
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import Config, files, hosts
from sandgate.grants import Grant, Kind
from sandgate.workspace.locate import Workspace

Scope = Literal["session", "project", "always"]
SETTINGS: dict[Kind, tuple[str, str]] = {
    "host": ("network", "allow"),
    "read": ("sandbox", "read"),
    "write": ("sandbox", "write"),
    "env": ("sandbox", "pass_env"),
}
_FILE = "grants.json"
_VERSION = 1
_SESSION_SECONDS = 7 * 24 * 3600
"""For a session whose end nobody saw."""


@dataclass(frozen=True)
class StoredGrant:
    grant: Grant
    scope: Scope = "always"
    holder: str = ""
    """The session's id, or the project's folder."""
    created: float | None = field(default=None, compare=False)

    @property
    def setting(self) -> tuple[str, str] | None:
        """The section and key of the user's config, if that is where it is kept."""
        return SETTINGS.get(self.grant.kind) if self.scope == "always" else None


def project_of(workspace: Workspace) -> str:
    """The same for all worktrees of one repository."""
    common = workspace.common_dir
    return str(workspace.root if common is None else common.parent if common.name == ".git" else common)


def location(folders: Folders) -> str:
    return f"{folders.state}/grants/{_FILE}"


def listed(folders: Folders) -> list[StoredGrant]:
    """Those of every project and session."""
    config = files.load(folders)
    configured = [
        StoredGrant(Grant(kind, name))
        for kind, (section, key) in SETTINGS.items()
        for name in getattr(getattr(config, section), key)
    ]
    return configured + list(_read(folders))


def add(folders: Folders, new: StoredGrant) -> None:
    """It replaces one of the same name and scope, so a secret has just the hosts that were given last."""
    if new.setting:
        files.add(folders, *new.setting, new.grant.name)
    else:
        with _editing(folders) as known:
            known[:] = [*(one for one in known if not _same(one, new)), replace(new, created=time.time())]


def remove(folders: Folders, old: StoredGrant) -> bool:
    """Goes by kind, name and scope. Returns whether there was such a grant."""
    if not old.setting:
        with _editing(folders) as known:
            before = len(known)
            known[:] = [one for one in known if not _same(one, old)]
            return len(known) < before
    section, key = old.setting
    written = files.document(folders).get(section, {}).get(key, [])
    wanted = _spelling(folders, old.grant)
    doomed = [name for name in written if _spelling(folders, replace(old.grant, name=name)) == wanted]

    def change(document: Any) -> None:
        for name in doomed:
            document[section][key].remove(name)

    if doomed:
        files.edit(folders, change)
    return bool(doomed)


def end_session(folders: Folders, session: str) -> None:
    if any(one.holder == session for one in _read(folders)):
        with _editing(folders) as known:
            known[:] = [one for one in known if one.holder != session]


def in_force(folders: Folders, workspace: Workspace, session: str) -> tuple[Grant, ...]:
    """What this session has now, apart from the config. It is on every call's path."""
    known = _read(folders)
    holders = ("", session, project_of(workspace)) if known else ()
    return tuple(one.grant for one in known if one.holder in holders)


def widen(config: Config, grants: Sequence[Grant]) -> Config:
    """`config`, as if it listed the hosts, paths and variables among `grants`."""
    for grant in grants:
        if setting := SETTINGS.get(grant.kind):
            section = getattr(config, setting[0])
            changed: dict[str, Any] = {setting[1]: (*getattr(section, setting[1]), grant.name)}
            config = replace(config, **{setting[0]: replace(section, **changed)})
    return config


def _same(one: StoredGrant, other: StoredGrant) -> bool:
    return replace(one, grant=replace(one.grant, to=other.grant.to)) == other


def _spelling(folders: Folders, grant: Grant) -> str:
    if grant.kind == "host":
        return str(hosts.entry(grant.name))
    if grant.kind == "env":
        return grant.name
    return os.path.realpath(f"{folders.home}{grant.name[1:]}" if grant.name[:2] == "~/" else grant.name)


def _read(folders: Folders) -> Sequence[StoredGrant]:
    if not os.access(path := location(folders), os.F_OK):
        return ()
    with safefs.PrivateFolder(folders.state / "grants") as folder:
        data = folder.read(_FILE)
    oldest = time.time() - _SESSION_SECONDS
    known = _parse(data, path) if data else ()
    return [one for one in known if one.scope != "session" or (one.created or 0) > oldest]


@functools.lru_cache(maxsize=4)
def _parse(data: bytes, path: str) -> tuple[StoredGrant, ...]:
    try:
        fields = json.loads(data)
        if fields["version"] > _VERSION:
            raise SandgateError(f"{path} is from a newer Sandgate. Upgrade, or remove it")
        return tuple(StoredGrant(**one | {"grant": Grant.load(one["grant"])}) for one in fields["grants"])
    except (ValueError, KeyError, TypeError):
        raise SandgateError(f"{path} is damaged. Remove it, and give its grants again") from None


@contextlib.contextmanager
def _editing(folders: Folders) -> Iterator[list[StoredGrant]]:
    with safefs.PrivateFolder(folders.state / "grants") as folder, folder.locked():
        known = list(_read(folders))
        yield known
        if known:
            fields = {"version": _VERSION, "grants": list(map(asdict, known))}
            folder.write(_FILE, json.dumps(fields, indent=1).encode())
        else:
            folder.remove(_FILE)
