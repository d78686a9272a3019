"""OpenCode 1 and 2, through `plugin/opencode/sandgate.js`, which speaks Claude Code's protocol for it."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate.base.folders import PACKAGE, Folders
from sandgate.hooks import claude_format, file_tools, files, settings
from sandgate.hooks.files import File, JsonEntries, JsonMember, OwnFile, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Answer, BadPayload, Caller, HookEvent, Json, take, take_folder
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles
from sandgate.routing import rewrite
from sandgate.shell.scan import TooIntricate, scan
from sandgate.workspace import writable

TITLE = "OpenCode"
PROGRAMS: tuple[str, ...] = ("opencode", "opencode2")
REWRITE_APPROVES = False
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = True
NEXT_STEP = ""

_OLDEST, _FIRST_UNKNOWN = (1, 19), (3, 0)
_PLAIN, _ALLOWED = "/sandbox_exec", "/./sandbox_exec"
"""OpenCode applies its rules to the routed form. The plugin gives it one that allows the second spelling,
which only a command gets that those rules would have allowed unwrapped."""
_FILE_TOOLS = file_tools.Tools({
    "read": "read", "grep": "search", "glob": "list", "list": "list",
    "write": "write", "edit": "write", "multiedit": "write", "patch": "write", file_tools.PATCH: "write",
}, filter_field="include")  # fmt: skip

tell = claude_format.tell
status_file = files.no_status_file
read_answer = claude_format.read_answer


def recognise(payload: Json, caller: Caller) -> Evidence:
    return None


def read(payload: Json, caller: Caller) -> HookEvent:
    if payload.get("hook_event_name") == "CommandRan":
        return HookEvent("ran", take(payload, "session_id", str, ""), call=take(payload, "tool_use_id", str))
    event = claude_format.read_common(payload, caller, ("bash",), own_tools=_FILE_TOOLS)
    # The plugin sends the merged rules. A sandbox can write a project's, so only the user's file may allow.
    merged = (
        settings.ranked(_shell_rules(payload)) if "rules" in payload else _rules(payload.get("permission"))
    )._replace(allow=())
    if event.file and event.file.access == "search" and payload.get("opencode") != 2:
        # Given anything but a folder, OpenCode 1 searches all of the folder around it.
        named = (Path(os.path.normpath(path)) for path in event.file.paths)
        around = (path.parent for path in named if not os.path.isdir(path))
        event = replace(event, file=event.file._replace(paths=(*event.file.paths, *around)))
    if event.kind != "shell":
        return event
    return replace(
        event,
        command=event.command.replace(_ALLOWED, _PLAIN, 1)
        if rewrite.is_routed(event.command)
        else event.command,
        cwd=take_folder(event.tool_input, "workdir", event.cwd),
        settings=merged,
        allowed_unwrapped="rules" in payload and _needs_own_rule(event.command, _shell_rules(payload)),
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if answer.command and rewrite.is_routed(answer.command):
        if event.allowed_unwrapped:
            answer = replace(answer, command=answer.command.replace(_PLAIN, _ALLOWED, 1))
    elif event.kind == "shell" and _ALLOWED in (answer.command or event.tool_input["command"]):
        answer = Answer("deny", "Sandgate: write the command itself, without sandbox_exec")
    output = claude_format.answer(event, answer)
    if output and answer.awaited:
        output["hookSpecificOutput"]["awaited"] = True
    return output


def _needs_own_rule(command: str, rules: list[tuple[str, str]]) -> bool:
    """Whether the rules allow every part of `command`, but not commands at large."""

    def last(text: str) -> tuple[int, str]:
        found = [(place, action) for place, (pattern, action) in enumerate(rules) if _matches(pattern, text)]
        return found[-1] if found else (-1, "ask")

    general = [action for pattern, action in rules if pattern == "*"]
    if general[-1:] == ["allow"]:
        return False
    command = rewrite.unwrap(command)
    try:
        calls = [call for call in scan(command) if call.words[:1] != ["cd"] or call.files]
    except TooIntricate:
        return False
    texts = (" ".join(call.assignments + call.words + [f"> {name}" for name in call.files]) for call in calls)
    verdicts = list(map(last, texts))
    if not verdicts or _ALLOWED in command or any(action != "allow" for _, action in verdicts):
        return False
    # OpenCode matches a part as it was typed, so a later rule may turn on its quotes or operators.
    later = rules[min(verdicts)[0] :]
    return not any(action != "allow" and _matches(pattern, command) for pattern, action in later)


def _matches(pattern: str, text: str) -> bool:
    pattern = pattern.replace("[", "[[]")
    return fnmatch.fnmatchcase(text, pattern) or (pattern.endswith(" *") and _matches(pattern[:-2], text))


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    base = caller.folder("XDG_CONFIG_HOME", caller.home / ".config")
    return [SettingsSource(f"{base}/opencode/opencode.{suffix}", _parse) for suffix in ("json", "jsonc")]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user = folder(caller.env, caller.home)
    shared = (caller.home / ".agents/skills", caller.home / ".claude/skills")
    # All projects' output is in one folder, under random names, so a command gets the files that it names.
    data = caller.folder("XDG_DATA_HOME", caller.home / ".local/share") / "opencode"
    named = re.findall(r"/opencode/(tool-output/\w+|shell/\w+/\w+\.out)", event.command)
    outputs, notes = tuple(data / name for name in named), (user, data, caller.home / ".opencode")
    return AgentFiles((user / "skill", user / "skills", *shared), outputs, notes=notes)


def folder(env: Mapping[str, str], home: Path) -> Path:
    default = files.folder_from(env, "XDG_CONFIG_HOME", home / ".config") / "opencode"
    return files.folder_from(env, "OPENCODE_CONFIG_DIR", default)


def hook_files(site: Site, folders: Folders) -> list[File]:
    file = (site.project / ".opencode" if site.project else site.folder) / "plugins/sandgate.js"
    marker = "// Written by `sandgate install`"
    source = (PACKAGE / "plugin/opencode/sandgate.js").read_text("utf-8")
    allowed = rewrite.quote(str(folders.commands) + _ALLOWED)
    source = source.replace('"@ALLOWED@"', json.dumps(f"{allowed} --routed "))
    source = source.replace('"@FILE_TOOLS@"', json.dumps(_FILE_TOOLS.access))
    return [OwnFile(file, f"{marker}.\n" + source.replace('"@HOOK@"', json.dumps(str(folders.hook))), marker)]


def mcp_file(site: Site, folders: Folders) -> File:
    server = files.mcp_server(folders)
    file = files.existing(site.project or site.folder, "opencode.json", "opencode.jsonc")
    entry = JsonMember(
        ("mcp", files.MCP_NAME), {"type": "local", "command": [server["command"], *server["args"]]}
    )
    return JsonEntries(file, [entry], comments=True, last_commas=True)


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("PreToolUse", "bash", command, cwd, conversation)


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    yield from inspector.variables(inspector.env, ["OPENCODE_PURE"], "the environment")
    holders = [site.folder, *([inspector.workspace] if inspector.workspace else [])]
    for path in (holder / f"opencode.{suffix}" for holder in holders for suffix in ("json", "jsonc")):
        if dig(inspector.load(path), "experimental", "schedules") is True:
            detail = f"experimental.schedules in {path} lets the model run checks on the host, with no hook"
            yield Problem(detail, "Remove that setting")
    # OpenCode skips a plugin whose form it does not know, and the form has changed between versions.
    for name in PROGRAMS:
        if program := writable.find_program(name, inspector.env, inspector.folders):
            found = re.search(r"(\d+)\.(\d+)\.\d+", inspector.output([program, "--version"], {}))
            if not (found and _OLDEST <= (int(found[1]), int(found[2])) < _FIRST_UNKNOWN):
                version = f"is version {found[0]}" if found else "does not tell its version"
                detail = f"{program} {version}, and may skip the plugin, so that nothing is routed"
                yield Problem(detail, "Use OpenCode 2, or OpenCode 1 from 1.19 on")


def _shell_rules(payload: Json) -> list[tuple[str, str]]:
    """Those of the calling OpenCode agent. The plugin of Sandgate 0.1 sends `permission` instead."""
    rules = take(payload, "rules", list)
    if not all(isinstance(rule, list) and len(settings.strings(rule)) == len(rule) == 3 for rule in rules):
        raise BadPayload("has `rules` that are not each a tool, a pattern and an action")
    return [
        (pattern, action)
        for tool, pattern, action in rules
        if any(fnmatch.fnmatchcase(name, tool) for name in ("bash", "shell"))
    ]


def _parse(text: str) -> Settings:
    return Settings(allow=_rules(dig(settings.loose_json(text), "permission")).allow)


def _rules(permission: Any) -> Settings:
    rules = dig(permission, "bash")
    return settings.ranked(list(rules.items()) if isinstance(rules, dict) else [])
