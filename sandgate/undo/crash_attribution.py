"""Tells what was changed before the daemon died from what the user has done since, by file times."""

from collections.abc import Mapping

from sandgate.base.watch import above
from sandgate.git.layout import is_index
from sandgate.undo import gitfiles
from sandgate.undo.trees import Trees
from sandgate.workspace.snapshot import Change


def later(trees: Trees, changes: Mapping[str, Change], end: float, *, command: bool) -> set[str]:
    """The paths that were changed after `end`.

    A deletion leaves a time only on its folder, where any later change replaces it. One that cannot be
    dated is put before `end` if a `command` was running, unless it belongs with other later work.
    """
    times = {path: trees.changed_at(path) for path, change in changes.items() if change.after}
    late = {path for path, moment in times.items() if moment > end}
    undated = {path for path in changes.keys() - times.keys() if _deleted_by(trees, path) > end}
    gone = {entry.content for path in undated if (entry := changes[path].before) and entry.content}
    # Renaming a folder leaves the times of what it holds as they were.
    arrived = {path for path in late if changes[path].before is None}
    moved = set()
    for path, (_, after) in changes.items():
        if after and after.content in gone and (path in late or arrived.intersection(above(path))):
            late.add(path)
            moved.add(after.content)
    if not command:
        return late | undated
    # Bringing back a ref that git has packed since would drop the later commits.
    used = {gitfiles.folder_of(path, trees.git) for path in late if not is_index(path)} - {None}
    for path in undated:
        before = changes[path].before
        if (before and before.content in moved) or gitfiles.folder_of(path, trees.git) in used:
            late |= {path, *undated.intersection(above(path))}
    return late


def _deleted_by(trees: Trees, path: str) -> float:
    return next(filter(None, map(trees.changed_at, above(path))), 0)
