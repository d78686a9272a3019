"""The file that the clients and the daemon write to under SANDGATE_DEBUG=1. It is meant for bug reports."""

import contextlib
import fcntl
import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable

NAME = "debug.log"
MOST_BYTES = 1 << 20
_LONGEST_MESSAGE = 4000
_SHORTEST_SECRET = 6


def append(folder: Path, call: str, source: str, message: str, env: Mapping[str, str]) -> None:
    """Add one line, masking the secrets of the caller's `env` too. A log that fails never fails the call."""
    values = {v for name, v in env.items() if len(v) >= _SHORTEST_SECRET and secrets.secret_name(name)}
    message = secrets.mask(message)
    if values:
        message = re.sub("|".join(map(re.escape, sorted(values, key=len, reverse=True))), "***", message)
    now = datetime.now().isoformat(" ", "milliseconds")
    line = f"{now} {call or '-':8} {source:12} {printable(message[:_LONGEST_MESSAGE])}\n"
    with (
        contextlib.suppress(OSError, SandgateError),
        safefs.PrivateFolder(folder.parent.resolve() / folder.name) as private,
        open(private.open(NAME, os.O_RDWR | os.O_CREAT | os.O_APPEND), "r+b", buffering=0) as file,
    ):
        file.write(line.encode())
        if file.tell() > MOST_BYTES:
            # Nobody waits for this lock, as its holder may be a stopped daemon.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.seek(-MOST_BYTES // 2, os.SEEK_END)
            newer = file.readall().partition(b"\n")[2]
            file.truncate(0)
            file.write(newer)


def from_client(folder: bytes, call: bytes, verb: bytes, message: str, env: dict[bytes, bytes]) -> None:
    source = {b"hook": "hook", b"exec": "sandbox_exec"}.get(verb, "client")
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    append(Path(os.fsdecode(folder)), call.decode(), source, f"pid {os.getpid()}: {message}", decoded)
