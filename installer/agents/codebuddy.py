"""CodeBuddy."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.installer import silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, JsonEntries

TITLE = "CodeBuddy"
PROGRAMS: tuple[str, ...] = ("codebuddy", "cbc")
READS_BOM = False
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "CODEBUDDY_CONFIG_DIR", home / ".codebuddy")


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    file = site.project / ".codebuddy/settings.local.json" if site.project else site.folder / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("PreToolUse", "Bash|Monitor", command)
    return [JsonEntries(file, [*hooks, base.exemption(folders, ":*")], comments=True, last_commas=True)]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "Bash", command, cwd)


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    files = [site.folder / "settings.json"]
    if subject.workspace:
        files += [subject.workspace / f".codebuddy/settings{kind}.json" for kind in ("", ".local")]
    yield from silencers.switches(files, {"disableAllHooks": True})
    yield from silencers.rivals(files, "PreToolUse", "Bash", subject)
