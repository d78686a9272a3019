"""OpenCode."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import PACKAGE, Folders
from sandgate.installer import silencers
from sandgate.installer.agents import base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, OwnFile

TITLE = "OpenCode"
PROGRAMS: tuple[str, ...] = ("opencode",)
READS_BOM = True
NEXT_STEP = ""


def folder(env: Mapping[str, str], home: Path) -> Path:
    default = base.folder_from(env, "XDG_CONFIG_HOME", home / ".config") / "opencode"
    return base.folder_from(env, "OPENCODE_CONFIG_DIR", default)


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    file = (site.project / ".opencode" if site.project else site.folder) / "plugins/sandgate.js"
    marker = "// Written by `sandgate install`"
    source = (PACKAGE / "plugin/opencode/sandgate.js").read_text("utf-8")
    return [OwnFile(file, f"{marker}.\n" + source.replace('"@HOOK@"', json.dumps(str(folders.hook))), marker)]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "bash", command, cwd)


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    return silencers.variables(subject.env, ["OPENCODE_PURE"], "the environment")
