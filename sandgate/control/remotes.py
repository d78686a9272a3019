"""A repository's git settings as they were recorded outside any sandbox, and what a sandbox changed since."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.control import checker, messages
from sandgate.control.open_guards import OpenGuards
from sandgate.control.survey import Item, Known, Place
from sandgate.git import gitconfig, keys
from sandgate.git.remotes import GitSettings, Settings
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace

_MOST_KNOWN = 2000
_LARGEST_CONFIG = 4 << 20


def around(guards: OpenGuards, folders: Folders, folder: Path, workspace: Workspace) -> dict[Place, Known]:
    """Check the repositories above `folder`, and their submodules."""
    real = Path(os.path.realpath(folder))
    starts = [Place("checkout", str(top)) for top in (real, *real.parents) if os.path.lexists(top / ".git")]
    with guards.lock_of(workspace):
        shared = _checker(guards, folders, workspace.repository_key, writable.places(folders))
        if shared.outdated() or len(shared.known) > _MOST_KNOWN:
            shared.known.clear()
        return shared.check([Place("user", str(folders.home)), *starts], all_worktrees=False)


def last_checked(guards: OpenGuards, folders: Folders, workspace: Workspace) -> Mapping[Place, Known]:
    """Every repository of a workspace in which a command is starting."""
    for writer in guards.writers:
        if known := writer.checked(str(workspace.root)):
            return known
    return around(guards, folders, workspace.root, workspace)


def changes(known: Mapping[Place, Known], root: Path) -> list[str]:
    """The remotes, hooks and the like that a sandbox changed, and the user has not accepted."""
    items = [item for state in known.values() for item in state.unaccepted]
    return list(dict.fromkeys(messages.change(item, str(root)) for item in items))


def own_items(state: Known | None) -> frozenset[Item]:
    found = state.items.difference(state.unaccepted) if state else ()
    return frozenset(item for item in found if item.kind in ("key", "remote"))


def own_settings(folders: Folders, git_dir: str, own: Iterable[Item], users: Settings) -> GitSettings:
    """`users` are the global settings. The file gives only the order, and the keys that are harmless."""
    path, entries = f"{git_dir}/config", []
    with contextlib.suppress(OSError):
        entries = gitconfig.parse(safefs.read(path, limit=_LARGEST_CONFIG))
    exposed, names = writable.covers(writable.places(folders), path), keys.remote_names(entries)
    pairs = {(item.name, item.value) for item in own if item.path == path}
    kept = [e[:2] for e in entries if not exposed or e[:2] in pairs or keys.sort(e, names) is None]
    included = sorted((item.name, item.value) for item in own if item.path != path)
    dropped = GitSettings(tuple({entry[:2] for entry in entries}.difference(kept)))
    changed = {name for variable in ("url", "pushurl") for name, _ in dropped.named("remote", variable)}
    return GitSettings((*users, *included, *kept), frozenset(changed))


@functools.lru_cache(maxsize=32)
def _checker(
    guards: OpenGuards, folders: Folders, repository: str, exposed: frozenset[str]
) -> checker.Checker:
    """A survey holds only for as long as the same folders are exposed."""
    return checker.Checker(folders, guards)
