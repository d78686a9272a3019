"""Codex runs only the hooks that the user trusts. This asks Codex itself which those are."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate import __version__
from sandgate.hooks import files
from sandgate.hooks.files import Site
from sandgate.hooks.interface import Inspector, Problem
from sandgate.hooks.protocol import Json
from sandgate.hooks.settings import dig
from sandgate.workspace import writable

FIX = "Start codex, type /hooks, and trust all of Sandgate's"
_SECONDS = 20


def problems(site: Site, file: Path, config: Json, inspector: Inspector) -> Iterator[Problem]:
    """`file` holds the hook, and `config` is the user's config.toml."""
    program = writable.find_program("codex", inspector.env, inspector.folders)
    env = {**inspector.env, "CODEX_HOME": str(site.folder)}
    listed = program and list_hooks(program, env, inspector.workspace or inspector.folders.home)
    if not listed:
        # Without Codex to ask, a missing record still tells. Whether one is up to date, only Codex knows.
        state = dig(config, "hooks", "state") or {}
        if not any(
            key.startswith(f"{file}:pre_tool_use:") and dig(state, key, "trusted_hash") for key in state
        ):
            yield Problem("Codex has not been told to trust the hook, so it skips it", FIX)
        return
    ours = [
        hook
        for hook in listed.get("hooks", [])
        if hook.get("eventName") == "preToolUse" and files.is_our_hook(hook)
    ]
    trusted = {hook.get("matcher") for hook in ours if hook.get("trustStatus") in ("trusted", "managed")}
    if not ours:
        why = (
            "; ".join(map(str, listed.get("warnings", []) + listed.get("errors", []))) or "it gives no reason"
        )
        fix = "Correct the file" + ", or trust the project in Codex" * bool(site.project)
        yield Problem(f"Codex does not load the hook from {file}: {why}", fix)
    elif skipped := [hook for hook in ours if hook.get("matcher") not in trusted]:
        yield Problem(f"Codex skips the hook, which is {skipped[0].get('trustStatus')}", FIX)
    elif trusted - {hook.get("matcher") for hook in ours if hook.get("enabled")}:
        yield Problem("the hook is disabled in Codex", "Start codex, type /hooks, and enable it")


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
