"""Gemini CLI."""

from collections.abc import Mapping
from dataclasses import replace

from sandgate.hooks import claude
from sandgate.hooks.protocol import Answer, Caller, Event, Json, Kind, take_folder
from sandgate.hooks.settings import Source

REWRITE_APPROVES = False
_TOOL = "run_shell_command"
_EVENTS: Mapping[str, Kind] = {"SessionStart": "start", "SessionEnd": "end", "BeforeTool": "shell"}

greet = claude.greet


def read(payload: Json, caller: Caller) -> Event:
    event = claude.read_common(payload, caller, (_TOOL,), "GEMINI_PROJECT_DIR", _EVENTS)
    return replace(event, cwd=take_folder(event.tool_input, "dir_path", event.cwd), can_ask=True)


def answer(event: Event, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"decision": answer.permission, "reason": answer.reason}
    if answer.permission == "ask":
        output["systemMessage"] = answer.reason
    if answer.command is not None:
        tool_input = event.tool_input | {"command": answer.command}
        output["hookSpecificOutput"] = {"hookEventName": "BeforeTool", "tool_input": tool_input}
    return output or None


def sources(event: Event, caller: Caller) -> list[Source]:
    return []
