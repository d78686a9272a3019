"""Saved sandboxes, from which new ones can start.

The provider holds the snapshot, under a label that says only that it is this user's. Its name, its workspace
and what it takes to start from it are in `snapshots/LABEL.json` in the state folder. That file is written
after the snapshot exists and removed after it is gone, so a crash leaves at worst a stray that can be listed.
A snapshot that is replaced or deleted is first retired: providers keep one for as long as a sandbox uses it.
"""

import contextlib
import dataclasses
import glob
import hashlib
import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandgate.backends.remote.provider import SNAPSHOT_SECONDS, SnapshotInUse
from sandgate.base import safefs
from sandgate.base.errors import ConfigError, SandgateError
from sandgate.base.folders import Folders
from sandgate.guest.remote.tree import Tree
from sandgate.policy import Policy

_VERSION = 1
_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class SavedSandbox:
    label: str
    """Its name at the provider."""
    id: str
    backend: str
    workspace: str = ""
    name: str = ""
    """The user's. The one that follows `remote.bootstrap` has none."""
    recipe: str = ""
    """For that one, a digest of all that the bootstrap's result depends on."""
    guest: str = ""
    """Names the guest's folder in it."""
    created: float = 0.0
    retired: bool = False
    version: int = _VERSION


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise SandgateError(f"a snapshot's name has up to 64 letters, digits, _, . and -, unlike {name!r}")


def stored(folders: Folders) -> list[SavedSandbox]:
    """Oldest first. One whose file cannot be read is left to be found as a stray."""
    found: list[SavedSandbox] = []
    if not ever_saved(folders):
        return found
    example = dataclasses.asdict(SavedSandbox("", "", ""))
    with _folder(folders) as folder:
        for name in folder.names():
            with contextlib.suppress(ValueError, TypeError):
                one = SavedSandbox(**json.loads(folder.read(name) or b""))
                typed = all(type(value) is type(example[key]) for key, value in vars(one).items())
                if typed and (one.version, f"{one.label}.json") == (_VERSION, name):
                    found.append(one)
    return sorted(found, key=lambda one: one.created)


def ever_saved(folders: Folders) -> bool:
    return (folders.state / "snapshots").exists()


def expect_one(folders: Folders) -> None:
    """From now on strays are looked for."""
    _folder(folders).close()


def usable(folders: Folders, workspace: str) -> list[SavedSandbox]:
    """A snapshot holds its workspace's files, at that one's path, so it serves no other."""
    return [one for one in stored(folders) if one.workspace == workspace and not one.retired]


def named(folders: Folders, workspace: str, name: str) -> SavedSandbox:
    for one in usable(folders, workspace):
        if name and one.name == name:
            return one
    raise ConfigError(f"this workspace has no snapshot {name!r}. See `sandgate snapshot list`")


def add(folders: Folders, new: SavedSandbox) -> None:
    """It takes the place of its workspace's earlier one of that name, or of that provider's bootstrap."""
    with _folder(folders) as folder, folder.locked():
        earlier = usable(folders, new.workspace)
        _write(folder, new)
        for old in earlier:
            if old.name == new.name and (new.name or old.backend == new.backend):
                _write(folder, dataclasses.replace(old, retired=True))


def delete(folders: Folders, saved: SavedSandbox, ask: Callable[..., Any]) -> bool:
    """False if a sandbox still uses it. `ask` calls its provider."""
    try:
        ask("delete_snapshot", saved.id, seconds=SNAPSHOT_SECONDS)
    except SnapshotInUse:
        with _folder(folders) as folder:
            _write(folder, dataclasses.replace(saved, retired=True))
        return False
    forget(folders, saved)
    return True


def forget(folders: Folders, saved: SavedSandbox) -> None:
    with _folder(folders) as folder:
        folder.remove(f"{saved.label}.json")


def delete_retired(policy: Policy, ask: Callable[..., Any]) -> None:
    """Those of this workspace and backend. What fails is tried again the next time."""
    place = (str(policy.workspace.root), policy.config.sandbox.backend)
    for one in stored(policy.folders):
        if one.retired and (one.workspace, one.backend) == place:
            try:
                delete(policy.folders, one, ask)
            except SandgateError as error:
                logging.warning("cannot delete the snapshot %s: %s", one.label, error)


def lock_files_digest(policy: Policy) -> str:
    root, states = str(policy.source or policy.workspace.root), {}
    for pattern in policy.config.remote.lock_files:
        for path in glob.glob(pattern, root_dir=root, include_hidden=True):
            with contextlib.suppress(OSError):
                states[path] = state.content if (state := Tree(root).state(path)) else ""
    return hashlib.sha256(json.dumps(states, sort_keys=True).encode()).hexdigest()


def unmatched_lock_files(policy: Policy) -> list[str]:
    root, patterns = policy.source or policy.workspace.root, policy.config.remote.lock_files
    return [one for one in patterns if not glob.glob(one, root_dir=root, include_hidden=True)]


def _write(folder: safefs.PrivateFolder, saved: SavedSandbox) -> None:
    folder.write(f"{saved.label}.json", json.dumps(dataclasses.asdict(saved), indent=1).encode())


def _folder(folders: Folders) -> safefs.PrivateFolder:
    return safefs.PrivateFolder(folders.state / "snapshots")
