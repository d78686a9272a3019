"""Claude Code's hook protocol and settings, which most other agents took over in part."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.hooks import files, settings
from sandgate.hooks.files import Element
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
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.routing.rewrite import quote

EVENTS: Mapping[str, Kind] = {"SessionStart": "start", "SessionEnd": "end", "PreToolUse": "shell"}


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
    event = replace(event, background=not in_foreground)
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
        return replace(event, agent_stays=payload.get("reason") in ("clear", "resume"))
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


def read_answer(output: Json) -> Answer:
    return read_decision(output.get("hookSpecificOutput", {}), "updatedInput")


def read_decision(fields: Json, input_key: str) -> Answer:
    command = dig(fields, input_key, "command")
    return Answer(fields.get("permissionDecision"), fields.get("permissionDecisionReason", ""), command)


def greet(text: str) -> Json | None:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": text}}


def own_sources(event: HookEvent, caller: Caller, user: Path, name: str) -> list[SettingsSource]:
    """`name` is that of a project's settings folder."""
    project = f"{event.project}/{name}"
    own = [f"{user}/settings.json", f"{project}/settings.json", f"{project}/settings.local.json"]
    given = [text for text in caller.values("--settings")[:1] if not text.lstrip().startswith("{")]
    return [
        *(SettingsSource(path, parse) for path in own),
        *(SettingsSource(str(event.project / path), parse, guarded=False) for path in given),
    ]


def conversation_folder(payload: Json) -> Path | None:
    """It lies beside the transcript, under the same name."""
    transcript = Path(take(payload, "transcript_path", str, ""))
    return transcript.with_suffix("") if transcript.is_absolute() and transcript.suffix else None


def extensions(user: Path, event: HookEvent, caller: Caller) -> tuple[Path, ...]:
    """Not the rest of `plugins`, where plugins keep their data."""
    installed = (user / "skills", user / "plugins/cache", user / "plugins/marketplaces")
    return (*installed, *(event.project / path for path in caller.values("--plugin-dir")))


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
        managed_allow_only=settings.dig(document, "allowManagedPermissionRulesOnly") is True,
    )


def grouped_hooks(event: str, matcher: str, command: str, *, unit: int = 1, **closing: str) -> list[Element]:
    """`closing` is for the tool event alone."""

    def hooks(seconds: int, **more: str) -> list[dict[str, Any]]:
        return [{"type": "command", "command": command, "timeout": seconds * unit, **more}]

    groups = {
        event: {"matcher": matcher, "hooks": hooks(files.TIMEOUT_SECONDS, **closing)},
        "SessionStart": {"hooks": hooks(files.TIMEOUT_SECONDS)},
        "SessionEnd": {"hooks": hooks(3)},  # Codex warns of more, and an idle sandbox ends by itself.
    }
    return [Element(("hooks", name), group, files.is_our_hook) for name, group in groups.items()]


def tool_call(event: str, tool: str, command: str, cwd: Path, conversation: str) -> Json:
    return {
        "hook_event_name": event,
        "session_id": conversation,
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


def _is_later(name: str) -> bool:
    return name.lower().startswith(("post", "after", "permission"))
