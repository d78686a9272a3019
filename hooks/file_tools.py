"""Finds the paths that a call of an agent's own file tools names.

The hook is shown a name as the model wrote it, and each tool then tidies it in its own way. So a name stands
for every path that any known tidying, in any order, could make of it.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from sandgate.base.errors import Refused
from sandgate.hooks.protocol import Access, BadPayload, Caller, FileCall, HookEvent, Json, take

PATCH = "apply_patch"
_PATH_FIELDS = ("file_path", "filePath", "notebook_path", "dir_path", "path", "paths", "scriptPath")
_PATCH_FIELDS = ("command", "patchText", "patch", "input")
_PATCHED = r"(?m)^(?:[^\S\n]|\ufeff)*\*\*\* (?:(?:Add|Update|Delete) File|Move to): ?(.*?)\r?$"
_BY_SUFFIX = r"(?:[\w./*-]*/)?\*\.(?:(\w+)|\{(\w+(?:,\w+)*)\})"
_PATH_OPTIONAL = (PATCH, "patch", "Workflow")
_RUST_SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_JAVASCRIPT_SPACE = _RUST_SPACE.replace("\x85", "\ufeff")
_TIDYINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name.strip(_JAVASCRIPT_SPACE),
    lambda name: name.strip(_RUST_SPACE),
    lambda name: name.rstrip(_RUST_SPACE),  # Codex, in a patch.
    lambda name: name.removeprefix("@"),
    lambda name: re.sub(r"^@[/\\]+", "", name),  # Gemini CLI.
    lambda name: re.sub(r"(?i)^file://(?:localhost)?", "", name),
    lambda name: unquote(name).replace("\0", ""),  # Gemini CLI.
    lambda name: name.replace("\\", "/"),  # CodeBuddy.
    lambda name: os.path.normpath(name) if ".." in name else name,
)
_MOST_READINGS = 64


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
    if not named and access in ("read", "write") and tool not in _PATH_OPTIONAL:
        raise BadPayload(f"names no file for the tool `{tool}`")
    if access in ("search", "list") and not event.tool_input.get(tools.folder_field):
        named.append(".")
    only = re.fullmatch(_BY_SUFFIX, str(event.tool_input.get(tools.filter_field)))
    suffixes = tuple(f".{one.lower()}" for one in (only[1] or only[2]).split(",")) if only else ()
    readings = (one for name in named for one in _readings(name))
    paths = tuple(dict.fromkeys(path for one in readings for path in _absolute(one, event.cwd, caller.home)))
    call = event.call or hashlib.sha256(repr((tool, paths)).encode()).hexdigest()[:16]
    return replace(event, file=FileCall(tool, access, paths, suffixes), call=call)


def _named(tool_input: Json) -> list[str]:
    values = ((key, tool_input.get(key)) for key in _PATH_FIELDS)
    pairs = ((key, one) for key, value in values for one in (value if isinstance(value, list) else [value]))
    named = [(key, name) for key, one in pairs if (name := take({key: one}, key, str, ""))]
    # Copilot CLI also takes several with spaces between them.
    return [one for key, name in named for one in (name, *(name.split() if key == "paths" else ()))]


def _patched(tool_input: Json) -> list[str]:
    text = "\n".join(take(tool_input, key, str, "") for key in _PATCH_FIELDS)
    if not text.strip():
        raise BadPayload("has no patch")
    return re.findall(_PATCHED, text)


def _readings(name: str) -> list[str]:
    """`name` comes first."""
    found = [name]
    for one in found:
        found += [tidied for tidied in dict.fromkeys(tidy(one) for tidy in _TIDYINGS) if tidied not in found]
        if len(found) > _MOST_READINGS:
            raise Refused("this path can be read in too many ways. Write it plainly, or use the shell")
    return found


def _absolute(name: str, cwd: Path, home: Path) -> Iterator[Path]:
    """Not every tool expands `~`, and a sandbox can make a link of that name."""
    if at_home := name.partition("/")[0] == "~":
        yield home / name[1:].lstrip("/")
    if not at_home or os.path.lexists(cwd / "~"):
        yield cwd / name
