"""Copilot CLI. It speaks its own protocol to its own hooks, and Claude Code's to a project's Claude hooks.

It drops a rewrite that comes with `ask`, and after a yes runs the original. So it gets two entries. The first
rewrites, and leaves a question to the second, which is shown the rewritten command. An entry that has no
second behind it cannot ask about a command that it must rewrite.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, file_tools, files, settings
from sandgate.hooks.files import File, JsonEntries, JsonMember, OwnFile, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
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
from sandgate.policy.agent_files import AgentFiles

TITLE = "Copilot CLI"
PROGRAMS: tuple[str, ...] = ("copilot",)
REWRITE_APPROVES = False
SHOWS_STDERR = False
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = ""

_FIRST = "--first"
_TELLING_FIELDS: Mapping[str, Kind] = {
    "source": "start",
    "stopReason": "stop",
    "reason": "end",
    "prompt": "prompt",
}
_FILE_TOOLS = file_tools.Tools({
    "view": "read", "grep": "search", "rg": "search", "glob": "list",
    "create": "write", "edit": "write", file_tools.PATCH: "write",
}, "paths")  # fmt: skip


def recognise(payload: Json, caller: Caller) -> Evidence:
    return "hint" if "timestamp" in payload and "COPILOT_CLI" in caller.env else None


def read(payload: Json, caller: Caller) -> HookEvent:
    if "hook_event_name" in payload:
        if isinstance(patch := payload.get("tool_input"), str) and patch.startswith("*** Begin Patch"):
            payload = payload | {"tool_name": file_tools.PATCH, "tool_input": {"patch": patch}}
        own_tools = _FILE_TOOLS._replace(access={**claude_format.FILE_TOOLS.access, **_FILE_TOOLS.access})
        event = claude_format.read_common(
            payload, caller, ("Bash", "bash"), "COPILOT_PROJECT_DIR", own_tools=own_tools
        )
        with contextlib.suppress(ValueError):
            event = replace(event, call=str(round(datetime.fromisoformat(event.call).timestamp() * 1000)))
    else:
        event = _read_own(payload, caller)
    options = Settings(
        deny=_rules(caller, "--deny-tool"),
        allow=_rules(caller, "--allow-tool"),
        folders=tuple(caller.values("--add-dir")),
    )
    events = folder(caller.env, caller.home) / "session-state" / event.conversation / "events.jsonl"
    return replace(
        event,
        transcript=Transcript(events, _ran),
        can_ask=True,
        can_ask_with_rewrite=_FIRST in caller.entry,
        unattended=caller.has("-p", "--prompt"),
        settings=options,
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if answer.permission == "ask" and answer.command not in (None, event.command):
        refusal = Answer("deny", f"{answer.reason}. It was not run: run `sandgate install --agent copilot`")
        answer = replace(answer, permission=None) if event.can_ask_with_rewrite else refusal
    output: Json = {}
    if answer.permission is not None:
        output |= {"permissionDecision": answer.permission, "permissionDecisionReason": answer.reason}
    if answer.command is not None:
        output["modifiedArgs"] = event.tool_input | {"command": answer.command}
    return output or None


def tell(event: HookEvent, notice: Notice) -> Json | None:
    return {"additionalContext": notice.model} if notice.model and event.kind != "stop" else None


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    return []


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user = folder(caller.env, caller.home)
    shared = (caller.home / ".agents/skills", caller.home / ".claude/skills")
    scratch = user / "session-state" / event.conversation / "files"
    extensions = (user / "skills", user / "installed-plugins", *shared)
    return AgentFiles(extensions, notes=(user,), scratch=(scratch,))


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "COPILOT_HOME", home / ".copilot")


def hook_files(site: Site, folders: Folders) -> list[File]:
    file = (site.project / ".github" if site.project else site.folder) / "hooks/sandgate.json"
    command = files.hook_command(site, folders, file)
    hook = {"type": "command", "bash": command, "timeoutSec": files.TIMEOUT_SECONDS}
    first = hook | {"bash": files.hook_command(site, folders, file, _FIRST)}
    notifying = hook | {"bash": files.notifying_command(site, folders)}
    edited = {"matcher": file_tools.names(_FILE_TOOLS, writing=True), **notifying}
    hooks = {
        "preToolUse": [
            *({"matcher": "bash", **entry} for entry in (first, hook)),
            {"matcher": file_tools.names(_FILE_TOOLS), **hook},
        ],
        "postToolUse": [edited],
        "postToolUseFailure": [edited],
        "userPromptSubmitted": [notifying],
        "agentStop": [notifying],
        "sessionStart": [hook],
        "sessionEnd": [hook],
    }
    text = json.dumps({"version": 1, "hooks": hooks}, indent=2, ensure_ascii=False) + "\n"
    return [OwnFile(file, text, folders.hook.name)]


def status_file(site: Site, folders: Folders) -> JsonEntries | None:
    return files.status_line(site, folders, "settings.json", comments=True)


def mcp_file(site: Site, folders: Folders) -> File:
    file = site.project / ".github/mcp.json" if site.project else site.folder / "mcp-config.json"
    value = {
        "type": "local",
        **files.mcp_server(folders),
        "tools": ["*"],
        "timeout": files.MCP_CALL_SECONDS * 1000,
    }
    return JsonEntries(file, [JsonMember(("mcpServers", files.MCP_NAME), value)])


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return {
        "sessionId": conversation,
        "cwd": str(cwd),
        "toolName": "bash",
        "toolArgs": {"command": command},
    }


def read_answer(output: Json) -> Answer:
    return claude_format.read_decision(output, "modifiedArgs")


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    configs, holders = [site.folder / "settings.json", site.folder / "config.json"], [site.folder]
    if inspector.workspace:
        configs += [inspector.workspace / f".github/copilot/settings{kind}.json" for kind in ("", ".local")]
        holders.append(inspector.workspace / ".github")
    yield from inspector.switches(configs, {"disableAllHooks": True})
    paths = [file for holder in holders for file in sorted(holder.glob("hooks/*.json"))]
    yield from inspector.other_hooks([*configs, *paths], "preToolUse", "bash")


def _read_own(payload: Json, caller: Caller) -> HookEvent:
    """The payload does not name the event, so its fields tell. The time stands in for the call's id."""
    cwd = take_folder(payload, "cwd", caller.cwd)
    event = HookEvent(
        "shell", take(payload, "sessionId", str, ""), cwd, caller.folder("COPILOT_PROJECT_DIR", cwd)
    )
    if not payload.keys() & {"toolName", "toolArgs"}:
        for key, kind in _TELLING_FIELDS.items():
            if key in payload:
                return replace(event, kind=kind, prompt=take(payload, "prompt", str, ""))
    tool, later = take(payload, "toolName", str), bool(payload.keys() & {"toolResult", "error"})
    access = _FILE_TOOLS.access.get(tool)
    if access == "write" or (access and not later):
        event = replace(event, kind="edited" if later else "file", tool_input=_arguments(payload))
        return file_tools.read(replace(event, failed="error" in payload), tool, _FILE_TOOLS, caller)
    if later or not is_shell_tool(tool, ("bash",)):
        return HookEvent("other")
    arguments = _arguments(payload)
    call = str(payload.get("timestamp", ""))
    return replace(event, command=take(arguments, "command", str), tool_input=arguments, call=call)


def _ran(entry: Json, call: set[str]) -> bool | None:
    """The hook is not told the call's id, which a prompt for its text gives away."""
    kind, data = entry.get("type"), entry.get("data")
    if str(dig(data, "permissionRequest", "toolArgs", "command")) in call:
        call.update(settings.strings(dig(data, "permissionRequest", "toolCallId")))
    if kind == "hook.start" and dig(data, "hookType") == "postToolUse":
        return str(dig(data, "input", "toolArgs", "command")) in call or None
    if kind == "tool.execution_complete" and str(dig(data, "toolCallId")) in call:
        return False if dig(data, "error", "code") == "denied" else dig(data, "success") is True or None
    return None


def _rules(caller: Caller, option: str) -> tuple[str, ...]:
    """`shell(git push)` covers any arguments."""
    found = settings.patterns(settings.listed(caller.values(option)), "shell")
    return tuple(map(settings.prefix, found))


def _arguments(payload: Json) -> Json:
    """Some versions send them as JSON text. A patch is sent as it is."""
    if isinstance(text := payload.get("toolArgs"), str):
        try:
            payload = {"toolArgs": json.loads(text)}
        except (ValueError, RecursionError):
            if payload["toolName"] == file_tools.PATCH:
                return {"patch": text}
            raise BadPayload("has `toolArgs` that are not JSON") from None
    return dict(take(payload, "toolArgs", dict))
