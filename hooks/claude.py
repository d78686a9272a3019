"""Claude Code. CodeBuddy, Codex and Gemini CLI took their protocols from it."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.hooks import settings
from sandgate.hooks.protocol import Answer, Caller, Event, Json, Kind, take, take_folder
from sandgate.hooks.settings import Settings, Source

REWRITE_APPROVES = False
EVENTS: Mapping[str, Kind] = {"SessionStart": "start", "SessionEnd": "end", "PreToolUse": "shell"}
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"


def read(payload: Json, caller: Caller) -> Event:
    event = read_common(payload, caller, ("Bash", "Monitor"), "CLAUDE_PROJECT_DIR")
    return replace(event, can_ask=True, follows_cd=payload.get("tool_name") == "Bash")


def read_common(
    payload: Json,
    caller: Caller,
    tools: tuple[str, ...],
    project_variable: str = "",
    events: Mapping[str, Kind] = EVENTS,
) -> Event:
    name = take(payload, "hook_event_name", str, "")
    # Whatever carries a tool's input is routed unless it is known to come afterwards.
    is_call = not name or (name not in events and "tool_input" in payload and not _is_later(name))
    kind: Kind = "shell" if is_call else events.get(name, "other")
    if kind == "other" or (kind == "shell" and take(payload, "tool_name", str) not in tools):
        return Event("other")
    cwd = take_folder(payload, "cwd", caller.cwd)
    event = Event(kind, take(payload, "session_id", str, ""), cwd, caller.folder(project_variable, cwd))
    if kind != "shell":
        return event
    tool_input = take(payload, "tool_input", dict)
    if payload["tool_name"] == "Monitor" and "command" not in tool_input and "ws" in tool_input:
        return Event("other")  # It watches a WebSocket, and runs nothing.
    return replace(
        event,
        command=take(tool_input, "command", str),
        tool_input=tool_input,
        call=take(payload, "tool_use_id", str, ""),
        plan_mode=take(payload, "permission_mode", str, "") == "plan",
        leave_sandbox=tool_input.get("dangerouslyDisableSandbox") not in (None, False, "false"),
    )


def answer(event: Event, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["updatedInput"] = event.tool_input | {"command": answer.command}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}} if output else None


def greet(text: str) -> Json | None:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": text}}


def sources(event: Event, caller: Caller) -> list[Source]:
    managed = [
        f"{_MANAGED}/managed-settings.json",
        *settings.files_in(f"{_MANAGED}/managed-settings.d", ".json"),
    ]
    return [
        *own_sources(caller.folder("CLAUDE_CONFIG_DIR", caller.home / ".claude"), event.project / ".claude"),
        *(Source(path, parse, managed=True) for path in managed),
    ]


def own_sources(user: Path, project: Path) -> list[Source]:
    paths = (f"{user}/settings.json", f"{project}/settings.json", f"{project}/settings.local.json")
    return [Source(path, parse) for path in paths]


def parse(text: str) -> Settings:
    document = settings.loose_json(text)
    deny, ask, allow = (
        settings.patterns(settings.dig(document, "permissions", key), "Bash")
        for key in ("deny", "ask", "allow")
    )
    folders = settings.strings(settings.dig(document, "permissions", "additionalDirectories"))
    return Settings(
        deny, ask, allow, folders, settings.dig(document, "allowManagedPermissionRulesOnly") is True
    )


def _is_later(name: str) -> bool:
    return name.startswith(("Post", "After", "Permission"))
