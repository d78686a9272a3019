"""CodeBuddy: Claude Code's protocol, with its own folders."""

import sys
from dataclasses import replace

from sandgate.hooks import claude
from sandgate.hooks.protocol import Caller, Event, Json
from sandgate.hooks.settings import Source

REWRITE_APPROVES = False
_MANAGED = "/Library/Application Support/CodeBuddy" if sys.platform == "darwin" else "/etc/codebuddy"

answer = claude.answer
greet = claude.greet


def read(payload: Json, caller: Caller) -> Event:
    # Without a terminal it runs an `ask` unasked.
    event = claude.read_common(payload, caller, ("Bash", "Monitor"), "CODEBUDDY_PROJECT_DIR")
    return replace(event, can_ask=False, follows_cd=payload.get("tool_name") == "Bash")


def sources(event: Event, caller: Caller) -> list[Source]:
    user = caller.folder("CODEBUDDY_CONFIG_DIR", caller.home / ".codebuddy")
    managed = Source(f"{_MANAGED}/managed-settings.json", claude.parse, managed=True)
    return [*claude.own_sources(user, event.project / ".codebuddy"), managed]
