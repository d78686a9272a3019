"""The cheap way into a workspace's log: lines appended to a file, which the store takes in later.

Each line adds fields to the record that its token names, so taking one in twice does no harm. The file's own
lock covers appending and emptying, and a hook can therefore log without the timeline's lock.
"""

import contextlib
import fcntl
import functools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandgate.base import safefs, secrets
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.workspace.locate import Workspace

FILE = "journal-1.jsonl"
_MOST_TEXT = 4000
_MOST_LABEL = 72
_MOST_BYTES = 8 << 20
_KEPT_LINES = 500


@functools.lru_cache(maxsize=64)
def location(folders: Folders, root: Path) -> Path:
    """The folder that holds the history of the workspace at `root`."""
    return folders.state / "history" / Workspace(root).key


def log_verdict(folders: Folders, workspace: Workspace, session_id: str, verdict: str, command: str) -> None:
    """List in `sandgate log` a command that got `host` or `deny`. It masks secrets, and never raises.

    A command that runs in the sandbox is logged when it runs.
    """
    log(folders, workspace.root, opening("verdict", session_id, command) | {"verdict": verdict, "state": ""})


def log(folders: Folders, root: Path, line: dict[str, Any]) -> None:
    """Add a whole record that holds no changes. No command fails for want of it."""
    with contextlib.suppress(OSError, SandgateError), safefs.PrivateFolder(location(folders, root)) as folder:
        log_in(folder, line)


def log_in(folder: safefs.PrivateFolder, line: dict[str, Any]) -> None:
    """As `log`, in a history's folder that is open."""
    with contextlib.suppress(OSError, SandgateError):
        if append(folder, line | {"settled": True}) > _MOST_BYTES:
            # No store has taken in thousands of lines: of such records, only the latest are kept.
            with taken(folder) as lines:
                kept = [
                    old for old in lines[:-_KEPT_LINES] if old.get("kind") not in ("verdict", "unrecorded")
                ]
            for old in kept + lines[-_KEPT_LINES:]:
                append(folder, old)


def opening(kind: str, session_id: str, command: str) -> dict[str, Any]:
    """The line that begins a record. Later lines name it by its token."""
    # Cut after masking, since half a secret is no longer recognised.
    text = secrets.mask(command[: 4 * _MOST_TEXT])
    return {
        "token": os.urandom(8).hex(),
        "kind": kind,
        "session": session_id[:12],
        "command": text if len(text) <= _MOST_TEXT else text[:_MOST_TEXT] + "...",
        "verdict": "sandbox" if kind == "command" else "",
        "state": "running",
        "started": time.time(),
    }


def turn_opening(session_id: str, agent: str, pid: int | None, prompt: str) -> dict[str, Any]:
    """The line that begins a turn. Of the prompt, only the first words are kept."""
    label = " ".join(secrets.mask(prompt[:_MOST_TEXT]).split())
    if len(label) > _MOST_LABEL:
        label = (label[:_MOST_LABEL].rpartition(" ")[0] or label[:_MOST_LABEL]) + "..."
    return {
        "token": os.urandom(8).hex(),
        "kind": "turn",
        "session": session_id[:12],
        "agent": agent,
        "pid": pid,
        "label": label,
        "started": time.time(),
        "parts": [],
    }


def append(folder: safefs.PrivateFolder, line: dict[str, Any]) -> int:
    """Returns the file's size. The line is not synced: it must outlive the daemon, not the machine."""
    # The leading line end closes a line that a full disk cut short.
    data = b"\n" + json.dumps(line).encode()
    with _locked(folder) as fd:
        while data:
            data = data[os.write(fd, data) :]
        return os.lseek(fd, 0, os.SEEK_CUR)


@contextlib.contextmanager
def taken(folder: safefs.PrivateFolder) -> Iterator[list[dict[str, Any]]]:
    """Every whole line. They are removed if the block succeeds."""
    with _locked(folder) as fd:
        data = os.pread(fd, os.fstat(fd).st_size, 0)
        yield parse(data)
        if data:
            os.ftruncate(fd, 0)


def parse(data: bytes) -> list[dict[str, Any]]:
    lines = []
    for text in data.split(b"\n"):
        with contextlib.suppress(ValueError):
            lines.append(json.loads(text))
    return lines


@contextlib.contextmanager
def _locked(folder: safefs.PrivateFolder) -> Iterator[int]:
    fd = folder.open(FILE, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd
    finally:
        os.close(fd)
