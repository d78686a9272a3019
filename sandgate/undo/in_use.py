"""Says which of an undo's steps would change a file under a program that uses it."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from sandgate.undo import databases, filegroups, open_files
from sandgate.undo.filegroups import FileGroup, FileGroups
from sandgate.undo.store import Step, Store
from sandgate.undo.trees import Trees
from sandgate.workspace.snapshot import FileState


def used_since(trees: Trees, store: Store, steps: list[Step], started: float) -> dict[str, str]:
    """Which steps of an undo that was cut short may no longer be taken, and why.

    Hours may have passed, and `trees` is still as it was then. The writer finds a file that has changed, but
    not one that was only opened, nor a database whose later commits are all in its journal.
    """
    by_path = {step.path: step for step in steps}
    journals = {}
    for path in by_path:
        for journal in (path + suffix for suffix in databases.SQLITE_SUFFIXES if suffix != "-shm"):
            with contextlib.suppress(OSError):
                info = os.lstat(trees.root / journal)
                if info.st_size and journal not in by_path and info.st_mtime > started:
                    journals[journal] = FileState("large", 0, info.st_size)
    versions = [(step.path, one) for step in steps for one in (step.now, step.wanted)]
    groups = FileGroups(trees, store.blobs, [*versions, *journals.items()])
    used = {group: journal for journal in journals if (group := groups.of(journal))}
    written = {
        path: f"it belongs with {used[group]}, which was changed since"
        for path in (by_path if used else ())
        if (group := groups.of(path)) in used and group
    }
    return written | held_open(trees, groups, by_path, ())


def held_open(
    trees: Trees, groups: FileGroups, steps: Mapping[str, Step], refused: Iterable[str]
) -> dict[str, str]:
    """The paths of which a process holds the file, or another of its group, each with the reason."""
    root = trees.root
    units: dict[FileGroup | str, set[str]] = {}
    for path in (*steps, *refused):
        step = steps.get(path)
        if group := groups.of(path):
            units.setdefault(group, set()).add(path)
        elif trees.get(path) or (step and step.source):
            units[path] = {path}
    watched: dict[str, FileGroup | str] = {}
    servers: dict[str, FileGroup | str] = {}
    for unit, paths in units.items():
        sources = {step.source for path in paths if (step := steps.get(path)) and step.source}
        members = groups.members(unit) if isinstance(unit, FileGroup) else ()
        watched |= {os.path.join(root, path): unit for path in (*paths, *sources, *members)}
        # An idle PostgreSQL may have no file open, but it works in its data folder.
        if isinstance(unit, FileGroup) and unit.kind == "data folder":
            pid_file = os.path.join(root, unit.top, filegroups.PID_FILE)
            if pid_file in watched or os.path.lexists(pid_file):
                servers[str(root / unit.top)] = unit
    found = {}
    for file, holder in sorted(open_files.writers(watched, servers).items(), key=lambda item: item[1]):
        unit = servers.get(file) or watched[file]
        what = "it" if isinstance(unit, str) else unit.top or "this folder"
        for path in units.pop(unit, ()):
            found[path] = f"{holder.name} (process {holder.pid}) has {what} open for writing. Stop it first"
    return found
