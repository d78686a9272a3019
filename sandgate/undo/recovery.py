"""What a new daemon does about the histories that it finds. It imports little unless there is work."""

import contextlib
import functools
import logging
import os
import time
from pathlib import Path

from sandgate.base import safefs, threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.config.undo import Undo
from sandgate.undo import heartbeat
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.workspace.locate import Workspace
from sandgate.workspace.recoveries import Recoveries

_SWEEP_AFTER_SECONDS = 5


def recover(folders: Folders, timelines: OpenTimelines, recoveries: Recoveries) -> None:
    """Finish each undo before its workspace is used; record what killed commands did in the background."""

    def record(workspace: Workspace) -> None:
        recoveries.wait(workspace)
        _reopen(folders, timelines, workspace)

    for place in _places(folders):
        found = heartbeat.read(place)
        if found and found.state == heartbeat.UNDOING:
            trees = [found.workspace.root, found.workspace.common_dir or found.workspace.root]
            recoveries.add(trees, functools.partial(_reopen, folders, timelines, found.workspace))
        elif found and found.state != heartbeat.IDLE:
            threads.start(timelines, record, found.workspace)
    threads.later(timelines, _SWEEP_AFTER_SECONDS, sweep, folders, timelines)


def sweep(folders: Folders, timelines: OpenTimelines) -> None:
    """Remove the histories of workspaces that were not used for longer than records are kept."""
    from sandgate.undo import store

    for place in _places(folders):
        with timelines.locks[place.name], contextlib.suppress(OSError, ValueError, SandgateError):
            found = heartbeat.read(place)
            unused = time.time() - max(file.stat().st_mtime for file in place.iterdir())
            if unused < store.PROTECTED_SECONDS or (found and timelines.is_open(found.workspace.root)):
                continue
            if unused > _settings(folders, found.workspace.root if found else None).max_days * 86400:
                with safefs.folder(place.parent) as holder:
                    safefs.remove_tree(place.name, holder)


def _places(folders: Folders) -> list[Path]:
    try:
        return [folders.state / "history" / name for name in os.listdir(folders.state / "history")]
    except OSError:
        return []


def _settings(folders: Folders, root: Path | None) -> Undo:
    return files.load(folders, root).undo


def _reopen(folders: Folders, timelines: OpenTimelines, workspace: Workspace) -> None:
    try:
        with timelines.locked(folders, workspace, _settings(folders, workspace.root)) as timeline:
            timeline.look()
    except (SandgateError, OSError) as error:
        logging.warning("%s", error)  # The next use of that history tries again.
