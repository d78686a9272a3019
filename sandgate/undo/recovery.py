"""What a new daemon does about the histories that it finds. It imports little unless there is work."""

import contextlib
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
from sandgate.workspace.locate import Workspace

_SWEEP_AFTER_SECONDS = 5


def recover(folders: Folders) -> None:
    """Finish any undo before the first request; record what killed commands did in the background."""
    for place in _places(folders):
        found = heartbeat.read(place)
        if found and found.state == heartbeat.UNDOING:
            _reopen(folders, found.workspace)
        elif found and found.state != heartbeat.IDLE:
            threads.start(folders, _reopen, folders, found.workspace)
    threads.later(folders, _SWEEP_AFTER_SECONDS, sweep, folders)


def sweep(folders: Folders) -> None:
    """Remove the histories of workspaces that were not used for longer than records are kept."""
    from sandgate.undo import open_timelines, store

    for place in _places(folders):
        with open_timelines.lock, contextlib.suppress(OSError, ValueError, SandgateError):
            found = heartbeat.read(place)
            unused = time.time() - max(file.stat().st_mtime for file in place.iterdir())
            if unused < store.PROTECTED_SECONDS or (found and open_timelines.is_open(found.workspace.root)):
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


def _reopen(folders: Folders, workspace: Workspace) -> None:
    from sandgate.undo import open_timelines

    try:
        with open_timelines.locked(folders, workspace, _settings(folders, workspace.root)) as timeline:
            timeline.look()
    except (SandgateError, OSError) as error:
        logging.warning("%s", error)  # The next use of that history tries again.
