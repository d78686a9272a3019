"""`host-calls.log` in the state folder: a line of JSON for each thing that a sandbox asked of the host."""

import json
import os
import shlex
import threading
import time

from sandgate.base import safefs, secrets
from sandgate.policy import Policy
from sandgate.workspace import journal

FILE, GATEWAY_FILE = "host-calls.log", "gateway.log"
_LARGEST = 16 << 20
_LONGEST_TEXT = 1000
_lock = threading.Lock()


def write(policy: Policy, kind: str, name: str, status: int, **details: object) -> None:
    """Calls appear in `sandgate log` too."""
    entry = _entry(policy, kind, name, status, **details)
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
    _append(policy, FILE, entry)


def write_use(
    policy: Policy, service: str, use: str, request: str, status: int, *, refused: bool, listed: bool
) -> None:
    """Each request is in `gateway.log`. Being many, only those that are `listed` are in `sandgate log`."""
    if listed:
        line = journal.opening("verdict", policy.session, f"({'refused: ' * refused}{use})")
        ending = {"verdict": "login", "state": "", "status": int(refused or status >= 400)}
        journal.log(policy.folders, policy.workspace.root, line | ending)
    _append(policy, GATEWAY_FILE, _entry(policy, service, use, status, request=request, refused=refused))


def _entry(policy: Policy, kind: str, name: str, status: int, **details: object) -> dict[str, object]:
    return {
        "version": 1,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "session": policy.session,
        "workspace": str(policy.workspace.root),
        "kind": kind,
        "name": _masked(name),
        "status": status,
        **{key: value if isinstance(value, bool) else _masked(value) for key, value in details.items()},
    }


def _append(policy: Policy, file: str, entry: dict[str, object]) -> None:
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
