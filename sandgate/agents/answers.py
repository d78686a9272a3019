"""Finds out whether a command ran after a prompt for the host.

No hook follows a shell command: an agent's matcher names only the tool, so one would follow every command.
Claude Code writes each call's outcome to its transcript instead, which is read at later events, from where
it ended at the prompt. The conversation's lock covers the list of open prompts.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks.settings import dig
from sandgate.workspace import journal

UNKNOWN = "not known"
_STATES = {"accept": "ran", "reject": "not run"}
_MOST_BYTES = 16 << 20
_MOST_LOOKS = 100


@dataclass
class OpenPrompt:
    call: str
    token: str
    """That of its record, in the journal of `root`."""
    root: Path
    transcript: Path | None
    offset: int = 0
    looks: int = 0

    def __post_init__(self) -> None:
        with contextlib.suppress(OSError):  # The agent may not have begun the file yet.
            self.offset = os.path.getsize(self.transcript) if self.transcript else 0


def log_answers(folders: Folders, prompts: list[OpenPrompt]) -> None:
    """Those that have their answer leave the list, and so do those that have waited for too long."""
    for prompt in list(prompts):
        prompt.looks += 1
        if state := _answer(prompt):
            journal.log(folders, prompt.root, {"token": prompt.token, "state": state})
        if state or prompt.looks >= _MOST_LOOKS:
            prompts.remove(prompt)


def _answer(prompt: OpenPrompt) -> str | None:
    if prompt.transcript is None:
        return None
    try:
        with open(prompt.transcript, "rb") as file:
            file.seek(prompt.offset)
            data = file.read(_MOST_BYTES)
    except OSError:
        return None
    prompt.offset += data.rfind(b"\n") + 1
    for entry in journal.parse(b"\n".join(line for line in data.split(b"\n") if b'"tool_result"' in line)):
        parts = dig(entry, "message", "content")
        if isinstance(parts, list) and any(dig(part, "tool_use_id") == prompt.call for part in parts):
            return _STATES.get(str(dig(entry, "permissionDecision", "decision")), UNKNOWN)
    return None
