"""Codex. It takes a rewrite only with `allow`, and runs the original after any answer that it dislikes."""

import ast
import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.errors import Refused
from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, file_tools, files, settings
from sandgate.hooks.agents.codex import sandbox, trust
from sandgate.hooks.files import File, JsonEntries, OwnFile, Site, TomlTable
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import (
    Answer,
    Caller,
    HookEvent,
    Json,
    take,
)
from sandgate.hooks.settings import Settings, SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles

TITLE = "Codex"
PROGRAMS: tuple[str, ...] = ("codex",)
REWRITE_APPROVES = True
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = f"Codex skips a hook until you trust it. {trust.FIX}."

_FILE_TOOLS = file_tools.Tools({"view_image": "read", file_tools.PATCH: "write"})
_EVENTS = {name: kind for name, kind in claude_format.EVENTS.items() if name != "PostToolUseFailure"}
_INPUT = ("PermissionRequest", "write_stdin")
"""Codex asks before it types into a process outside its own sandbox, as every routed one is."""
_PATCH = re.compile(
    r"""(?:cd +(?:[\w./-]+|'[^']*') *&& *)?apply_?patch *<< *(?P<quote>['"]?)(?P<end>\w+)(?P=quote) *""",
    re.ASCII,
)

tell = claude_format.tell
status_file = files.no_status_file
read_answer = claude_format.read_answer


def recognise(payload: Json, caller: Caller) -> Evidence:
    return "hint" if "turn_id" in payload or "/rollout-" in str(payload.get("transcript_path")) else None


def read(payload: Json, caller: Caller) -> HookEvent:
    if (payload.get("hook_event_name"), payload.get("tool_name")) == _INPUT:
        started = take(take(payload, "tool_input", dict), "parent_call_id", str, "")
        return HookEvent("input", take(payload, "session_id", str, ""), call=started)
    event = claude_format.read_common(payload, caller, ("Bash",), own_tools=_FILE_TOOLS)
    if event.kind != "shell":
        return event
    if _is_patch(event.command):
        return HookEvent("other")
    read_only = sandbox.is_read_only(payload, caller, folder(caller.env, caller.home))
    return replace(event, read_only=read_only, transcript=claude_format.transcript(payload, _ran))


def _ran(entry: Json, call: set[str]) -> bool | None:
    item = dig(entry, "payload", "item")
    if dig(item, "type") != "CommandExecution" or str(item.get("id")) not in call:
        return None
    return False if item.get("status") == "declined" else True if "process_id" in item else None


def _is_patch(command: str) -> bool:
    """Whether this is only `apply_patch` with a here-document, which Codex hands to its own patch tool."""
    head, *body = command.strip(" \n").split("\n")
    start = _PATCH.fullmatch(head)
    if not start or start["end"] not in body or body.index(start["end"]) != len(body) - 1:
        return False
    # Should Codex leave it to a shell after all, that shell must find nothing to run in it.
    if not start["quote"] and re.search(r"[$`\\]", "".join(body)):
        raise Refused(f"a shell could expand this patch. Quote its delimiter: apply_patch <<'{start['end']}'")
    return True


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if event.kind == "input":
        return {
            "hookSpecificOutput": {"hookEventName": _INPUT[0], "decision": {"behavior": answer.permission}}
        }
    if answer.permission == "deny":
        return claude_format.answer(event, answer)
    if answer.command is None:
        return claude_format.answer(event, Answer(None, shown=answer.shown))
    return claude_format.answer(event, Answer("allow", answer.reason, answer.command, shown=answer.shown))


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CODEX_HOME", caller.home / ".codex")
    # Codex reads a project's rules only once the user trusts it, so those may restrict but not allow.
    projects = {f"{event.project}/.codex/rules"} - {f"{user}/rules"}
    return [
        *(SettingsSource(path, _parse) for path in settings.files_in(f"{user}/rules", ".rules")),
        *(
            SettingsSource(path, _restrictions)
            for each in projects
            for path in settings.files_in(each, ".rules")
        ),
    ]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user = folder(caller.env, caller.home)
    return AgentFiles(
        (user / "skills", user / "plugins/cache", caller.home / ".agents/skills"), notes=(user,)
    )


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "CODEX_HOME", home / ".codex")


def hook_files(site: Site, folders: Folders) -> list[File]:
    holder = site.project / ".codex" if site.project else site.folder
    file = holder / "hooks.json"
    commands = files.hook_commands(site, folders, file)
    marker = "# Written by `sandgate install`"
    pattern = json.dumps([str(folders.executor), "--routed"], ensure_ascii=False)
    rule = (
        f"{marker}: Codex's own sandbox would keep a routed command from reaching Sandgate's.\n"
        f'prefix_rule(pattern={pattern}, decision="allow")\n'
    )
    hooks = claude_format.grouped_hooks(commands, "Bash", _FILE_TOOLS, _EVENTS, onFailure="block")
    on_input = claude_format.group(*_INPUT, commands[0])
    return [
        JsonEntries(file, [*hooks, on_input]),
        OwnFile(holder / "rules/sandgate.rules", rule, marker),
    ]


def mcp_file(site: Site, folders: Folders) -> File:
    # Codex passes on only the variables that are named. These choose the daemon, the config and the Python.
    passed = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "VIRTUAL_ENV", "CONDA_DEFAULT_ENV"]
    table = files.mcp_server(folders) | {"env_vars": passed, "tool_timeout_sec": files.MCP_CALL_SECONDS}
    return TomlTable(
        (site.project / ".codex" if site.project else site.folder) / "config.toml",
        "mcp_servers",
        files.MCP_NAME,
        table,
    )


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("PreToolUse", "Bash", command, cwd, conversation)


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    file = hook_files(site, inspector.folders)[0].path
    others = [
        site.folder / "hooks.json",
        *([inspector.workspace / ".codex/hooks.json"] if inspector.workspace else []),
    ]
    yield from inspector.other_hooks(others, "PreToolUse", "Bash")
    config = site.folder / "config.toml"
    try:
        document = tomllib.loads(config.read_text("utf-8-sig"))
    except (OSError, ValueError):
        document = {}
    for name in ("hooks", "codex_hooks"):
        if dig(document, "features", name) is False:
            yield Problem(f"features.{name} = false in {config} switches the hook off", "Remove that setting")
            return
    yield from trust.problems(site, file, document, inspector)


def _restrictions(text: str) -> Settings:
    found = _parse(text)
    return Settings(found.deny, found.ask)


def _parse(text: str) -> Settings:
    """The `prefix_rule` calls whose arguments are literal. Starlark has Python's syntax, and is not run."""
    found: dict[str, list[str]] = {"forbidden": [], "prompt": [], "allow": []}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "prefix_rule":
            given = dict(zip(("pattern", "decision"), node.args, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
            try:
                choices = [settings.strings(word) for word in ast.literal_eval(given["pattern"])]
                rules = found[ast.literal_eval(given["decision"]) if "decision" in given else "allow"]
            except (ValueError, KeyError, TypeError):
                continue
            rules += [" ".join(words) + " *" for words in itertools.product(*choices) if words]
    # A star in one of these is only a star, and would allow more as a pattern.
    allow = tuple(rule for rule in found["allow"] if rule.count("*") == 1)
    return Settings(tuple(found["forbidden"]), tuple(found["prompt"]), allow)
