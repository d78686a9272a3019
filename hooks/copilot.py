"""Copilot CLI. Its payload does not name the event, so the fields tell."""

import json
from dataclasses import replace

from sandgate.hooks.protocol import Answer, BadPayload, Caller, Event, Json, take, take_folder
from sandgate.hooks.settings import Source

REWRITE_APPROVES = False


def read(payload: Json, caller: Caller) -> Event:
    cwd = take_folder(payload, "cwd", caller.cwd)
    event = Event(
        "shell", take(payload, "sessionId", str, ""), cwd, caller.folder("COPILOT_PROJECT_DIR", cwd)
    )
    if not payload.keys() & {"toolName", "toolArgs"} and payload.keys() & {"source", "reason"}:
        return replace(event, kind="start" if "source" in payload else "end")
    if take(payload, "toolName", str) != "bash":
        return Event("other")
    arguments = _arguments(payload)
    return replace(event, command=take(arguments, "command", str), tool_input=arguments, can_ask=True)


def answer(event: Event, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["modifiedArgs"] = event.tool_input | {"command": answer.command}
    return output or None


def greet(text: str) -> Json | None:
    return {"additionalContext": text}


def sources(event: Event, caller: Caller) -> list[Source]:
    return []


def _arguments(payload: Json) -> Json:
    """Some versions send them as JSON text."""
    if isinstance(text := payload.get("toolArgs"), str):
        try:
            payload = {"toolArgs": json.loads(text)}
        except (ValueError, RecursionError):
            raise BadPayload("has `toolArgs` that are not JSON") from None
    return dict(take(payload, "toolArgs", dict))
