"""Codex."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate.folders import Folders
from sandgate.installer.agents import base
from sandgate.installer.parts import JsonEntries, OwnFile, Part

TITLE = "Codex"
PROGRAMS: tuple[str, ...] = ("codex",)
NEXT_STEP = "Codex skips a hook until you trust it: start codex, type /hooks, and trust Sandgate's three."


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "CODEX_HOME", home / ".codex")


def parts(site: base.Site, folders: Folders) -> list[Part]:
    settings = site.project / ".codex" if site.project else site.folder
    file = settings / "hooks.json"
    command = base.hook_command(site, folders, file)
    marker = "# Written by `sandgate install`"
    pattern = json.dumps([str(folders.executor), "--routed"], ensure_ascii=False)
    rule = (
        f"{marker}: Codex's own sandbox would keep a routed command from reaching Sandgate's.\n"
        f'prefix_rule(pattern={pattern}, decision="allow")\n'
    )
    return [
        JsonEntries(file, base.grouped_hooks("PreToolUse", "Bash", command, onFailure="block")),
        OwnFile(settings / "rules/sandgate.rules", rule, marker),
    ]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "Bash", command, cwd)
