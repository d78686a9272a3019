"""Gemini CLI."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate.folders import Folders
from sandgate.installer.agents import base
from sandgate.installer.parts import JsonEntries, Part

TITLE = "Gemini CLI"
PROGRAMS: tuple[str, ...] = ("gemini",)
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "GEMINI_CLI_HOME", home) / ".gemini"


def parts(site: base.Site, folders: Folders) -> list[Part]:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    command = base.hook_command(site, folders, file)
    hooks = base.grouped_hooks("BeforeTool", "run_shell_command", command, unit=1000, name="sandgate")
    return [JsonEntries(file, hooks, comments=True)]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("BeforeTool", "run_shell_command", command, cwd)
