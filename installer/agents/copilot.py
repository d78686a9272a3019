"""Copilot CLI."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.installer import silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, OwnFile

TITLE = "Copilot CLI"
PROGRAMS: tuple[str, ...] = ("copilot",)
READS_BOM = False
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "COPILOT_HOME", home / ".copilot")


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    file = (site.project / ".github" if site.project else site.folder) / "hooks/sandgate.json"
    command = base.hook_command(site, folders, file)
    hook = {"type": "command", "bash": command, "timeoutSec": base.TIMEOUT_SECONDS}
    hooks = {"preToolUse": [{"matcher": "bash", **hook}], "sessionStart": [hook], "sessionEnd": [hook]}
    text = json.dumps({"version": 1, "hooks": hooks}, indent=2, ensure_ascii=False) + "\n"
    return [OwnFile(file, text, folders.hook.name)]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return {
        "sessionId": base.CONVERSATION,
        "cwd": str(cwd),
        "toolName": "bash",
        "toolArgs": {"command": command},
    }


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    settings, holders = [site.folder / "settings.json", site.folder / "config.json"], [site.folder]
    if subject.workspace:
        settings += [subject.workspace / f".github/copilot/settings{kind}.json" for kind in ("", ".local")]
        holders.append(subject.workspace / ".github")
    yield from silencers.switches(settings, {"disableAllHooks": True})
    files = [file for holder in holders for file in sorted(holder.glob("hooks/*.json"))]
    yield from silencers.rivals([*settings, *files], "preToolUse", "bash", subject)
