"""CodeBuddy: Claude Code's protocol, with its own folders."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, files
from sandgate.hooks.files import File, JsonEntries, JsonMember, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Caller, HookEvent, Json
from sandgate.hooks.settings import SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles, ShellStart

TITLE = "CodeBuddy"
PROGRAMS: tuple[str, ...] = ("codebuddy", "cbc")
REWRITE_APPROVES = False
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = ""


answer = claude_format.answer
tell = claude_format.tell
read_answer = claude_format.read_answer


def recognise(payload: Json, caller: Caller) -> Evidence:
    return "hint" if "generation_id" in payload else None


def read(payload: Json, caller: Caller) -> HookEvent:
    # Under -p it runs an `ask` unasked, so one is given only where a prompt is known to follow.
    at_terminal = (
        caller.process is not None and caller.process.has_terminal() and not caller.has("-p", "--print")
    )
    attended = at_terminal or caller.values("--input-format")[:1] == ["stream-json"]
    prompts = payload.get("permission_mode") in ("default", "acceptEdits", "plan")
    return replace(
        claude_format.read_bash(payload, caller, "CODEBUDDY_PROJECT_DIR"),
        can_ask=attended and prompts,
        transcript=claude_format.transcript(payload, _ran),
    )


def _ran(entry: Json, call: set[str]) -> bool | None:
    if entry.get("type") != "function_call_result" or str(entry.get("callId")) not in call:
        return None
    if dig(entry, "providerData", "toolResult", "rawResponse", "exitCode") is not None:
        return True
    return False if str(dig(entry, "providerData", "error")).startswith("No (") else None


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CODEBUDDY_CONFIG_DIR", caller.home / ".codebuddy")
    return claude_format.own_sources(event, caller, user, ".codebuddy")


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user, saved = folder(caller.env, caller.home), claude_format.conversation_folder(payload)
    shell = ShellStart(user / "shell-snapshots")
    outputs = (saved,) if saved else ()
    return AgentFiles(claude_format.extensions(user, event, caller), outputs, shell, (user,))


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "CODEBUDDY_CONFIG_DIR", home / ".codebuddy")


def hook_files(site: Site, folders: Folders) -> list[File]:
    file = site.project / ".codebuddy/settings.local.json" if site.project else site.folder / "settings.json"
    commands = files.hook_commands(site, folders, file)
    hooks = claude_format.grouped_hooks(commands, "Bash|Monitor")
    return [
        JsonEntries(file, [*hooks, claude_format.exemption(folders, ":*")], comments=True, last_commas=True)
    ]


def status_file(site: Site, folders: Folders) -> JsonEntries | None:
    return files.status_line(site, folders, "settings.json", comments=True, last_commas=True)


def mcp_file(site: Site, folders: Folders) -> File:
    file = files.existing(site.project or site.folder, ".mcp.json", "mcp.json")
    entry = JsonMember(("mcpServers", files.MCP_NAME), {"type": "stdio", **files.mcp_server(folders)})
    return JsonEntries(file, [entry], comments=True, last_commas=True)


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("PreToolUse", "Bash", command, cwd, conversation)


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    paths = [site.folder / "settings.json"]
    if inspector.workspace:
        paths += [inspector.workspace / f".codebuddy/settings{kind}.json" for kind in ("", ".local")]
    yield from inspector.switches(paths, {"disableAllHooks": True})
    yield from inspector.other_hooks(paths, "PreToolUse", "Bash")
