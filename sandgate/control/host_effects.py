"""Tells before a write whether its path is a control file, for writers that no sandbox holds back."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from sandgate.base.folders import PACKAGE, Folders, within
from sandgate.base.stamps import Stamp
from sandgate.control import places
from sandgate.control.survey import TICK_NS, Place, Survey, unchanged
from sandgate.policy import Policy, control_files

_PLAIN_IN_GIT = re.compile(r".*/(info/exclude|[A-Z_]*MSG)")
_MOST_KEPT = 64
_kept: dict[tuple[Place, Folders], tuple[Survey, dict[str, Stamp]]] = {}


def acts_on_host(path: str, policy: Policy, trees: Sequence[str]) -> bool:
    """`path` has no link in its folders, and `trees` are the worktrees."""
    top = max((tree for tree in trees if within(path, tree)), key=len, default="")
    if top and within(path, PACKAGE):
        return True
    below = (str(one) for one in (Path(path), *Path(path).parents) if not (top and within(top, one)))
    if any(one.lower().endswith("/.git") or places.is_git_folder(one) for one in below):
        return not _PLAIN_IN_GIT.fullmatch(path)
    if not top:
        return _is_named(path) and not any(within(path, one) for one in policy.agent_files.scratch)
    # Only a repository's top is known not to be a folder of settings itself.
    return _is_named(path[len(top) :] if policy.workspace.git_dir else path) or _is_used(path, top, policy)


def _is_named(path: str) -> bool:
    """An agent may be started in any folder, and some file systems ignore case."""
    parts = re.sub(r".*/\.(claude|codebuddy|codex)/worktrees/[^/]+", "", path.lower()).split("/")
    for name in ("/".join(parts[start:]) for start in range(len(parts))):
        if control_files.is_settings(name) or name == ".mcp.json":
            return True
        if any(name.startswith(f"{folder}/") for folder in control_files.AGENT_FOLDERS):
            return not control_files.is_note(name)
    return False


def _is_used(path: str, top: str, policy: Policy) -> bool:
    """Whether settings lead here: through a link, an include, a hooks folder or a filter's script."""
    items = _survey(Place("top", top), policy.folders).items
    if any(item.kind == "file" and item.path == path for item in items):
        return True
    git_dir = policy.workspace.git_dir
    place = Place("git", str(git_dir)) if git_dir else Place("user", str(policy.folders.home))
    looked_at = _survey(place, policy.folders).stamps
    folder, name = os.path.split(path)
    return path in looked_at or (name in control_files.GIT_HOOKS and folder in looked_at)


def _survey(place: Place, folders: Folders) -> Survey:
    """The last one, while nothing that it rests on has changed. Every write of a file tool needs two."""
    kept = _kept.get((place, folders))
    if kept and unchanged(kept[1]):
        return kept[0]
    started = time.time_ns()
    survey, above = places.look(place, folders, lambda _: True), Survey(lambda _: False)
    # A missing path stays missing when a folder above it becomes a link, but then leads elsewhere.
    for path in (path for path, found in survey.stamps.items() if found is None):
        for folder in reversed(Path(path).parents):
            above.mode(str(folder))
    stamps = above.stamps | survey.stamps
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()
    if not any(found and found[0] > started - TICK_NS for found in stamps.values()):
        _kept[place, folders] = survey, stamps
    return survey
