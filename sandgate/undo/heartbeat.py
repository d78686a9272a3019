"""A small file that tells the daemon's successor whether, and until when, a workspace was being changed."""

import contextlib
import fcntl
import json
import os
import threading
from pathlib import Path
from typing import NamedTuple

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.workspace.locate import Workspace

FILE = "pulse-1"
IDLE, RUNNING, UNDOING = b"-", b"r", b"u"
SECONDS = 0.1
SLACK = 0.3
"""How long after the last beat a sandbox may still have been writing."""


class Reading(NamedTuple):
    state: bytes
    workspace: Workspace
    time: float


class Heartbeat:
    """The state, then where the workspace is. Its lock keeps a second daemon out of the history."""

    def __init__(self, folder: safefs.PrivateFolder, workspace: Workspace) -> None:
        self._lock = threading.Lock()
        self.needed = threading.Event()
        """Clear while nothing is being written, when there is no reason to repeat the beat."""
        self._fd = folder.open(FILE, os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._fd)
            raise SandgateError(
                f"the history of {workspace.root} is in use on another machine. Try again in five minutes"
            ) from None
        earlier = read(folder.path)
        self.state = earlier.state if earlier else IDLE
        self._inherited = earlier.time if earlier and self.state != IDLE else 0.0
        if not self._inherited:
            places = [workspace.place, workspace.git_dir, workspace.common_dir]
            data = IDLE + json.dumps([str(path or "") for path in places]).encode()
            try:
                os.pwrite(self._fd, data, 0)
                os.ftruncate(self._fd, len(data))
            except OSError:
                os.close(self._fd)
                raise

    def close(self) -> None:
        with self._lock:
            self.state = IDLE
            os.close(self._fd)
        self.needed.set()  # The thread that repeats it has to end.

    def take_inherited(self) -> float:
        """The last beat of a daemon that died in the middle of something, else 0."""
        inherited, self._inherited = self._inherited, 0.0
        return inherited

    def set(self, state: bytes) -> None:
        self.state = state
        os.pwrite(self._fd, state, 0)
        if state == IDLE:
            self.needed.clear()
        else:
            self.needed.set()

    def repeat(self) -> None:
        """Any thread may call it, even after `close`."""
        with self._lock:
            if self.state != IDLE and not self._inherited:
                os.utime(self._fd)


def read(folder: Path) -> Reading | None:
    with contextlib.suppress(OSError, ValueError):
        data = safefs.read(folder / FILE)
        root, git_dir, common_dir = json.loads(data[1:])
        own, common = (Path(path) if path else None for path in (git_dir, common_dir))
        workspace = Workspace(Path(root), own, common)
        return Reading(data[:1], workspace, (folder / FILE).stat().st_mtime)
    return None
