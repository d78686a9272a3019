"""Gemini CLI."""

import json
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, file_tools, files, settings
from sandgate.hooks.files import File, JsonEntries, JsonMember, OwnFile, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Kind, take, take_folder
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles
from sandgate.routing.rewrite import quote

TITLE = "Gemini CLI"
PROGRAMS: tuple[str, ...] = ("gemini",)
REWRITE_APPROVES = True
"""It ignores a hook's `allow`, so the installer gives it a policy that allows the routed form."""
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = ""

_REWRITES = rb"hookSpecificOutput\W{1,40}(hookEventName\W+\w+\W+)?tool_input"
_SYSTEM = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
_ACTIONS = {"deny": "deny", "ask_user": "ask", "allow": "allow"}
_TOOL = "run_shell_command"
_EVENTS: Mapping[str, Kind] = {
    "SessionStart": "start", "SessionEnd": "end", "BeforeAgent": "prompt", "AfterAgent": "stop",
    "BeforeTool": "shell", "AfterTool": "edited",
}  # fmt: skip
_FILE_TOOLS = file_tools.Tools({
    "read_file": "read", "grep_search": "search", "search_file_content": "search",
    "glob": "list", "list_directory": "list", "write_file": "write", "replace": "write",
}, "dir_path", "include_pattern")  # fmt: skip

tell = claude_format.tell
status_file = files.no_status_file


def recognise(payload: Json, caller: Caller) -> Evidence:
    return None


def read(payload: Json, caller: Caller) -> HookEvent:
    event = claude_format.read_common(payload, caller, (_TOOL,), "GEMINI_PROJECT_DIR", _EVENTS, _FILE_TOOLS)
    if event.prompt.startswith("<hook_context>"):  # Under -p, what hooks said at the start comes first.
        event = replace(event, prompt=event.prompt.rpartition("</hook_context>")[2].lstrip())
    if event.file and event.file.tool == "replace" and event.tool_input.get("old_string"):
        name = take(event.tool_input, "file_path", str, "")
        missing = not os.path.isabs(name) and not os.path.exists(os.path.normpath(event.cwd / name))
        event = replace(event, file=event.file._replace(guesses=missing))
    # With nobody to ask, it waits for an answer for ever.
    attended = (
        caller.process is None or caller.process.has_terminal() or caller.has("--acp", "--experimental-acp")
    )
    cwd = event.cwd if event.file else take_folder(event.tool_input, "dir_path", event.cwd)
    can_ask = attended and not caller.has("-p", "--prompt")
    return replace(event, cwd=cwd, can_ask=can_ask, transcript=claude_format.transcript(payload, _ran))


def _ran(entry: Json, call: set[str]) -> bool | None:
    """The hook is not told the call's id, so its text stands in."""
    made = entry.get("toolCalls")
    for one in made if isinstance(made, list) else ():
        if str(dig(one, "args", "command")) in call:
            if one.get("status") == "success":
                return True
            if one.get("status") == "cancelled" and "User denied execution" in str(one.get("result")):
                return False
    return None


def answer(event: HookEvent, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"decision": answer.permission, "reason": answer.reason}
    if shown := answer.reason if answer.permission == "ask" else answer.shown:
        output["systemMessage"] = shown
    if answer.command is not None:
        tool_input = event.tool_input | {"command": answer.command}
        output["hookSpecificOutput"] = {"hookEventName": "BeforeTool", "tool_input": tool_input}
    return output or None


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = f"{caller.folder('GEMINI_CLI_HOME', caller.home)}/.gemini"
    policies = [path for top in (user, _SYSTEM) for path in settings.files_in(f"{top}/policies", ".toml")]
    return [
        *(
            SettingsSource(f"{top}/settings.json", _parse_settings)
            for top in (user, f"{event.project}/.gemini", _SYSTEM)
        ),
        *(SettingsSource(path, _parse_policy) for path in policies),
    ]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user, chat = folder(caller.env, caller.home), claude_format.conversation_folder(payload)
    outputs = (chat.parent.parent / "tool-outputs",) if chat else ()
    return AgentFiles(
        (user / "skills", user / "extensions", caller.home / ".agents/skills"), outputs, notes=(user,)
    )


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "GEMINI_CLI_HOME", home) / ".gemini"


def hook_files(site: Site, folders: Folders) -> list[File]:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    commands = files.hook_commands(site, folders, file)
    # Beside each message it prints the entry's name, or else its whole command.
    hooks = claude_format.grouped_hooks(
        commands, _TOOL, _FILE_TOOLS, _EVENTS, unit=1000, labels={"name": "sandgate"}
    )
    # Gemini CLI reads no policies from a project.
    return [JsonEntries(file, hooks, comments=True), *([] if site.project else [_policy(site, folders)])]


def mcp_file(site: Site, folders: Folders) -> File:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    entry = JsonMember(
        ("mcpServers", files.MCP_NAME), files.mcp_server(folders) | {"timeout": files.MCP_CALL_SECONDS * 1000}
    )
    return JsonEntries(file, [entry], comments=True)


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("BeforeTool", "run_shell_command", command, cwd, conversation)


def read_answer(output: Json) -> Answer:
    command = dig(output, "hookSpecificOutput", "tool_input", "command")
    return Answer(output.get("decision"), output.get("reason", ""), command)


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    system = inspector.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or "/etc/gemini-cli/settings.json"
    paths = [site.folder / "settings.json", Path(system)]
    paths += [inspector.workspace / ".gemini/settings.json"] if inspector.workspace else []
    yield from inspector.switches(paths, {"hooksConfig.enabled": False})
    for file in paths:
        if "sandgate" in settings.strings(dig(inspector.load(file), "hooksConfig", "disabled")):
            fix = "Type `/hooks enable sandgate` in Gemini CLI"
            yield Problem(f"hooksConfig.disabled in {file} switches the hook off", fix)
    yield from inspector.other_hooks(paths, "BeforeTool", "run_shell_command", _REWRITES)
    yield from _allowed_tools(paths, inspector)


def _parse_settings(text: str) -> Settings:
    document = settings.loose_json(text)
    deny, ask, allow = (
        tuple(
            settings.prefix(rule)
            for rule in settings.patterns(dig(document, "tools", key), _TOOL, "ShellTool")
        )
        for key in ("exclude", "confirmationRequired", "allowed")
    )
    folders = settings.strings(dig(document, "context", "includeDirectories"))
    return Settings(deny, ask, allow, folders)


def _parse_policy(text: str) -> Settings:
    """The rules that go by `commandPrefix`. One that allows counts only if it does so in the default mode."""
    found = []
    rules = tomllib.loads(text).get("rule")
    for rule in rules if isinstance(rules, list) else ():
        action, priority = _ACTIONS.get(str(dig(rule, "decision"))), dig(rule, "priority")
        if action is None or not isinstance(priority, int):
            continue
        if action != "allow" or "default" in settings.strings(rule.get("modes") or "default"):
            prefixes = settings.strings(rule.get("commandPrefix"))
            found += [(priority, action != "allow", f"{prefix.strip()} *", action) for prefix in prefixes]
    return settings.ranked([(pattern, action) for _, _, pattern, action in sorted(found)])


def _policy(site: Site, folders: Folders) -> OwnFile:
    """A hook cannot approve a call. The priority is the lowest, so that the user's own rules win."""
    marker = "# Written by `sandgate install`"
    prefix = json.dumps(f"{quote(str(folders.executor))} --routed", ensure_ascii=False)
    text = (
        f"{marker}: a command that runs in Sandgate's sandbox needs no prompt.\n"
        f'[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = {prefix}\ndecision = "allow"\n'
        'priority = 0\nmodes = ["default", "autoEdit"]\n'
    )
    return OwnFile(site.folder / "policies/sandgate.toml", text, marker)


def _allowed_tools(paths: list[Path], inspector: Inspector) -> Iterator[Problem]:
    """Once `tools.allowed` names a shell command, Gemini CLI refuses all others, the routed form too."""
    executor = quote(str(inspector.folders.executor))
    routed = f"{executor} --routed"
    for file in paths:
        prefixes = settings.patterns(
            dig(inspector.load(file), "tools", "allowed"), "run_shell_command", "ShellTool"
        )
        if prefixes and not {"*", routed, executor} & set(prefixes):
            detail = (
                f"tools.allowed in {file} names shell commands, so Gemini CLI refuses every sandboxed one"
            )
            yield Problem(
                detail, f"Add {json.dumps(f'run_shell_command({routed})', ensure_ascii=False)} to that list"
            )
