"""Claude Code."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.hooks.settings import dig
from sandgate.installer import findings, silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, JsonEntries
from sandgate.workspace import writable

TITLE = "Claude Code"
PROGRAMS: tuple[str, ...] = ("claude",)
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
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "CLAUDE_CONFIG_DIR", home / ".claude")


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    # The entries hold this machine's paths, so in a project they go in the file that is not shared.
    file = site.project / ".claude/settings.local.json" if site.project else site.folder / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("PreToolUse", "Bash|Monitor", command, onFailure="block")
    return [JsonEntries(file, [*hooks, base.exemption(folders, ":*")])]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "Bash", command, cwd)


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    user, managed = site.folder / "settings.json", Path(_MANAGED)
    administered = [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
    project = [subject.workspace / ".claude" / name for name in _PROJECT_FILES] if subject.workspace else []
    files = [user, *project, *administered]
    yield from silencers.switches(files, {"disableAllHooks": True})
    yield from silencers.switches(administered, {"allowManagedHooksOnly": True})
    yield from silencers.variables(subject.env, _HOOKLESS_MODES, "the environment")
    yield from silencers.variables(subject.env, [_POWERSHELL], "the environment", _UNROUTED)
    if isinstance(env := dig(silencers.load(user), "env"), dict):
        yield from silencers.variables(env, _HOOKLESS_MODES, user)
        yield from silencers.variables(env, [_POWERSHELL], user, _UNROUTED)
    yield from silencers.rivals([*files, *_plugin_hooks(site, files)], "PreToolUse", "Bash", subject)
    file = parts(site, subject.folders)[0].path
    for fault in _invalid_values(file, subject):
        yield findings.failed(
            f"Claude Code ignores all of {file} over one value: {fault}", "Correct that value"
        )


def _plugin_hooks(site: base.Site, files: list[Path]) -> Iterator[Path]:
    enabled: dict[str, object] = {}
    for plugins in (dig(silencers.load(file), "enabledPlugins") for file in files):
        enabled |= plugins if isinstance(plugins, dict) else {}
    installed = silencers.load(site.folder / "plugins/installed_plugins.json")
    for name in (name for name, on in enabled.items() if on and not name.startswith("sandgate@")):
        copies = dig(installed, "plugins", name)
        for copy in copies if isinstance(copies, list) else [copies]:
            if isinstance(path := dig(copy, "installPath"), str):
                yield Path(path, "hooks/hooks.json")


def _invalid_values(file: Path, subject: Subject) -> list[str]:
    """Only Claude Code knows its whole schema, so it is shown a copy. The commonest slips are known here."""
    document = silencers.load(file)
    program = writable.find_program("claude", subject.env, subject.folders)
    if program is None or document is None:
        values = {name: dig(document, *name.split(".")) for name in _TYPES}
        return [
            f"{name} has the wrong type"
            for name, value in values.items()
            if not isinstance(value, _TYPES[name] | None)
        ]
    copy = subject.trial.canary.with_name("claude") / "settings.json"
    copy.parent.mkdir(exist_ok=True)
    copy.write_text(json.dumps(document))
    offline = {"CLAUDE_CONFIG_DIR": str(copy.parent), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    report = replace(subject.trial, env={**subject.env, **offline}).run([program, "doctor"], seconds=20)
    faults = re.findall(r"^- .*/claude/settings\.json › (.*)", report.stdout, re.MULTILINE)
    return [fault[:200] for fault in faults if not re.search(r"\b(ignored|skipped|removed)\b", fault)]
