"""The places that the hook can be installed in: finding them, what each gets, and which have it."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site
from sandgate.hooks.settings import dig
from sandgate.installer import edits, inspection, parts
from sandgate.installer.parts import FilePart

STATUS_TOPIC = "status"
_FILE = "sites.json"


def of(names: Iterable[str], env: Mapping[str, str], folders: Folders, project: Path | None) -> list[Site]:
    return [Site(name, AGENTS[name].folder(env, folders.home), project) for name in dict.fromkeys(names)]


def present(env: Mapping[str, str], folders: Folders) -> list[str]:
    """The agents that have a program on PATH, or a settings folder."""
    return [
        name
        for name, agent in AGENTS.items()
        if agent.folder(env, folders.home).is_dir()
        or any(shutil.which(program, path=env.get("PATH", "")) for program in agent.PROGRAMS)
    ]


def hook_parts(site: Site, folders: Folders) -> list[FilePart]:
    """The hook's own file comes first."""
    return [parts.of(file) for file in AGENTS[site.agent].hook_files(site, folders)]


def mcp_part(site: Site, folders: Folders) -> FilePart:
    return parts.of(AGENTS[site.agent].mcp_file(site, folders))


def status_part(site: Site, folders: Folders) -> FilePart | None:
    file = AGENTS[site.agent].status_file(site, folders)
    return file and parts.of(file)


def has_status_line(site: Site, folders: Folders) -> bool:
    """Anyone's."""
    file = AGENTS[site.agent].status_file(site, folders)
    return file is not None and dig(inspection.load(file.path), *file.entries[0].keys) is not None


def hooked(env: Mapping[str, str], folders: Folders, project: Path | None) -> list[str]:
    """The agents that would call the hook in `project`."""
    known = [site for site in remembered(folders) if site.project in (None, project)]
    usual = [site for root in (None, project) for site in of(AGENTS, env, folders, root)]
    found = {site.agent for site in {*known, *usual} if has_entries(site, folders) or has_plugin(site)}
    return [name for name in AGENTS if name in found]


def mcp_topic(site: Site) -> str:
    """An agent may keep every project's entry in one file."""
    return f"mcp-{hashlib.sha256(os.fsencode(site.project)).hexdigest()[:16]}" if site.project else "mcp"


def has_entries(site: Site, folders: Folders) -> bool:
    """Whether the hook's file names the hook, even if it cannot be parsed."""
    try:
        data = edits.read(hook_parts(site, folders)[0].path)
    except SandgateError:
        return False
    return folders.hook.name.encode() in (data or b"")


def has_plugin(site: Site) -> bool:
    plugins = dig(inspection.load(site.folder / "settings.json"), "enabledPlugins")
    return isinstance(plugins, dict) and any(
        on for name, on in plugins.items() if name.startswith("sandgate@")
    )


def remembered(folders: Folders) -> list[Site]:
    """Without a readable list, the usual places are still searched."""
    try:
        rows = json.loads(safefs.read(folders.state / "install" / _FILE))["sites"]
        found = [Site(name, Path(folder), project and Path(project)) for name, folder, project in rows]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return [site for site in found if site.agent in AGENTS]


def remember(site: Site, folders: Folders, *, installed: bool) -> None:
    known = [other for other in remembered(folders) if other != site] + [site] * installed
    rows = [[each.agent, str(each.folder), each.project and str(each.project)] for each in known]
    with safefs.PrivateFolder(folders.state / "install") as records:
        records.write(_FILE, json.dumps({"version": 1, "sites": rows}).encode())
