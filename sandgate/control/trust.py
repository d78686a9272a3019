"""Decides whether git may run on the host in a folder."""

import functools
import os
from pathlib import Path

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.control import checker, messages, places
from sandgate.control.checker import Known
from sandgate.control.open_guards import OpenGuards
from sandgate.control.survey import Place
from sandgate.git import index
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace

_MOST_NAMED = 3
_MOST_KNOWN = 2000


def distrust(guards: OpenGuards, folders: Folders, folder: Path, workspace: Workspace) -> str | None:
    """Why not, with paths given from the workspace. None if all is as it was recorded outside any sandbox."""
    try:
        known = _around(guards, folders, folder, workspace)
    except (OSError, SandgateError) as error:
        return f"its control files cannot be checked: {error}"
    items = [item for state in known.values() for item in state.unaccepted]
    if changes := list(dict.fromkeys(messages.change(item, str(workspace.root)) for item in items)):
        more = f" and {len(changes) - _MOST_NAMED} more" if len(changes) > _MOST_NAMED else ""
        return (
            f"a sandbox changed {', '.join(changes[:_MOST_NAMED])}{more}; `sandgate trust --git` accepts that"
        )
    exposed = writable.places(folders)
    for place, state in known.items():
        if place.kind == "git" and writable.covers(exposed, place.path):
            for path in state.indexes:
                if fault := _index_fault(path, state, known):
                    return f"{messages.short(path, str(workspace.root))} {fault}"
    return None


def changed_hooks(guards: OpenGuards, folders: Folders, folder: Path, workspace: Workspace) -> list[str]:
    """The hooks, and the files that they run, that a sandbox changed."""
    items = [
        item for state in _around(guards, folders, folder, workspace).values() for item in state.unaccepted
    ]
    return sorted(
        {messages.short(item.path, str(workspace.root)) for item in items if item.kind in ("hook", "file")}
    )


def _around(guards: OpenGuards, folders: Folders, folder: Path, workspace: Workspace) -> dict[Place, Known]:
    """Every repository above counts, as git passes over a `.git` that it finds broken."""
    starts = [Place("user", str(folders.home))]
    path = os.path.realpath(folder)
    while path:
        if os.access(f"{path}/.git", os.F_OK, follow_symlinks=False):
            starts.append(Place("checkout", path))
        if os.access(f"{path}/HEAD", os.F_OK, follow_symlinks=False) and places.is_git_folder(path):
            starts.append(Place("git", path))
        path = path.rpartition("/")[0]
    with guards.lock_of(workspace):
        shared = _checker(guards, folders, workspace.repository_key, writable.places(folders))
        if shared.outdated() or len(shared.known) > _MOST_KNOWN:
            shared.known.clear()
        return shared.check(starts, all_worktrees=False)


@functools.lru_cache(maxsize=32)
def _checker(
    guards: OpenGuards, folders: Folders, repository: str, exposed: frozenset[str]
) -> checker.Checker:
    """A survey holds only for as long as the same folders are exposed."""
    return checker.Checker(folders, guards)


def _index_fault(path: str, state: Known, known: dict[Place, Known]) -> str | None:
    found = index.inspect(path, state.hash_size)
    if found.fault or not found.gitlinks:
        return found.fault
    git_dir = Place("git", os.path.dirname(path))
    for top in (
        place.path for place, other in known.items() if place.kind == "checkout" and git_dir in other.related
    ):
        for name in found.gitlinks:
            if Place("checkout", f"{top}/{name}") not in known:
                return f"has the submodule {name}, which is not checked"
    return None
