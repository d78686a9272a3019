"""What is known of a command. Until it has ended, only its text may be asked about."""

import contextlib
import functools
import os
from collections.abc import Set

from sandgate.base import safefs
from sandgate.sessions.command import Command
from sandgate.shell import mentions
from sandgate.shell.scan import Call, TooIntricate
from sandgate.shell.wrappers import layers
from sandgate.workspace import writable

_MOST_TEXT = 8192
_MOST_SCRIPTS = 4
_MOST_SCRIPT_BYTES = 256 << 10


class Evidence:
    def __init__(self, command: Command, shared: Set[str]) -> None:
        self.command, self.policy, self._shared = command, command.policy, shared
        self.text = command.text[:_MOST_TEXT]

    @property
    def failed(self) -> bool:
        return self.command.outcome.status != 0

    @functools.cached_property
    def calls(self) -> list[Call]:
        try:
            return list(layers(self.text))
        except TooIntricate:
            return []

    @functools.cached_property
    def output(self) -> str:
        return os.fsdecode(self.command.outcome.head + b"\n" + self.command.outcome.tail)

    @property
    def errors(self) -> str:
        """The output, if it may report a failure. One that succeeded may only be showing an old log."""
        status_lost = any(pipe in self.text for pipe in ("2>&1 |", "2>&1|", "|&"))
        return self.output if self.failed or status_lost else ""

    @functools.cached_property
    def scripts(self) -> dict[str, str]:
        """The text of the workspace's scripts that it ran, by path."""
        found = {}
        for name in list(filter(None, map(mentions.script, self.calls)))[:_MOST_SCRIPTS]:
            path = os.path.normpath(self.command.cwd / name)
            if writable.covers(self._shared, path):
                with contextlib.suppress(OSError, ValueError):
                    found[path] = os.fsdecode(safefs.read(path, limit=_MOST_SCRIPT_BYTES))
        return found
