"""Tells before a write whether its path is a control file, for writers that no sandbox holds back."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sandgate.base.folders import PACKAGE, within
from sandgate.control import places
from sandgate.control.survey import Place
from sandgate.policy import Policy, control_files

_PLAIN_IN_GIT = re.compile(r".*/(info/exclude|[A-Z_]*MSG)")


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
    items = places.look(Place("top", top), policy.folders, lambda _: True).items
    if any(item.kind == "file" and item.path == path for item in items):
        return True
    git_dir = policy.workspace.git_dir
    place = Place("git", str(git_dir)) if git_dir else Place("user", str(policy.folders.home))
    looked_at = places.look(place, policy.folders, lambda _: True).stamps
    folder, name = os.path.split(path)
    return path in looked_at or (name in control_files.GIT_HOOKS and folder in looked_at)
