"""`sandgate uninstall`."""

import os
import shutil
import sys

import click

from sandgate import client
from sandgate.backends.local import supervisor
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.cli import install as shared
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import MCP_NAME, Site
from sandgate.installer import edits, launchers, native, private_environment, sites, trial


@click.command()
@shared.agent_option
@shared.project_option
@shared.dry_run_option
@click.option("--all", "everything", is_flag=True, help="Every project's entries too, and the program.")
def uninstall(names: tuple[str, ...], project: bool, dry_run: bool, everything: bool) -> None:
    """Take Sandgate's entries out of every agent's settings, or out of those named."""
    if everything and (names or project):
        raise click.UsageError("--all goes with neither --agent nor --project")
    where = folders.current()
    root = shared.project_root(where) if project else None
    known = [site for site in sites.remembered(where) if site.agent in (names or AGENTS)]
    chosen = sites.of(names or AGENTS, os.environ, where, root)
    # A variable such as CLAUDE_CONFIG_DIR names one profile. Without it, all of the agent's are meant.
    named = {site.agent for site in chosen if site.folder != AGENTS[site.agent].folder({}, where.home)}
    meant = [
        site for site in known if everything or (site.project == root and (root or site.agent not in named))
    ]
    chosen += [site for site in meant if site not in chosen]
    if dry_run:
        whole = _remove_hooks(chosen, where, dry_run=True)
    else:
        with edits.locked(where):
            whole = _remove_hooks(chosen, where, dry_run=False)
    for other in dict.fromkeys(site.project for site in known if site not in chosen and not project):
        if other:
            shared.say(f"{other} still has the hook. Run `sandgate uninstall --project` there.")
    for site in (site for site in known if site not in chosen and not (project or site.project)):
        shared.say(f"The profile in {site.folder} keeps the hook.")
    if everything and not whole:
        raise SandgateError("the program was kept, since an entry without it would block every command")
    if everything:
        for site in (site for site in chosen if site.project is None and sites.has_plugin(site)):
            title = AGENTS[site.agent].TITLE
            shared.say(
                f"{title} still has Sandgate's plugin, which blocks every shell call without the program. "
                f"Run `{site.agent} plugin uninstall sandgate@sandgate`.",
                "yellow",
            )
        _remove_program(where, dry_run=dry_run)
    sys.exit(not whole)


def _remove_hooks(chosen: list[Site], where: Folders, *, dry_run: bool) -> bool:
    whole, changed = True, False
    for site in chosen:
        agent = AGENTS[site.agent]
        try:
            parts = [(part, "hook") for part in sites.hook_parts(site, where)]
            server = sites.mcp_part(site, where)
            if MCP_NAME.encode() in (edits.read(server.path) or b""):
                parts.append((server, sites.mcp_topic(site)))
            if (line := sites.status_part(site, where)) and sites.has_status_line(site, where):
                parts.append((line, sites.STATUS_TOPIC))
            for part, topic in reversed(parts):
                edit = edits.removing(part, where, topic)
                changed |= edit.new != edit.old
                shared.carry_out(edit, agent.TITLE, where, dry_run=dry_run)
            if not dry_run:
                sites.remember(site, where, installed=False)
        except SandgateError as error:
            shared.complain(error)
            # A broken file that the hook never was in is no reason to stay installed.
            whole &= site not in sites.remembered(where) and not sites.has_entries(site, where)
    if whole and not changed:
        shared.say("No entry of Sandgate's was found.")
    if changed and not dry_run:
        shared.say("Restart any agent that is running: it may call the hook until then.", "yellow")
    return whole


def _remove_program(where: Folders, *, dry_run: bool) -> None:
    own = [path for path in launchers.paths(where) if launchers.fast(path) and not launchers.managed(path)]
    own += filter(
        os.path.lexists,
        (
            where.data / "current",
            where.data / private_environment.FOLDER,
            native.folder(where),
            supervisor.library(where).parent,
            launchers.old_cache(where),
        ),
    )
    for path in own:
        shared.say(f"{'Would remove' if dry_run else 'Removing'} {path}")
    if not within(os.path.realpath(sys.prefix), where.data):
        shared.say("The package itself goes with the tool that installed it: pip, pipx or uv.")
    shared.say(f"Your config stays in {where.config}, and undo history and backups in {where.state}.")
    if dry_run:
        return
    if (where.state / "providers").exists():  # Remote sandboxes would outlive the daemon.
        try:
            client.call("stop", everything=True)
        except SandgateError as error:
            shared.complain(error)
    client.shut_down()
    trial.remove()
    for path in own:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    if where.data.is_dir() and not os.listdir(where.data):
        where.data.rmdir()
