"""Finds what an agent did beyond the workspace's files, which no rewind takes back."""

import contextlib
import re
from collections.abc import Iterator

from sandgate.base.errors import SandgateError
from sandgate.undo.store import Record, Store

_REMOTE_LOGS = "/logs/refs/remotes/"
_LEAVES_NOTHING = re.compile(r"\(sign .*|([\w./~-]*/)?sandgate (undo|rewind|restore)[\w ./-]*")
"""Signing a commit, and the agent's own calls of undo, such as the one that asks for this rewind."""
_BY_VERDICT = {
    "ask": "if it was approved, it acted outside the sandbox",
    "tool": "it ran a tool on the host",
    "edit": "it wrote outside the folders that undo covers",
}


def reason(store: Store, record: Record) -> str | None:
    """Why something of this record stays, if so."""
    if pushed := sorted({path.partition(_REMOTE_LOGS)[2] for path in _pushes(store, record)}):
        return f"it pushed to {', '.join(pushed)}"
    if record.kind == "unrecorded":
        return "no snapshot was taken for it"
    if record.kind == "verdict":
        return None if _LEAVES_NOTHING.fullmatch(record.command) else _BY_VERDICT.get(record.verdict)
    if record.reached:
        return f"the sandbox connected to {', '.join(record.reached)}, and what it changed there stays"
    return None if record.settled else "it is still running, and may write again"


def pushed_paths(store: Store, records: list[Record]) -> set[str]:
    """The remote-tracking branches that these records moved by a push, and their logs."""
    logs = {path for record in records for path in _pushes(store, record)}
    return logs | {path.replace(_REMOTE_LOGS, "/refs/remotes/") for path in logs}


def _pushes(store: Store, record: Record) -> Iterator[str]:
    """Git notes each push in the log of the remote-tracking branch, whatever script ran it."""
    for path, (before, after) in store.changes(record.id).items() if record.git else ():
        if _REMOTE_LOGS in path and after and after.kind == "file":
            with contextlib.suppress(SandgateError):
                if b"\tupdate by push" in store.blobs.read(after.content)[before.size if before else 0 :]:
                    yield path
