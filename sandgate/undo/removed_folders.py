"""Marks the history of a worktree whose folder a command removed, so that undo can make the folder again."""

import contextlib
import os
import stat
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.undo.timeline import Timeline
from sandgate.workspace import journal

_FILE = "removed-1"
"""It holds the folder's mode, in octal."""


def remove_if_empty(timeline: Timeline) -> None:
    """Needs the timeline's lock. The snapshot stays as that of an empty folder."""
    parent, name = os.path.split(timeline.workspace.root)
    with contextlib.suppress(OSError), safefs.folder(parent) as holder:
        mode = stat.S_IMODE(os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode)
        os.rmdir(name, dir_fd=holder)
        timeline.unload()
        timeline.folder.write(_FILE, b"%o" % mode)


def make_again(folders: Folders, root: str) -> bool:
    """Whether it was such a folder, and is now there."""
    parent, name = os.path.split(root)
    with contextlib.suppress(OSError, ValueError), safefs.folder(parent) as holder:
        mode = int(safefs.read(journal.location(folders, Path(root)) / _FILE), 8)
        os.mkdir(name, mode, dir_fd=holder)
        return True
    return False
