"""Asks Codex itself which hooks it would run."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate import __version__

_SECONDS = 20


def list_hooks(program: str, env: Mapping[str, str], cwd: Path) -> dict[str, Any] | None:
    """The answer to `hooks/list` for `cwd`, or None from a Codex that gives none."""
    messages = (
        {
            "id": 1,
            "method": "initialize",
            "params": {"clientInfo": {"name": "sandgate", "version": __version__}},
        },
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(cwd)]}},
    )
    with (
        contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError),
        subprocess.Popen(
            [program, "app-server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,  # npm's `codex` starts the real program as its child.
        ) as server,
    ):
        assert server.stdin is not None and server.stdout is not None
        timer = threading.Timer(_SECONDS, os.killpg, (server.pid, signal.SIGKILL))
        timer.start()
        try:
            server.stdin.write("".join(json.dumps(message) + "\n" for message in messages).encode())
            server.stdin.flush()
            for reply in map(json.loads, server.stdout):
                if reply.get("id") == 2:
                    return dict(reply["result"]["data"][0])
        finally:
            timer.cancel()
            os.killpg(server.pid, signal.SIGKILL)
    return None
