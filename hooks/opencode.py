"""OpenCode, through `plugin/opencode/sandgate.js`, which speaks Claude Code's protocol for it."""

from dataclasses import replace

from sandgate.hooks import claude
from sandgate.hooks.protocol import Caller, Event, Json, take_folder
from sandgate.hooks.settings import Source

REWRITE_APPROVES = False

answer = claude.answer
greet = claude.greet


def read(payload: Json, caller: Caller) -> Event:
    event = claude.read_common(payload, caller, ("bash",))
    return replace(event, cwd=take_folder(event.tool_input, "workdir", event.cwd))


def sources(event: Event, caller: Caller) -> list[Source]:
    return []
