"""Finds the paths that a call of an agent's own file tools names."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sandgate.hooks.protocol import Access, BadPayload, Caller, FileCall, HookEvent, Json, take

PATCH = "apply_patch"
_PATH_FIELDS = ("file_path", "filePath", "notebook_path", "dir_path", "path", "paths")
_PATCH_FIELDS = ("command", "patchText", "patch", "input")
_PATCHED = r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$"
_BY_SUFFIX = r"(?:[\w./*-]*/)?\*\.(?:(\w+)|\{(\w+(?:,\w+)*)\})"


class Tools(NamedTuple):
    """An agent's file tools."""

    access: Mapping[str, Access]
    """By the tool's name."""
    folder_field: str = "path"
    filter_field: str = "glob"
    """Those that its search obeys. Another agent's would be ignored, and must not narrow what is judged."""


def names(tools: Tools, *, writing: bool = False) -> str:
    """As a hook's matcher."""
    return "|".join(name for name, access in tools.access.items() if access == "write" or not writing)


def read(event: HookEvent, tool: str, tools: Tools, caller: Caller) -> HookEvent:
    """Adds `file` to an event that has the tool's input."""
    access, patches = tools.access[tool], tool in (PATCH, "patch")
    named = _patched(event.tool_input) if patches else _named(event.tool_input)
    if not named and access in ("read", "write") and not patches:
        raise BadPayload(f"names no file for the tool `{tool}`")
    if access in ("search", "list") and not event.tool_input.get(tools.folder_field):
        named.append(".")
    named += [name.strip().removeprefix("@").removeprefix("file://") for name in named]  # As some tools do.
    only = re.fullmatch(_BY_SUFFIX, str(event.tool_input.get(tools.filter_field)))
    suffixes = tuple(f".{one.lower()}" for one in (only[1] or only[2]).split(",")) if only else ()
    paths = tuple(dict.fromkeys(_absolute(name, event.cwd, caller.home) for name in named))
    call = event.call or hashlib.sha256(repr((tool, paths)).encode()).hexdigest()[:16]
    return replace(event, file=FileCall(tool, access, paths, suffixes), call=call)


def _named(tool_input: Json) -> list[str]:
    values = ((key, tool_input.get(key)) for key in _PATH_FIELDS)
    pairs = ((key, one) for key, value in values for one in (value if isinstance(value, list) else [value]))
    return [name for key, one in pairs if (name := take({key: one}, key, str, ""))]


def _patched(tool_input: Json) -> list[str]:
    text = "\n".join(take(tool_input, key, str, "") for key in _PATCH_FIELDS)
    if not text.strip():
        raise BadPayload("has no patch")
    return [name.strip() for name in re.findall(_PATCHED, text)]


def _absolute(name: str, cwd: Path, home: Path) -> Path:
    return home / name[1:].lstrip("/") if name.partition("/")[0] == "~" else cwd / name
