"""Cursor, as its documentation describes it. It does not enforce an `ask` from this hook."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, files, settings
from sandgate.hooks.files import Element, File, JsonEntries, JsonMember, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Kind, Notice, take, take_folder
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles

TITLE = "Cursor"
PROGRAMS: tuple[str, ...] = ("cursor-agent", "cursor")
REWRITE_APPROVES = True
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = ""

_EVENTS: Mapping[str, Kind] = {"sessionStart": "start", "sessionEnd": "end", "preToolUse": "shell"}


def recognise(payload: Json, caller: Caller) -> Evidence:
    return "proof" if "cursor_version" in payload else None


def read(payload: Json, caller: Caller) -> HookEvent:
    roots = [caller.cwd / root for root in settings.strings(take(payload, "workspace_roots", list, []))]
    project = (
        roots[0] if roots else caller.folder("CURSOR_PROJECT_DIR", take_folder(payload, "cwd", caller.cwd))
    )
    payload = payload | {"cwd": payload.get("cwd") or str(project)}
    event = claude_format.read_common(
        payload, caller, ("Shell", "Bash"), events={**claude_format.EVENTS, **_EVENTS}
    )
    return replace(
        event,
        conversation=take(payload, "conversation_id", str, event.conversation),
        project=project,
        project_named=bool(roots),
        cwd=take_folder(event.tool_input, "working_directory", event.cwd),
        settings=Settings(folders=tuple(map(str, roots[1:]))),
        follows_cd=True,
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if answer.permission == "deny":
        return {"permission": "deny", "user_message": answer.reason, "agent_message": answer.reason}
    if answer.command is not None:
        return {"permission": "allow", "updated_input": event.tool_input | {"command": answer.command}}
    return {"permission": "allow"} if answer.permission else {}


def tell(event: HookEvent, notice: Notice) -> Json | None:
    return {"additional_context": notice.model} if notice.model and event.kind == "start" else None


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    paths = (f"{caller.home}/.cursor/cli-config.json", f"{event.project}/.cursor/cli.json")
    return [SettingsSource(path, _parse) for path in paths]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    names = (".cursor", ".agents", ".claude", ".codex")
    return AgentFiles(
        tuple(caller.home / name / "skills" for name in names), notes=(caller.home / ".cursor",)
    )


def folder(env: Mapping[str, str], home: Path) -> Path:
    return home / ".cursor"


def hook_files(site: Site, folders: Folders) -> list[File]:
    file = (site.project / ".cursor" if site.project else site.folder) / "hooks.json"
    hook = {"command": files.hook_command(site, folders, file), "timeout": files.TIMEOUT_SECONDS}
    hooks = {
        "preToolUse": {**hook, "matcher": "Shell", "failClosed": True},
        "sessionStart": hook,
        "sessionEnd": hook,
    }
    entries = [Element(("hooks", event), entry, files.is_our_hook) for event, entry in hooks.items()]
    return [JsonEntries(file, entries, required={"version": 1})]


def status_file(site: Site, folders: Folders) -> JsonEntries | None:
    return files.status_line(site, folders, "cli-config.json", required={"version": 1})


def mcp_file(site: Site, folders: Folders) -> File:
    server = files.mcp_server(folders)
    file = (site.project / ".cursor" if site.project else site.folder) / "mcp.json"
    arguments = [*server["args"], "--workspace", str(site.project or "${workspaceFolder}")]
    return JsonEntries(file, [JsonMember(("mcpServers", files.MCP_NAME), server | {"args": arguments})])


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("preToolUse", "Shell", command, cwd, conversation) | {
        "workspace_roots": [str(cwd)]
    }


def read_answer(output: Json) -> Answer:
    return Answer(
        output.get("permission"), output.get("agent_message", ""), dig(output, "updated_input", "command")
    )


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    paths = [
        site.folder / "hooks.json",
        *([inspector.workspace / ".cursor/hooks.json"] if inspector.workspace else []),
    ]
    yield from inspector.other_hooks(paths, "preToolUse", "Shell")


def _parse(text: str) -> Settings:
    """A rule is `Shell(PROGRAM)` or `Shell(PROGRAM:ARGUMENTS)`."""
    permissions = dig(settings.loose_json(text), "permissions")
    deny, allow = (
        tuple(
            rule.replace(":", " ", 1) if ":" in rule else settings.prefix(rule)
            for rule in settings.patterns(dig(permissions, key), "Shell")
        )
        for key in ("deny", "allow")
    )
    return Settings(deny=deny, allow=allow)
