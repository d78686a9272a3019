"""`host-calls.log` in the state folder: a line of JSON for each thing that a sandbox asked of the host."""

import json
import os
import shlex
import threading
import time

from sandgate.base import safefs, secrets
from sandgate.policy import Policy
from sandgate.workspace import journal

FILE = "host-calls.log"
_LARGEST = 16 << 20
_LONGEST_TEXT = 1000
_lock = threading.Lock()


def write(policy: Policy, kind: str, name: str, status: int, **details: object) -> None:
    """Calls appear in `sandgate log` too. Registry requests, being many, have a file of their own."""
    entry: dict[str, object] = {
        "version": 1,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "session": policy.session,
        "workspace": str(policy.workspace.root),
        "kind": kind,
        "name": _masked(name),
        "status": status,
        **{key: _masked(value) for key, value in details.items()},
    }
    if kind != "registry":
        given = entry.get("parameters")
        words = [f"{key}={value}" for key, value in given.items()] if isinstance(given, dict) else []
        text = (
            shlex.join(["sandgate", "call", name, *words])
            if kind == "tool"
            else f"(sign a git {name or 'object'})"
        )
        line = journal.opening("verdict", policy.session, text) | {
            "verdict": "tool",
            "state": "",
            "status": status,
        }
        journal.log(policy.folders, policy.workspace.root, line)
    file = "registry-requests.log" if kind == "registry" else FILE
    with _lock, safefs.PrivateFolder(policy.folders.state) as state:
        with open(state.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), "ab") as log:
            log.write(json.dumps(entry).encode() + b"\n")
            full = log.tell() > _LARGEST
        if full:
            os.replace(file, f"{file}.1", src_dir_fd=state.fd, dst_dir_fd=state.fd)


def _masked(value: object) -> object:
    if isinstance(value, dict):
        pairs = [(str(key)[:100], item) for key, item in list(value.items())[:50]]
        return {key: "***" if secrets.secret_name(key) else _masked(str(item)) for key, item in pairs}
    return secrets.mask(str(value)[: 2 * _LONGEST_TEXT])[:_LONGEST_TEXT]
