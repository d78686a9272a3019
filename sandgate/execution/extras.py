"""What the Python API asks of a command besides the options of `sandbox_exec`, in the request's body."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandgate.base.text import printable
from sandgate.protocol.request import Request
from sandgate.protocol.start import SpoolSettings
from sandgate.sessions.command import Command

_FILE_TOOLS = {"cat": "read", "tee": "write", "ls": "list"}


@dataclass(frozen=True)
class Extras:
    report: bool = False
    """Send notes and figures as frames of their own."""
    cwd: str | None = None
    """As the sandbox sees it: the host may have no such folder."""
    file: list[int] | None = None
    """Run the guest's file tool in place of the program, with these further arguments."""
    spool: SpoolSettings | None = None
    keep_budget: bool = False
    """A reset does not refill the budget of host-tool calls."""
    agent_pid: int | None = None
    resume: list[Any] | None = None
    """From `sandbox_exec` itself: the fields of a `resume.ResumeTicket`."""

    def apply(self, command: Command, argv: tuple[str, ...]) -> None:
        command.start.figures, command.agent_pid = self.report, self.agent_pid
        if self.cwd is not None:
            given = self.cwd
            if given.partition("/")[0] == "~":
                given = f"{command.policy.folders.home}{given[1:]}"
            command.cwd = Path(os.path.normpath(command.cwd / given))
        if self.file is not None:
            command.start.own = ["--file-tool", _FILE_TOOLS[argv[0]], argv[1], *map(str, self.file)]
        if self.spool is not None:
            command.start.spool = self.spool


def report(command: Command, session_notes: list[str]) -> bytes:
    """The RESULT frame. It takes the command's notes, so that they stay out of standard error."""
    notes, command.notes = session_notes + command.notes, []
    fields = {
        "state": command.outcome.state,
        "notes": list(map(printable, notes)),
        "undo_id": command.undo_id,
    }
    return json.dumps(fields).encode()


def of(request: Request) -> Extras:
    return Extras(**json.loads(request.body)) if request.body else _NONE


_NONE = Extras()
