"""Claude Code's hook protocol and settings, which most other agents took over in part."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.hooks import file_tools, files, settings
from sandgate.hooks.file_tools import Tools
from sandgate.hooks.files import Element
from sandgate.hooks.protocol import (
    Answer,
    BadPayload,
    Caller,
    HookEvent,
    Json,
    Kind,
    Notice,
    Transcript,
    is_shell_tool,
    take,
    take_folder,
)
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.policy.restrictions import Restrictions
from sandgate.routing.rewrite import quote
from sandgate.workspace import locate

EVENTS: Mapping[str, Kind] = {
    "SessionStart": "start", "SessionEnd": "end", "UserPromptSubmit": "prompt", "Stop": "stop",
    "PreToolUse": "shell", "PostToolUse": "edited", "PostToolUseFailure": "edited",
}  # fmt: skip
FILE_TOOLS = Tools({
    "Read": "read", "Workflow": "read", "Grep": "search", "Glob": "list",
    "Write": "write", "Edit": "write", "MultiEdit": "write", "NotebookEdit": "write",
})  # fmt: skip


def read_bash(payload: Json, caller: Caller, project_variable: str, *other_tools: str) -> HookEvent:
    """With what CodeBuddy shares: the tools, a shell that keeps its folder, and the command-line options."""
    event = read_common(payload, caller, ("Bash", "Monitor", *other_tools), project_variable)
    in_foreground = payload.get("tool_name") == "Bash" and not event.tool_input.get("run_in_background")
    denied = settings.listed(caller.values("--disallowedTools", "--disallowed-tools"))
    options = Settings(
        deny=settings.patterns(denied, "Bash"),
        deny_files=settings.file_rules(denied),
        allow=settings.patterns(settings.listed(caller.values("--allowedTools", "--allowed-tools")), "Bash"),
        folders=tuple(caller.values("--add-dir")),
    )
    event = replace(event, background=not in_foreground)
    follows_cd = in_foreground and "agent_id" not in payload
    return replace(
        event,
        follows_cd=follows_cd,
        settings=options,
        only_allowed=payload.get("permission_mode") == "dontAsk",
    )


def read_common(
    payload: Json,
    caller: Caller,
    tools: tuple[str, ...],
    project_variable: str = "",
    events: Mapping[str, Kind] = EVENTS,
    own_tools: Tools = FILE_TOOLS,
) -> HookEvent:
    name = take(payload, "hook_event_name", str, "")
    # Whatever carries a tool's input is routed unless it is known to come afterwards.
    is_call = not name or ("tool_input" in payload and not _is_later(name))
    if not is_call and name not in events and "command" in payload and not _is_later(name):
        raise BadPayload(f"is for the event `{name}`, from which a command cannot be routed")
    kind: Kind = "shell" if is_call else events.get(name, "other")
    tool = take(payload, "tool_name", str) if kind in ("shell", "edited") else ""
    access = own_tools.access.get(tool)
    if kind == "shell" and not is_shell_tool(tool, tools):
        kind = "file" if access else "other"
    if kind == "other" or (kind == "edited" and access != "write"):
        return HookEvent("other")
    cwd = take_folder(payload, "cwd", caller.cwd)
    conversation, project = take(payload, "session_id", str, ""), caller.folder(project_variable, cwd)
    event = HookEvent(
        kind, conversation, cwd, project, project_named=project_variable in caller.env, name=name
    )
    if access:
        event = replace(
            event,
            tool_input=take(payload, "tool_input", dict),
            call=take(payload, "tool_use_id", str, ""),
            plan_mode=payload.get("permission_mode") == "plan",
            failed=name.endswith("Failure") or bool(dig(payload, "tool_response", "error")),
        )
        return file_tools.read(event, tool, own_tools, caller)
    if kind == "prompt":
        return replace(event, prompt=take(payload, "prompt", str, ""))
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
        subagent=take(payload, "agent_id", str, ""),
        plan_mode=take(payload, "permission_mode", str, "") == "plan",
        leave_sandbox=tool_input.get("dangerouslyDisableSandbox") not in (None, False, "false"),
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None and not (answer.permission == "allow" and event.keeps_prompt):
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["updatedInput"] = event.tool_input | {"command": answer.command}
        output["updatedInput"] |= {"dangerouslyDisableSandbox": True} if answer.leave_own_sandbox else {}
    return _output("PreToolUse", output, answer.shown)


def read_answer(output: Json) -> Answer:
    return read_decision(output.get("hookSpecificOutput", {}), "updatedInput")


def read_decision(fields: Json, input_key: str) -> Answer:
    command = dig(fields, input_key, "command")
    return Answer(fields.get("permissionDecision"), fields.get("permissionDecisionReason", ""), command)


def tell(event: HookEvent, notice: Notice) -> Json | None:
    heard = notice.model and event.kind != "stop"
    return _output(event.name, {"additionalContext": notice.model} if heard else {}, notice.user)


def _output(name: str, specific: Json, shown: str) -> Json | None:
    output: Json = {"hookSpecificOutput": {"hookEventName": name, **specific}} if specific else {}
    return output | ({"systemMessage": shown} if shown else {}) or None


def own_sources(event: HookEvent, caller: Caller, user: Path, name: str) -> list[SettingsSource]:
    """`name` is that of a project's settings folder."""
    top, main = _checkouts(event.project)
    local = dict.fromkeys(f"{folder}/{name}/settings.local.json" for folder in (top, event.project))
    kinds = {
        "user": [SettingsSource(f"{user}/settings.json", parse)],
        "project": [SettingsSource(f"{event.project}/{name}/settings.json", parse)],
        "local": [
            *([SettingsSource(f"{main}/{name}/settings.local.json", parse, guarded=False)] * (main != top)),
            *(SettingsSource(path, parse) for path in local),
        ],
    }
    chosen = settings.listed(caller.values("--setting-sources")) if caller.has("--setting-sources") else kinds
    return [
        *(source for kind, sources in kinds.items() if kind in chosen for source in sources),
        *given_source("--settings", event, caller),
    ]


def conversation_folder(payload: Json) -> Path | None:
    """It lies beside the transcript, under the same name."""
    transcript = Path(take(payload, "transcript_path", str, ""))
    return transcript.with_suffix("") if transcript.is_absolute() and transcript.suffix else None


def transcript(payload: Json, ran: Callable[[Json, set[str]], bool | None]) -> Transcript | None:
    path = Path(take(payload, "transcript_path", str, ""))
    return Transcript(path, ran) if path.is_absolute() else None


def extensions(user: Path, event: HookEvent, caller: Caller) -> tuple[Path, ...]:
    """Not the rest of `plugins`, where plugins keep their data."""
    installed = (user / "skills", user / "plugins/cache", user / "plugins/marketplaces")
    return (*installed, *(event.project / path for path in caller.values("--plugin-dir")))


def given_source(option: str, event: HookEvent, caller: Caller) -> list[SettingsSource]:
    """The settings that `option` holds as JSON, or names as a file."""
    return [
        SettingsSource(option, parse, given=value)
        if value.lstrip().startswith("{")
        else SettingsSource(str(event.project / value), parse, guarded=False)
        for value in caller.values(option)[:1]
    ]


def _checkouts(project: Path) -> tuple[Path, Path]:
    """The top of the worktree that `project` is in, and of the repository's main one."""
    top = next((one for one in (project, *project.parents) if os.path.lexists(f"{one}/.git")), project)
    common = locate.at(top).common_dir
    return top, common.parent if common and common.name == ".git" else top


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
        barred=_barred(document),
        hosts=_domains(document, "allowedDomains", "allow"),
        hosts_only=dig(document, "sandbox", "network", "strictAllowlist") is True,
        managed_hosts_only=dig(document, "sandbox", "network", "allowManagedDomainsOnly") is True,
    )


def _barred(document: Any) -> Restrictions:
    """The agent's sandbox also enforces the deny rules of its file tools and of WebFetch."""
    rules = settings.file_rules(dig(document, "permissions", "deny"))

    def paths(key: str, tool: str) -> tuple[str, ...]:
        ruled = (_rule_path(rule.pattern) for rule in rules if rule.tool == tool and rule.pattern[0] != "!")
        return (*filter(None, settings.strings(dig(document, "sandbox", "filesystem", key))), *ruled)

    def credentials(kind: str, key: str) -> tuple[str, ...]:
        entries = dig(document, "sandbox", "credentials", kind)
        return settings.strings([dig(entry, key) for entry in entries] if isinstance(entries, list) else [])

    return Restrictions(
        unreadable=paths("denyRead", "Read") + credentials("files", "path"),
        unwritable=paths("denyWrite", "Edit"),
        variables=credentials("envVars", "name"),
        denied_hosts=_domains(document, "deniedDomains", "deny"),
    )


def _rule_path(pattern: str) -> str:
    """In a rule, `//` starts at the root and `/` at the project, and a bare name counts at any depth."""
    if pattern.startswith("/"):
        return pattern[1:]
    return pattern if "/" in pattern.rstrip("/") else f"**/{pattern}"


def _domains(document: Any, key: str, action: str) -> tuple[str, ...]:
    fetched = settings.patterns(dig(document, "permissions", action), "WebFetch")
    named = (rule.removeprefix("domain:") for rule in fetched if rule.startswith("domain:"))
    return (*settings.strings(dig(document, "sandbox", "network", key)), *named)


def group(
    event: str, matcher: str, command: str, timeout: int = files.TIMEOUT_SECONDS, **more: str
) -> Element:
    hooks = [{"type": "command", "command": command, "timeout": timeout, **more}]
    value = {"matcher": matcher, "hooks": hooks} if matcher else {"hooks": hooks}
    return Element(("hooks", event), value, files.is_our_hook)


def grouped_hooks(
    commands: tuple[str, str],
    shell: str,
    own_tools: Tools = FILE_TOOLS,
    events: Mapping[str, Kind] = EVENTS,
    *,
    unit: int = 1,
    labels: Mapping[str, str] = {},
    **closing: str,
) -> list[Element]:
    """`commands` are the blocking and the notifying one, and `closing` is for what comes before a tool.
    `labels` go on every entry.

    The file tools have a group of their own, since Codex stops trusting one that has changed.
    """
    (blocking, notifying), timeout = commands, files.TIMEOUT_SECONDS * unit
    groups = []
    for event, kind in events.items():
        if kind == "shell":
            matchers = (shell, file_tools.names(own_tools))
            groups += [group(event, matcher, blocking, timeout, **labels, **closing) for matcher in matchers]
        elif kind in ("start", "end"):  # Codex warns of a longer end, and an idle sandbox ends by itself.
            groups.append(group(event, "", blocking, timeout if kind == "start" else 3 * unit, **labels))
        else:
            matcher = file_tools.names(own_tools, writing=True) if kind == "edited" else ""
            groups.append(group(event, matcher, notifying, timeout, **labels))
    return groups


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
