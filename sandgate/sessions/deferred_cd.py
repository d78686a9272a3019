"""Carries a `cd` to the next call when the agent's own sandbox is on.

That sandbox exempts the routed form only when nothing stands beside it, so the `cd` cannot be repeated
outside. It is put before the following commands instead, until one of them takes the agent's shell there.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sandgate.base.folders import within
from sandgate.routing import cd
from sandgate.routing.rewrite import quote
from sandgate.shell import tree
from sandgate.shell.scan import scan


@dataclass
class DeferredCd:
    start: Path
    """Where the agent's shell is."""
    target: str
    """Where it should be."""
    awaited: tuple[str, str] | None = None
    """A command that was routed, and where it leads if it succeeds."""

    def before(self, command: str) -> str:
        moved = self.target != str(self.start) and os.path.isdir(self.target)
        return f"cd {quote(self.target)}\n{command}" if moved else command

    def expect(self, command: str, home: Path, allowed: Sequence[Path]) -> None:
        """`command`, as `before` gave it, goes to the sandbox. Agents stay within `allowed`."""
        parsed = tree.parse(command) if "cd" in command else None
        place = str(self.start)
        for word in cd.folders_entered(parsed.script) if parsed else ():
            text = scan(f"cd {word}")[0].words[1]
            place = os.path.normpath(f"{home}{text[1:]}" if word[0] == "~" else os.path.join(place, text))
        self.awaited = (command, place if any(within(place, top) for top in allowed) else str(allowed[0]))

    def hand_over(self, command: str) -> None:
        """`command`, as typed, runs in the agent's own shell. If it has a `cd` too, the shell knows best."""
        if "cd" in command and any(call.program == "cd" for call in scan(command)):
            self.target = str(self.start)

    def succeeded(self, command: str) -> None:
        if self.awaited and self.awaited[0] == command:
            self.target = self.awaited[1]
