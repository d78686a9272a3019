"""The host folders that a policy opens to its sandbox."""

import os
from pathlib import Path

from sandgate.policy import Policy
from sandgate.workspace import locate, writable


def worktrees(policy: Policy) -> list[str]:
    """The workspace, then the repository's other worktrees unless the agent is isolated from them."""
    return [str(policy.workspace.root), *([] if policy.restrictions.isolated else other_worktrees(policy))]


def other_worktrees(policy: Policy) -> list[str]:
    others = [] if policy.source else locate.other_worktrees(policy.workspace)
    return [str(folder) for folder in others if not locate.unfit(folder, policy.folders)]


def opened(policy: Policy, *, write: bool) -> dict[str, str]:
    """What the user opened besides, as real path by given path."""
    settings = policy.config.sandbox
    given = [*settings.write, *map(str, policy.extra_folders)] if write else settings.read
    known = writable.places(policy.folders)
    found = {}
    for path in given:
        path = f"{policy.folders.home}{path[1:]}" if path.startswith("~/") else path
        real, links = writable.resolve(path)
        steered = any(writable.covers(known, link) for link, _ in links)
        if not steered and os.path.exists(real) and not locate.unfit(Path(real), policy.folders, write=write):
            found[path] = real
    return found
