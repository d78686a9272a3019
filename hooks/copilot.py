"""Copilot CLI. It speaks its own protocol to its own hooks, and Claude Code's to a project's Claude hooks."""

import contextlib
import json
from dataclasses import replace
from datetime import datetime

from sandgate.hooks import claude, settings
from sandgate.hooks.protocol import (
    Answer,
    BadPayload,
    Caller,
    HookEvent,
    Json,
    is_shell_tool,
    take,
    take_folder,
)
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = False


def read(payload: Json, caller: Caller) -> HookEvent:
    if "hook_event_name" in payload:
        event = claude.read_common(payload, caller, ("Bash", "bash"), "COPILOT_PROJECT_DIR")
        with contextlib.suppress(ValueError):
            event = replace(event, call=str(round(datetime.fromisoformat(event.call).timestamp() * 1000)))
    else:
        event = _read_own(payload, caller)
    options = Settings(
        deny=_rules(caller, "--deny-tool"),
        allow=_rules(caller, "--allow-tool"),
        folders=tuple(caller.values("--add-dir")),
    )
    return replace(event, can_ask=True, unattended=caller.has("-p", "--prompt"), settings=options)


def answer(event: HookEvent, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["modifiedArgs"] = event.tool_input | {"command": answer.command}
    return output or None


def greet(text: str) -> Json | None:
    return {"additionalContext": text}


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    return []


def _read_own(payload: Json, caller: Caller) -> HookEvent:
    """The payload does not name the event, so its fields tell. The time stands in for the call's id."""
    cwd = take_folder(payload, "cwd", caller.cwd)
    event = HookEvent(
        "shell", take(payload, "sessionId", str, ""), cwd, caller.folder("COPILOT_PROJECT_DIR", cwd)
    )
    if not payload.keys() & {"toolName", "toolArgs"} and payload.keys() & {"source", "reason"}:
        return replace(event, kind="start" if "source" in payload else "end")
    if not is_shell_tool(take(payload, "toolName", str), ("bash",)):
        return HookEvent("other")
    arguments = _arguments(payload)
    call = str(payload.get("timestamp", ""))
    return replace(event, command=take(arguments, "command", str), tool_input=arguments, call=call)


def _rules(caller: Caller, option: str) -> tuple[str, ...]:
    """`shell(git push)` covers any arguments."""
    found = settings.patterns(settings.listed(caller.values(option)), "shell")
    return tuple(map(settings.prefix, found))


def _arguments(payload: Json) -> Json:
    """Some versions send them as JSON text."""
    if isinstance(text := payload.get("toolArgs"), str):
        try:
            payload = {"toolArgs": json.loads(text)}
        except (ValueError, RecursionError):
            raise BadPayload("has `toolArgs` that are not JSON") from None
    return dict(take(payload, "toolArgs", dict))
