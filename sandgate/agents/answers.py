"""Finds out whether a command ran after a prompt for the host.

No hook follows a shell command: an agent's matcher names only the tool, so one would follow every command.
Most agents write each call's outcome to a transcript instead, which is read at later events, from where it
ended at the prompt. OpenCode's plugin reports the calls that it is asked to. The conversation's lock covers
the list of open prompts.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks.protocol import Transcript
from sandgate.workspace import journal

UNKNOWN = "not known"
_MOST_BYTES = 16 << 20
_MOST_LOOKS = 100


@dataclass
class OpenPrompt:
    call: str
    names: set[str]
    """What a transcript may know it by: its ids, and the text that would run."""
    token: str
    """That of its record, in the journal of `root`."""
    root: Path
    transcript: Transcript | None
    ran: bool | None = None
    offset: int = 0
    looks: int = 0

    def __post_init__(self) -> None:
        with contextlib.suppress(OSError):  # The agent may not have begun the file yet.
            self.offset = os.path.getsize(self.transcript.path) if self.transcript else 0


def log_answers(folders: Folders, prompts: list[OpenPrompt]) -> None:
    """Those that have their answer leave the list, and so do those that have waited for too long."""
    for prompt in list(prompts):
        prompt.looks += 1
        if (ran := prompt.ran or _recorded(prompt)) is not None:
            journal.log(folders, prompt.root, {"token": prompt.token, "state": "ran" if ran else "not run"})
        if ran is not None or prompt.looks >= _MOST_LOOKS:
            prompts.remove(prompt)


def _recorded(prompt: OpenPrompt) -> bool | None:
    if prompt.transcript is None:
        return None
    try:
        with open(prompt.transcript.path, "rb") as file:
            file.seek(prompt.offset)
            data = file.read(_MOST_BYTES)
    except OSError:
        return None
    prompt.offset += data.rfind(b"\n") + 1
    for entry in journal.parse(data):
        if isinstance(entry, dict) and (ran := prompt.transcript.ran(entry, prompt.names)) is not None:
            return ran
    return None
