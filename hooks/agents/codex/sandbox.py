"""Finds whether Codex's own sandbox is read-only. The payload does not say, but the transcript does."""

import contextlib
import functools
import json
import tomllib
from pathlib import Path

from sandgate.hooks.protocol import Caller, Json, take
from sandgate.hooks.settings import dig


def is_read_only(payload: Json, caller: Caller, user: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        transcript, turn = (take(payload, key, str, "") for key in ("transcript_path", "turn_id"))
        return _recorded(transcript, turn) == "read-only"
    return caller.process is not None and _configured(caller, user) == "read-only"


@functools.lru_cache(maxsize=64)
def _recorded(transcript: str, turn: str) -> str:
    with open(transcript, "rb") as lines:
        records = [json.loads(line) for line in lines if b'"turn_context"' in line[:200]]
    for record in reversed(records):
        if dig(record, "type") == "turn_context" and dig(record, "payload", "turn_id") == turn:
            return str(dig(record, "payload", "sandbox_policy", "type") or "read-only")
    raise ValueError("the turn is not recorded")


def _configured(caller: Caller, user: Path) -> str:
    """For a run that keeps no transcript. It is read-only unless an option or the user's config says more."""
    if caller.has("--dangerously-bypass-approvals-and-sandbox", "--yolo"):
        return "danger-full-access"
    overrides = (text.partition("=") for text in caller.values("-c", "--config"))
    given = [value.strip("\"' ") for key, _, value in overrides if key.strip() == "sandbox_mode"]
    if modes := caller.values("-s", "--sandbox")[:1] or given[-1:]:
        return modes[0]
    if not caller.has("-p", "--profile", "--ignore-user-config"):
        with contextlib.suppress(OSError, ValueError):
            config = tomllib.loads((user / "config.toml").read_text("utf-8-sig"))
            return str(config.get("sandbox_mode", "read-only"))
    return "read-only"
