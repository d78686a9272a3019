"""Gemini CLI."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.folders import Folders
from sandgate.hooks.settings import dig, strings
from sandgate.installer import findings, silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import JsonEntries, Part

TITLE = "Gemini CLI"
PROGRAMS: tuple[str, ...] = ("gemini",)
READS_BOM = False
NEXT_STEP = ""
_REWRITES = re.compile(rb"hookSpecificOutput\W{1,40}(hookEventName\W+\w+\W+)?tool_input")


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "GEMINI_CLI_HOME", home) / ".gemini"


def parts(site: base.Site, folders: Folders) -> list[Part]:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("BeforeTool", "run_shell_command", command, unit=1000, name="sandgate")
    return [JsonEntries(file, hooks, comments=True)]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("BeforeTool", "run_shell_command", command, cwd)


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    system = subject.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or "/etc/gemini-cli/settings.json"
    files = [site.folder / "settings.json", Path(system)]
    files += [subject.workspace / ".gemini/settings.json"] if subject.workspace else []
    yield from silencers.switches(files, {"hooksConfig.enabled": False})
    for file in files:
        if "sandgate" in strings(dig(silencers.load(file), "hooksConfig", "disabled")):
            fix = "Type `/hooks enable sandgate` in Gemini CLI"
            yield findings.failed(f"hooksConfig.disabled in {file} switches the hook off", fix)
    yield from silencers.rivals(files, "BeforeTool", "run_shell_command", subject, _REWRITES)
