"""The entry that makes each agent start `sandgate mcp`."""

import contextlib
import hashlib
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from sandgate.base.folders import Folders
from sandgate.installer.agents.base import Site
from sandgate.installer.parts import FilePart, JsonEntries, JsonMember, Unusable

NAME = "sandgate"
_CALL_SECONDS = 3700
"""Past the longest timeout that a call can ask for by default, so that Sandgate's own applies."""


def part(site: Site, folders: Folders) -> FilePart:
    return _PARTS[site.agent](site, folders, {"command": str(folders.commands / NAME), "args": ["mcp"]})


def topic(site: Site) -> str:
    """Claude Code keeps every project's entry in one file."""
    return f"mcp-{hashlib.sha256(os.fsencode(site.project)).hexdigest()[:16]}" if site.project else "mcp"


def _claude(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    holder = folders.home if site.folder == folders.home / ".claude" else site.folder
    scope = ("projects", str(site.project)) if site.project else ()
    entry = JsonMember((*scope, "mcpServers", NAME), {"type": "stdio", **server})
    return JsonEntries(holder / ".claude.json", [entry])


def _codebuddy(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    file = _first(site.project or site.folder, ".mcp.json", "mcp.json")
    entry = JsonMember(("mcpServers", NAME), {"type": "stdio", **server})
    return JsonEntries(file, [entry], comments=True, last_commas=True)


def _codex(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    # Codex passes on only the variables that are named. These choose the daemon, the config and the Python.
    passed = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "VIRTUAL_ENV", "CONDA_DEFAULT_ENV"]
    table = server | {"env_vars": passed, "tool_timeout_sec": _CALL_SECONDS}
    return _TomlServer((site.project / ".codex" if site.project else site.folder) / "config.toml", table)


def _gemini(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    file = (site.project / ".gemini" if site.project else site.folder) / "settings.json"
    entry = JsonMember(("mcpServers", NAME), server | {"timeout": _CALL_SECONDS * 1000})
    return JsonEntries(file, [entry], comments=True)


def _opencode(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    file = _first(site.project or site.folder, "opencode.json", "opencode.jsonc")
    entry = JsonMember(("mcp", NAME), {"type": "local", "command": [server["command"], *server["args"]]})
    return JsonEntries(file, [entry], comments=True, last_commas=True)


def _copilot(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    file = site.project / ".github/mcp.json" if site.project else site.folder / "mcp-config.json"
    value = {"type": "local", **server, "tools": ["*"], "timeout": _CALL_SECONDS * 1000}
    return JsonEntries(file, [JsonMember(("mcpServers", NAME), value)])


def _cursor(site: Site, folders: Folders, server: dict[str, Any]) -> FilePart:
    file = (site.project / ".cursor" if site.project else site.folder) / "mcp.json"
    arguments = [*server["args"], "--workspace", str(site.project or "${workspaceFolder}")]
    return JsonEntries(file, [JsonMember(("mcpServers", NAME), server | {"args": arguments})])


_PARTS: dict[str, Callable[[Site, Folders, dict[str, Any]], FilePart]] = {
    "claude": _claude,
    "codebuddy": _codebuddy,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "copilot": _copilot,
    "cursor": _cursor,
}


def _first(folder: Path, *names: str) -> Path:
    """The file that the user already has, since a new one could hide it."""
    return next((folder / name for name in names if (folder / name).exists()), folder / names[0])


@dataclass(frozen=True)
class _TomlServer:
    path: Path
    table: dict[str, Any]

    def complete(self, text: str) -> bool:
        return bool(_servers(text).get(NAME) == self.table)

    def added(self, text: str | None) -> str:
        text = text or ""
        _servers(text)
        ending = "\r\n" if "\r\n" in text else "\n"
        new = tomlkit.dumps({"mcp_servers": {NAME: self.table}}).replace("\n", ending)
        appended = f"{text}{ending * (2 - text.endswith(ending))}{new}" if text else new
        with contextlib.suppress(Unusable):
            if self.complete(appended):
                return appended
        document: Any = tomlkit.parse(text)  # The servers are in an inline table, which no header can extend.
        document["mcp_servers"][NAME] = self.table
        return tomlkit.dumps(document)

    def removed(self, text: str, original: str | None) -> str | None:
        if NAME not in _servers(text):
            return text
        document: Any = tomlkit.parse(text)
        del document["mcp_servers"][NAME]
        if not document.get("mcp_servers", True) and "mcp_servers" not in (original or ""):
            del document["mcp_servers"]
        rest = tomlkit.dumps(document)
        return rest if rest.strip() or original is not None else None


def _servers(text: str) -> dict[str, Any]:
    try:
        servers = tomllib.loads(text).get("mcp_servers", {})
    except (ValueError, RecursionError) as error:
        raise Unusable(str(error)) from None
    if not isinstance(servers, dict):
        raise Unusable("mcp_servers is not a table")
    return servers
