"""What the installer needs to know of an agent, and the entries that several agents share."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from sandgate.base.folders import Folders
from sandgate.installer import launchers
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import Element, FilePart
from sandgate.routing.rewrite import quote

TIMEOUT_SECONDS = 30
"""Well past the hook's own deadline: most agents run the command when a hook times out."""
CONVERSATION = f"sandgate-trial-{os.urandom(4).hex()}"
"""New each time, since a session keeps the backend that it began with."""


@dataclass(frozen=True)
class Site:
    """One agent's settings, for the user or for one project."""

    agent: str
    folder: Path
    """The user's settings folder for this agent."""
    project: Path | None = None


class Agent(Protocol):
    TITLE: str
    PROGRAMS: tuple[str, ...]
    READS_BOM: bool
    NEXT_STEP: str
    """What the user must still do before the hook runs, if anything."""

    def folder(self, env: Mapping[str, str], home: Path) -> Path:
        """The user's settings folder."""

    def parts(self, site: Site, folders: Folders) -> list[FilePart]:
        """What to install. The hook's own file comes first."""

    def call(self, command: str, cwd: Path) -> dict[str, Any]:
        """What the agent sends its hook before it runs `command`."""

    def silenced(self, site: Site, subject: Subject) -> Iterator[Finding]:
        """Whatever would keep the installed hook from running, or from having its way."""


def folder_from(env: Mapping[str, str], variable: str, default: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(env[variable]))) if env.get(variable) else default


def hook_command(site: Site, folders: Folders, file: Path) -> str:
    """Only status 2 blocks a call, so a crash or a missing program is turned into that, with builtins."""
    advice = (
        "sandgate: blocked: the hook cannot run. Install Sandgate again, "
        f"or remove the entries that name {folders.hook.name} from {file}"
    )
    otherwise = f"[ $? = 2 ] || echo {quote(advice)} >&2; exit 2;"
    scope = " --project" if site.project else ""  # The daemon tells a second entry from a second call by it.
    return f"{quote(str(folders.hook))} {site.agent}{scope} || {{ {otherwise} }}"


def is_our_hook(entry: Any) -> bool:
    command = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(command, str) and launchers.is_our_command(command)


def grouped_hooks(event: str, matcher: str, command: str, *, unit: int = 1, **closing: str) -> list[Element]:
    """Entries in the shape that began with Claude Code. `closing` is for the tool event alone."""

    def hooks(seconds: int, **more: str) -> list[dict[str, Any]]:
        return [{"type": "command", "command": command, "timeout": seconds * unit, **more}]

    groups = {
        event: {"matcher": matcher, "hooks": hooks(TIMEOUT_SECONDS, **closing)},
        "SessionStart": {"hooks": hooks(TIMEOUT_SECONDS)},
        "SessionEnd": {"hooks": hooks(3)},  # Codex warns of more, and an idle sandbox ends by itself.
    }
    return [Element(("hooks", name), group, is_our_hook) for name, group in groups.items()]


def tool_call(event: str, tool: str, command: str, cwd: Path) -> dict[str, Any]:
    return {
        "hook_event_name": event,
        "session_id": CONVERSATION,
        "cwd": str(cwd),
        "tool_name": tool,
        "tool_input": {"command": command},
    }


def exemption(folders: Folders, wildcard: str) -> Element:
    """The agent's own sandbox blocks the daemon's socket. The routed form takes no option that loosens."""

    def ours(pattern: Any) -> bool:
        return isinstance(pattern, str) and re.search(r"/sandbox_exec'? --routed[ :]\*$", pattern) is not None

    pattern = f"{quote(str(folders.executor))} --routed{wildcard}"
    return Element(("sandbox", "excludedCommands"), pattern, ours)
