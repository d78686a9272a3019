"""The host folders that a policy opens to its sandbox."""

import os
from pathlib import Path

from sandgate.base.folders import Folders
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


def refusal(path: str, folders: Folders, workspace: locate.Workspace | None, *, write: bool) -> str | None:
    """Why `sandgate allow` does not open `path`, with the fix."""
    real, links = writable.resolve(path)
    planted = writable.places(folders) | ({str(workspace.root)} if workspace else set())
    for link, _ in links:
        if writable.covers(planted, link):
            return f"{link} is a link that a sandbox could have made. If you mean {real}, name that path"
    if not os.path.exists(real):
        return f"{real} does not exist. Make it first"
    if not (os.path.isdir(real) or os.path.isfile(real)):
        return f"{real} is not a folder or a regular file, so it cannot be opened to a sandbox"
    if cause := locate.unfit(Path(real), folders, write=write):
        return f"{real} cannot be opened to a sandbox: {cause}. Name a narrower path"
    try:
        real.encode()
    except UnicodeEncodeError:
        return f"{real} is not UTF-8, which the config file needs. Rename it"
    return None
