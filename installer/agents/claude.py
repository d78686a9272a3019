"""Claude Code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate.folders import Folders
from sandgate.installer.agents import base
from sandgate.installer.parts import JsonEntries, Part

TITLE = "Claude Code"
PROGRAMS: tuple[str, ...] = ("claude",)
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "CLAUDE_CONFIG_DIR", home / ".claude")


def parts(site: base.Site, folders: Folders) -> list[Part]:
    # The entries hold this machine's paths, so in a project they go in the file that is not shared.
    file = site.project / ".claude/settings.local.json" if site.project else site.folder / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("PreToolUse", "Bash|Monitor", command, onFailure="block")
    return [JsonEntries(file, [*hooks, base.exemption(folders, ":*")])]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "Bash", command, cwd)
