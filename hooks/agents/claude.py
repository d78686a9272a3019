"""Claude Code."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.hooks import claude_format, files, settings
from sandgate.hooks.files import File, JsonEntries, JsonMember, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json
from sandgate.hooks.settings import SettingsSource, dig
from sandgate.policy.agent_files import AgentFiles, ShellStart
from sandgate.routing import rewrite
from sandgate.shell import tree
from sandgate.workspace import writable

TITLE = "Claude Code"
PROGRAMS: tuple[str, ...] = ("claude",)
REWRITE_APPROVES = False
SHOWS_STDERR = True
OTHERS_RUN_ITS_HOOKS = True
READS_BOM = True
NEXT_STEP = ""

_PROJECT_FILES = ("settings.json", "settings.local.json")
_HOOKLESS_MODES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
_POWERSHELL = "CLAUDE_CODE_USE_POWERSHELL_TOOL"
_UNROUTED = "gives the agent a PowerShell tool, whose commands are not routed"
_TYPES: dict[str, type] = {
    "model": str, "env": dict, "statusLine": dict, "permissions": dict,
    "permissions.allow": list, "permissions.ask": list, "permissions.deny": list,
}  # fmt: skip
_ONE_IS_AN_ANSWER = re.compile(r"([ef]?grep|rg|diff|test|\[|find|git( -[cC] \S+| -\S+)* (grep|diff)) ")
"""Where a command ends in one of these, Claude Code does not report status 1 as an error."""
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"

greet = claude_format.greet
read_answer = claude_format.read_answer


def recognise(payload: Json, caller: Caller) -> Evidence:
    return None


def read(payload: Json, caller: Caller) -> HookEvent:
    event = claude_format.read_bash(payload, caller, "CLAUDE_PROJECT_DIR")
    unattended = caller.has("-p", "--print") or payload.get("permission_mode") == "dontAsk"
    return replace(event, can_ask=True, unattended=unattended)


def answer(event: HookEvent, answer: Answer) -> Json | None:
    routed = answer.command or ""
    if not answer.stands_alone and _ends_in_question(event.command) and rewrite.is_routed(routed):
        answer = replace(answer, command=routed + rewrite.ENDS_IN_TEST)
    return claude_format.answer(event, answer)


def _ends_in_question(command: str) -> bool:
    parsed = tree.parse(command) if re.search(r"grep|rg|diff|test|\[|find", command) else None
    last = parsed.script[-1] if parsed and parsed.script else None
    words = last.words if last and last.kind == "simple" else []
    return bool(_ONE_IS_AN_ANSWER.match("".join(f"{word.source} " for word in words)))


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CLAUDE_CONFIG_DIR", caller.home / ".claude")
    managed = [
        f"{_MANAGED}/managed-settings.json",
        *settings.files_in(f"{_MANAGED}/managed-settings.d", ".json"),
    ]
    return [
        *claude_format.own_sources(event, caller, user, ".claude"),
        *(SettingsSource(path, claude_format.parse, managed=True) for path in managed),
    ]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user, saved = folder(caller.env, caller.home), claude_format.conversation_folder(payload)
    outputs: tuple[Path, ...] = ()
    if saved:
        temporary = caller.folder("CLAUDE_CODE_TMPDIR", caller.folder("TMPDIR", Path("/tmp")))
        tasks = temporary / f"claude-{os.geteuid()}" / saved.parent.name / saved.name / "tasks"
        outputs = (saved, saved.parent / "memory", tasks)
    scripts = (user / "session-env" / saved.name,) if saved else ()
    given = (Path(caller.env["CLAUDE_ENV_FILE"]),) if caller.env.get("CLAUDE_ENV_FILE") else ()
    shell = ShellStart(
        user / "shell-snapshots",
        (given if event.kind == "shell" else ()) + scripts,
        bash="shopt -u extglob failglob; unalias which; unset -f which",
        zsh="setopt no_extended_glob no_bare_glob_qual; unalias which; unset -f which",
    )
    return AgentFiles(claude_format.extensions(user, event, caller), outputs, shell)


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "CLAUDE_CONFIG_DIR", home / ".claude")


def hook_files(site: Site, folders: Folders) -> list[File]:
    # The entries hold this machine's paths, so in a project they go in the file that is not shared.
    file = site.project / ".claude/settings.local.json" if site.project else site.folder / "settings.json"
    command = files.hook_command(site, folders, file)
    hooks = claude_format.grouped_hooks("PreToolUse", "Bash|Monitor", command, onFailure="block")
    return [JsonEntries(file, [*hooks, claude_format.exemption(folders, ":*")])]


def mcp_file(site: Site, folders: Folders) -> File:
    holder = folders.home if site.folder == folders.home / ".claude" else site.folder
    scope = ("projects", str(site.project)) if site.project else ()
    entry = JsonMember((*scope, "mcpServers", files.MCP_NAME), {"type": "stdio", **files.mcp_server(folders)})
    return JsonEntries(holder / ".claude.json", [entry])


def sample_call(command: str, cwd: Path, conversation: str) -> Json:
    return claude_format.tool_call("PreToolUse", "Bash", command, cwd, conversation)


def problems(site: Site, inspector: Inspector) -> Iterator[Problem]:
    user, managed = site.folder / "settings.json", Path(_MANAGED)
    administered = [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
    project = (
        [inspector.workspace / ".claude" / name for name in _PROJECT_FILES] if inspector.workspace else []
    )
    paths = [user, *project, *administered]
    yield from inspector.switches(paths, {"disableAllHooks": True})
    yield from inspector.switches(administered, {"allowManagedHooksOnly": True})
    yield from inspector.variables(inspector.env, _HOOKLESS_MODES, "the environment")
    yield from inspector.variables(inspector.env, [_POWERSHELL], "the environment", _UNROUTED)
    if isinstance(env := dig(inspector.load(user), "env"), dict):
        yield from inspector.variables(env, _HOOKLESS_MODES, user)
        yield from inspector.variables(env, [_POWERSHELL], user, _UNROUTED)
    yield from inspector.other_hooks([*paths, *_plugin_hooks(site, paths, inspector)], "PreToolUse", "Bash")
    file = hook_files(site, inspector.folders)[0].path
    for fault in _invalid_values(file, inspector):
        yield Problem(f"Claude Code ignores all of {file} over one value: {fault}", "Correct that value")


def _plugin_hooks(site: Site, paths: list[Path], inspector: Inspector) -> Iterator[Path]:
    enabled: dict[str, object] = {}
    for plugins in (dig(inspector.load(file), "enabledPlugins") for file in paths):
        enabled |= plugins if isinstance(plugins, dict) else {}
    installed = inspector.load(site.folder / "plugins/installed_plugins.json")
    for name in (name for name, on in enabled.items() if on and not name.startswith("sandgate@")):
        copies = dig(installed, "plugins", name)
        for copy in copies if isinstance(copies, list) else [copies]:
            if isinstance(path := dig(copy, "installPath"), str):
                yield Path(path, "hooks/hooks.json")


def _invalid_values(file: Path, inspector: Inspector) -> list[str]:
    """Only Claude Code knows its whole schema, so it is shown a copy. The commonest slips are known here."""
    document = inspector.load(file)
    program = writable.find_program("claude", inspector.env, inspector.folders)
    if program is None or document is None:
        values = {name: dig(document, *name.split(".")) for name in _TYPES}
        return [
            f"{name} has the wrong type"
            for name, value in values.items()
            if not isinstance(value, _TYPES[name] | None)
        ]
    copy = inspector.scratch / "claude/settings.json"
    copy.parent.mkdir(exist_ok=True)
    copy.write_text(json.dumps(document))
    offline = {"CLAUDE_CONFIG_DIR": str(copy.parent), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    report = inspector.output([program, "doctor"], offline)
    faults = re.findall(r"^- .*/claude/settings\.json › (.*)", report, re.MULTILINE)
    return [fault[:200] for fault in faults if not re.search(r"\b(ignored|skipped|removed)\b", fault)]
