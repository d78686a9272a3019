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
from sandgate.hooks.files import Element, File, JsonEntries, JsonMember, Site
from sandgate.hooks.interface import Evidence, Inspector, Problem
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Transcript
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

_PROMPTING_MODES = ("default", "acceptEdits", "plan")
_PROJECT_FILES = ("settings.json", "settings.local.json")
_HOOKLESS_MODES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
_HOOKLESS_RUNS = Problem(
    "started with --bare, --safe-mode, or --setting-sources without the hook's file, "
    "Claude Code skips the hook and runs commands unsandboxed",
    "No setting prevents that, so keep those options out of your aliases and scripts",
    certain=False,
)
_POWERSHELL = "CLAUDE_CODE_USE_POWERSHELL_TOOL"
_UNROUTED = "gives the agent a PowerShell tool, whose commands are not routed"
_TYPES: dict[str, type] = {
    "model": str, "env": dict, "statusLine": dict, "permissions": dict,
    "permissions.allow": list, "permissions.ask": list, "permissions.deny": list,
}  # fmt: skip
_ONE_IS_AN_ANSWER = re.compile(r"([ef]?grep|rg|diff|test|\[|find|git( -[cC] \S+| -\S+)* (grep|diff)) ")
"""Where a command ends in one of these, Claude Code does not report status 1 as an error."""
_VS_CODE_TOOL = "run_in_terminal"
"""VS Code runs Claude Code's hooks for its own tools."""
_WORKTREE = re.compile(r".*/\.claude/worktrees/[^/]+")
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"

tell = claude_format.tell
read_answer = claude_format.read_answer


def recognise(payload: Json, caller: Caller) -> Evidence:
    return None


def read(payload: Json, caller: Caller) -> HookEvent:
    event = claude_format.read_bash(payload, caller, "CLAUDE_PROJECT_DIR", _VS_CODE_TOOL)
    headless = caller.has("-p", "--print") and not caller.values("--permission-prompt-tool")
    unattended = headless or payload.get("permission_mode") == "dontAsk"
    in_vs_code = payload.get("tool_name") == _VS_CODE_TOOL
    # For a file that it thinks sensitive, such as a git hook, its own question replaces the hook's. Where
    # prompts are bypassed it then asks nobody, and under -p the model does not hear of `sandgate approve`.
    prompts = not unattended and payload.get("permission_mode", "default") in _PROMPTING_MODES
    transcript = claude_format.transcript(payload, _ran)
    if event.subagent and (saved := claude_format.conversation_folder(payload)):
        transcript = Transcript(saved / f"subagents/agent-{event.subagent}.jsonl", _ran)
    return replace(
        event,
        can_ask=prompts if event.file else not in_vs_code,
        keeps_prompt=in_vs_code,
        unattended=unattended,
        transcript=transcript,
        worktree=_isolated_in(payload, event),
    )


def _ran(entry: Json, call: set[str]) -> bool | None:
    parts = dig(entry, "message", "content")
    if not (isinstance(parts, list) and any(str(dig(part, "tool_use_id")) in call for part in parts)):
        return None
    return {"accept": True, "reject": False}.get(str(dig(entry, "permissionDecision", "decision")))


def _isolated_in(payload: Json, event: HookEvent) -> Path | None:
    """A plain `cd` into a worktree isolates nothing. Entering one does, and moves the transcript."""
    if here := _WORKTREE.match(str(event.cwd)):
        transcripts = Path(str(payload.get("transcript_path"))).parent.name
        if "agent_id" in payload or transcripts.startswith(re.sub("[^A-Za-z0-9]", "-", here[0])[:200]):
            return Path(here[0])
    started = _WORKTREE.match(str(event.project))
    return Path(started[0]) if started else None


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
        *(
            one._replace(managed=True)
            for one in claude_format.given_source("--managed-settings", event, caller)
        ),
        *(SettingsSource(path, claude_format.parse, managed=True) for path in managed),
    ]


def own_files(payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
    user, saved = folder(caller.env, caller.home), claude_format.conversation_folder(payload)
    outputs: tuple[Path, ...] = ()
    scratch: tuple[Path, ...] = ()
    if saved:
        temporary = caller.folder("CLAUDE_CODE_TMPDIR", caller.folder("TMPDIR", Path("/tmp")))
        tasks = temporary / f"claude-{os.geteuid()}" / saved.parent.name / saved.name / "tasks"
        outputs = (saved, saved.parent / "memory", tasks)
        scratch = (tasks.with_name("scratchpad"), saved.parent / "memory")
    scripts = (user / "session-env" / saved.name,) if saved else ()
    given = (Path(caller.env["CLAUDE_ENV_FILE"]),) if caller.env.get("CLAUDE_ENV_FILE") else ()
    shell = ShellStart(
        user / "shell-snapshots",
        (given if event.kind == "shell" else ()) + scripts,
        bash="shopt -u extglob failglob; unalias which; unset -f which",
        zsh="setopt no_extended_glob no_bare_glob_qual; unalias which; unset -f which",
    )
    return AgentFiles(claude_format.extensions(user, event, caller), outputs, shell, (user,), scratch)


def folder(env: Mapping[str, str], home: Path) -> Path:
    return files.folder_from(env, "CLAUDE_CONFIG_DIR", home / ".claude")


def hook_files(site: Site, folders: Folders) -> list[File]:
    # The entries hold this machine's paths, so in a project they go in the file that is not shared.
    file = site.project / ".claude/settings.local.json" if site.project else site.folder / "settings.json"
    commands = files.hook_commands(site, folders, file)
    hooks = claude_format.grouped_hooks(commands, "Bash|Monitor", onFailure="block")
    # In plan mode it ignores a hook's `allow`, and goes by its rules.
    rule = f"Bash({rewrite.quote(str(folders.executor))} --routed --read-only *)"
    read_only = Element(("permissions", "allow"), rule, _is_read_only_rule)
    return [JsonEntries(file, [*hooks, claude_format.exemption(folders, ":*"), read_only])]


def _is_read_only_rule(rule: object) -> bool:
    return re.fullmatch(r"Bash\(.*/sandbox_exec'? --routed --read-only \*\)", str(rule)) is not None


def status_file(site: Site, folders: Folders) -> JsonEntries | None:
    return files.status_line(site, folders, "settings.json")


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
    yield from _blind_hooks(paths, inspector)
    yield from _inline_commands(site, paths, inspector)
    yield _HOOKLESS_RUNS
    file = hook_files(site, inspector.folders)[0].path
    for fault in _invalid_values(file, inspector):
        yield Problem(f"Claude Code ignores all of {file} over one value: {fault}", "Correct that value")


def _blind_hooks(paths: list[Path], inspector: Inspector) -> Iterator[Problem]:
    for path in paths:
        for event in ("PostToolUse", "PostToolUseFailure"):
            groups = _list(dig(inspector.load(path), "hooks", event))
            conditions = [dig(hook, "if") for group in groups for hook in _list(dig(group, "hooks"))]
            for pattern in (one for one in settings.patterns(conditions, "Bash") if one != "*"):
                yield Problem(
                    f"the {event} hook for Bash({pattern}) in {path} misses sandboxed commands, "
                    "since its `if` is matched against the rewritten text",
                    "Remove `if`, and let the hook look for those words within tool_input.command",
                    certain=False,
                )


def _inline_commands(site: Site, paths: list[Path], inspector: Inspector) -> Iterator[Problem]:
    if any(dig(inspector.load(path), "disableSkillShellExecution") is True for path in paths):
        return
    holders = [site.folder, *([inspector.workspace / ".claude"] if inspector.workspace else [])]
    found = [
        path
        for holder in holders
        for path in (*holder.glob("skills/*/SKILL.md"), *holder.glob("commands/**/*.md"))
        if re.search(rb"(?m)(^|\s)!`[^`]+`|```!", inspector.read(path))
    ]
    if found:
        others = f" and {len(found) - 1} more" if found[1:] else ""
        yield Problem(
            f"inline commands in {min(found)}{others} run on the host with no hook, "
            "so they can run a script that a sandbox changed",
            'Keep them from running project files, or set "disableSkillShellExecution": true',
            certain=False,
        )


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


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
