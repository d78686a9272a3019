"""Gemini CLI."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.hooks.settings import dig, patterns, strings
from sandgate.installer import findings, silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, JsonEntries, OwnFile
from sandgate.routing.rewrite import quote

TITLE = "Gemini CLI"
PROGRAMS: tuple[str, ...] = ("gemini",)
READS_BOM = False
NEXT_STEP = ""
_REWRITES = re.compile(rb"hookSpecificOutput\W{1,40}(hookEventName\W+\w+\W+)?tool_input")


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "GEMINI_CLI_HOME", home) / ".gemini"


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("BeforeTool", "run_shell_command", command, unit=1000, name="sandgate")
    # Gemini CLI reads no policies from a project.
    return [JsonEntries(file, hooks, comments=True), *([] if site.project else [_policy(site, folders)])]


def _policy(site: base.Site, folders: Folders) -> OwnFile:
    """A hook cannot approve a call. The priority is the lowest, so that the user's own rules win."""
    marker = "# Written by `sandgate install`"
    prefix = json.dumps(f"{quote(str(folders.executor))} --routed", ensure_ascii=False)
    text = (
        f"{marker}: a command that runs in Sandgate's sandbox needs no prompt.\n"
        f'[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = {prefix}\ndecision = "allow"\n'
        'priority = 0\nmodes = ["default", "autoEdit"]\n'
    )
    return OwnFile(site.folder / "policies/sandgate.toml", text, marker)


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
    yield from _narrowed(files, subject.folders)


def _narrowed(files: list[Path], folders: Folders) -> Iterator[Finding]:
    """Once `tools.allowed` names a shell command, Gemini CLI refuses all others, the routed form too."""
    routed = f"{quote(str(folders.executor))} --routed"
    for file in files:
        prefixes = patterns(dig(silencers.load(file), "tools", "allowed"), "run_shell_command", "ShellTool")
        if prefixes and not {"*", routed, quote(str(folders.executor))} & set(prefixes):
            detail = (
                f"tools.allowed in {file} names shell commands, so Gemini CLI refuses every sandboxed one"
            )
            yield findings.failed(
                detail, f"Add {json.dumps(f'run_shell_command({routed})', ensure_ascii=False)} to that list"
            )
