"""Describes what Sandgate adds to an agent's files, as data that the installer applies.

The daemon loads this module with the agents, so the types are named tuples, which are the quickest to define.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base.folders import Folders
from sandgate.routing.rewrite import quote

TIMEOUT_SECONDS = 30
"""Well past the hook's own deadline: most agents run the command when a hook times out."""
MCP_NAME = "sandgate"
MCP_CALL_SECONDS = 3700
"""Past the longest timeout that a call can ask for by default, so that Sandgate's own applies."""


class Site(NamedTuple):
    """One agent's settings, for the user or for one project."""

    agent: str
    folder: Path
    """The user's settings folder for this agent."""
    project: Path | None = None


class OwnFile(NamedTuple):
    """A whole file of Sandgate's, known by `marker`."""

    path: Path
    text: str
    marker: str


class Element(NamedTuple):
    """An element of the array at `keys`."""

    keys: tuple[str, ...]
    value: Any
    ours: Callable[[Any], bool]
    """Knows Sandgate's own, from any version, in that array or in an element's list of `hooks`."""


class JsonMember(NamedTuple):
    """The member at `keys`, whose name is Sandgate's own."""

    keys: tuple[str, ...]
    value: Any
    shared: bool = False
    """The user may have put something else under that name, so only this very value is Sandgate's."""


class JsonEntries(NamedTuple):
    """Entries in a JSON file that the user and the agent write too."""

    path: Path
    entries: Sequence[Element | JsonMember]
    comments: bool = False
    last_commas: bool = False
    required: Mapping[str, Any] = {}
    """Top-level members without which the agent ignores the file."""


class TomlTable(NamedTuple):
    """The table `[parent.name]` in a TOML file that the user and the agent write too."""

    path: Path
    parent: str
    name: str
    value: Mapping[str, Any]


File = OwnFile | JsonEntries | TomlTable


def folder_from(env: Mapping[str, str], variable: str, default: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(env[variable]))) if env.get(variable) else default


def existing(folder: Path, *names: str) -> Path:
    """The file that the user already has, since a new one could hide it."""
    return next((folder / name for name in names if (folder / name).exists()), folder / names[0])


def hook_command(site: Site, folders: Folders, file: Path, option: str = "") -> str:
    """Only status 2 blocks a call, so a crash or a missing program is turned into that, with builtins."""
    advice = (
        "sandgate: blocked: the hook cannot run. Install Sandgate again, "
        f"or remove the entries that name {folders.hook.name} from {file}"
    )
    otherwise = f"[ $? = 2 ] || echo {quote(advice)} >&2; exit 2;"
    scope = " --project" if site.project else ""  # The daemon tells a second entry from a second call by it.
    scope += f" {option}" if option else ""
    return f"{quote(str(folders.hook))} {site.agent}{scope} || {{ {otherwise} }}"


def notifying_command(site: Site, folders: Folders) -> str:
    """For events that decide nothing. There a failure would drop a prompt, or keep a turn from ending."""
    return f"{quote(str(folders.hook))} {site.agent}{' --project' * bool(site.project)} || true"


def hook_commands(site: Site, folders: Folders, file: Path) -> tuple[str, str]:
    return hook_command(site, folders, file), notifying_command(site, folders)


def is_our_command(command: str) -> bool:
    """Whether a shell command in an agent's settings is the one that starts the hook."""
    return re.search(r"/sandgate-hook['\"]? [a-z][a-z0-9-]*( --[a-z]+)*( \|\||$)", command) is not None


def is_our_hook(entry: Any) -> bool:
    command = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(command, str) and is_our_command(command)


def status_line(site: Site, folders: Folders, name: str, **form: Any) -> JsonEntries | None:
    """In the user's settings file `name`. A project's would hide the user's own."""
    value = {"type": "command", "command": f"{quote(str(folders.commands / 'sandgate'))} status --line"}
    entry = JsonMember(("statusLine",), value, shared=True)
    return None if site.project else JsonEntries(site.folder / name, [entry], **form)


def no_status_file(site: Site, folders: Folders) -> JsonEntries | None:
    return None


def mcp_server(folders: Folders) -> dict[str, Any]:
    return {"command": str(folders.commands / "sandgate"), "args": ["mcp"]}
