"""Claude Code. CodeBuddy, Codex and Gemini CLI took their protocols from it."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.hooks import settings
from sandgate.hooks.protocol import (
    Answer,
    BadPayload,
    Caller,
    HookEvent,
    Json,
    Kind,
    is_shell_tool,
    take,
    take_folder,
)
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = False
EVENTS: Mapping[str, Kind] = {"SessionStart": "start", "SessionEnd": "end", "PreToolUse": "shell"}
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"


def read(payload: Json, caller: Caller) -> HookEvent:
    event = read_bash(payload, caller, "CLAUDE_PROJECT_DIR")
    unattended = caller.has("-p", "--print") or payload.get("permission_mode") == "dontAsk"
    return replace(event, can_ask=True, unattended=unattended)


def read_bash(payload: Json, caller: Caller, project_variable: str) -> HookEvent:
    """With what CodeBuddy shares: the tools, a shell that keeps its folder, and the command-line options."""
    event = read_common(payload, caller, ("Bash", "Monitor"), project_variable)
    in_foreground = payload.get("tool_name") == "Bash" and not event.tool_input.get("run_in_background")
    denied = settings.listed(caller.values("--disallowedTools", "--disallowed-tools"))
    options = Settings(
        deny=settings.patterns(denied, "Bash"),
        deny_files=settings.file_rules(denied),
        allow=settings.patterns(settings.listed(caller.values("--allowedTools", "--allowed-tools")), "Bash"),
        folders=tuple(caller.values("--add-dir")),
    )
    inline = [parse(text) for text in caller.values("--settings")[:1] if text.lstrip().startswith("{")]
    follows_cd = in_foreground and "agent_id" not in payload
    return replace(event, follows_cd=follows_cd, settings=settings.merge([options, *inline]))


def read_common(
    payload: Json,
    caller: Caller,
    tools: tuple[str, ...],
    project_variable: str = "",
    events: Mapping[str, Kind] = EVENTS,
) -> HookEvent:
    name = take(payload, "hook_event_name", str, "")
    # Whatever carries a tool's input is routed unless it is known to come afterwards.
    is_call = not name or ("tool_input" in payload and not _is_later(name))
    if not is_call and name not in events and "command" in payload and not _is_later(name):
        raise BadPayload(f"is for the event `{name}`, from which a command cannot be routed")
    kind: Kind = "shell" if is_call else events.get(name, "other")
    if kind == "other" or (kind == "shell" and not is_shell_tool(take(payload, "tool_name", str), tools)):
        return HookEvent("other")
    cwd = take_folder(payload, "cwd", caller.cwd)
    conversation, project = take(payload, "session_id", str, ""), caller.folder(project_variable, cwd)
    event = HookEvent(kind, conversation, cwd, project, project_named=project_variable in caller.env)
    if kind != "shell":
        return event
    tool_input = take(payload, "tool_input", dict)
    if payload["tool_name"] == "Monitor" and "command" not in tool_input and "ws" in tool_input:
        return HookEvent("other")  # It watches a WebSocket, and runs nothing.
    return replace(
        event,
        command=take(tool_input, "command", str),
        tool_input=tool_input,
        call=take(payload, "tool_use_id", str, str(payload.get("timestamp", ""))),
        plan_mode=take(payload, "permission_mode", str, "") == "plan",
        leave_sandbox=tool_input.get("dangerouslyDisableSandbox") not in (None, False, "false"),
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["updatedInput"] = event.tool_input | {"command": answer.command}
        output["updatedInput"] |= {"dangerouslyDisableSandbox": True} if answer.leave_own_sandbox else {}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}} if output else None


def greet(text: str) -> Json | None:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": text}}


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CLAUDE_CONFIG_DIR", caller.home / ".claude")
    ruling = [
        f"{_MANAGED}/managed-settings.json",
        *settings.files_in(f"{_MANAGED}/managed-settings.d", ".json"),
    ]
    return [
        *own_sources(event, caller, user, ".claude"),
        *(SettingsSource(path, parse, managed=True) for path in ruling),
    ]


def own_sources(event: HookEvent, caller: Caller, user: Path, name: str) -> list[SettingsSource]:
    """`name` is that of a project's settings folder."""
    project = f"{event.project}/{name}"
    own = [f"{user}/settings.json", f"{project}/settings.json", f"{project}/settings.local.json"]
    given = [text for text in caller.values("--settings")[:1] if not text.lstrip().startswith("{")]
    return [
        *(SettingsSource(path, parse) for path in own),
        *(SettingsSource(str(event.project / path), parse, guarded=False) for path in given),
    ]


def parse(text: str) -> Settings:
    document = settings.loose_json(text)
    deny, ask, allow = (
        settings.patterns(settings.dig(document, "permissions", key), "Bash")
        for key in ("deny", "ask", "allow")
    )
    sandboxed = settings.dig(document, "sandbox", "enabled")
    return Settings(
        deny,
        ask,
        allow,
        folders=settings.strings(settings.dig(document, "permissions", "additionalDirectories")),
        sandboxed=sandboxed if isinstance(sandboxed, bool) else None,
        deny_files=settings.file_rules(settings.dig(document, "permissions", "deny")),
        ask_files=settings.file_rules(settings.dig(document, "permissions", "ask")),
        sole_allower=settings.dig(document, "allowManagedPermissionRulesOnly") is True,
    )


def _is_later(name: str) -> bool:
    return name.lower().startswith(("post", "after", "permission"))
