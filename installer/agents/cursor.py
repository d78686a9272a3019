"""Cursor."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.installer import silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import Element, FilePart, JsonEntries

TITLE = "Cursor"
PROGRAMS: tuple[str, ...] = ("cursor-agent", "cursor")
READS_BOM = False
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    return home / ".cursor"


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    file = (site.project / ".cursor" if site.project else site.folder) / "hooks.json"
    hook = {"command": base.hook_command(site, folders, file), "timeout": base.TIMEOUT_SECONDS}
    hooks = {
        "preToolUse": {**hook, "matcher": "Shell", "failClosed": True},
        "sessionStart": hook,
        "sessionEnd": hook,
    }
    entries = [Element(("hooks", event), entry, base.is_our_hook) for event, entry in hooks.items()]
    return [JsonEntries(file, entries, required={"version": 1})]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("preToolUse", "Shell", command, cwd) | {"workspace_roots": [str(cwd)]}


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    files = [
        site.folder / "hooks.json",
        *([subject.workspace / ".cursor/hooks.json"] if subject.workspace else []),
    ]
    yield from silencers.rivals(files, "preToolUse", "Shell", subject)
