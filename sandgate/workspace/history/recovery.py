"""What a new daemon does about the histories that it finds. It imports little unless there is work."""

import contextlib
import logging
import os
import threading
import time
from pathlib import Path

from sandgate import safefs
from sandgate.config import files
from sandgate.config.undo import Undo
from sandgate.errors import SandgateError
from sandgate.folders import Folders
from sandgate.workspace.history import pulse
from sandgate.workspace.locate import Workspace

_SWEEP_AFTER_SECONDS = 5


def recover(folders: Folders) -> None:
    """Finish any undo before the first request; record what killed commands did in the background."""
    for place in _places(folders):
        found = pulse.read(place)
        if found and found.state == pulse.UNDOING:
            _reopen(folders, found.workspace)
        elif found and found.state != pulse.IDLE:
            threading.Thread(target=_reopen, args=(folders, found.workspace), daemon=True).start()
    timer = threading.Timer(_SWEEP_AFTER_SECONDS, sweep, (folders,))
    timer.daemon = True
    timer.start()


def sweep(folders: Folders) -> None:
    """Remove the histories of workspaces that were not used for longer than records are kept."""
    from sandgate.workspace.history import keeping, store

    for place in _places(folders):
        with keeping.lock, contextlib.suppress(OSError, ValueError, SandgateError):
            found = pulse.read(place)
            unused = time.time() - max(file.stat().st_mtime for file in place.iterdir())
            if unused < store.PROTECTED_SECONDS or (found and keeping.is_open(found.workspace.root)):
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
    from sandgate.workspace.history import keeping

    try:
        with keeping.locked(folders, workspace, _settings(folders, workspace.root)) as timeline:
            timeline.look()
    except (SandgateError, OSError) as error:
        logging.warning("%s", error)  # The next use of that history tries again.
