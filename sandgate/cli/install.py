"""`sandgate install`, and the steps that install.sh shares with it."""

import compileall
import difflib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from sandgate import client
from sandgate.base import bootstrap, folders, secrets
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.base.text import printable
from sandgate.cli import older, output, sessions
from sandgate.config import files
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site
from sandgate.installer import compiler, edits, hook_checks, launchers, machine, native, sites
from sandgate.installer.edits import Edit
from sandgate.workspace import locate

agent_option = click.option(
    "--agent", "names", multiple=True, type=click.Choice(list(AGENTS)), help="This agent; may be repeated."
)
project_option = click.option("--project", is_flag=True, help="In this project's settings, not the user's.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")


@click.command()
@agent_option
@project_option
@dry_run_option
@click.option("-y", "--yes", is_flag=True, help="Agree to bubblewrap, its AppArmor profile or a container.")
@click.option("--force", is_flag=True, help="Replace other programs that have Sandgate's names.")
@click.option("--mcp", is_flag=True, help="Also register the MCP server with each agent.")
@click.option("--hosts", is_flag=True, help="Ask the package managers again which hosts they use.")
@click.option("--status-line", is_flag=True, help="Also fill the agent's status line, if it has none.")
def install(
    names: tuple[str, ...],
    project: bool,
    dry_run: bool,
    yes: bool,
    force: bool,
    mcp: bool,
    hosts: bool,
    status_line: bool,
) -> None:
    """Put the hook into every agent that is found, or into those named."""
    where = folders.current()
    root = project_root(where) if project else None
    chosen = sites.of(names or sites.present(os.environ, where), os.environ, where, root)
    if dry_run:
        install_commands(where, force=force, dry_run=True)
        whole = install_hooks(chosen, where, dry_run=True)
        if whole:
            offer_status_line(chosen, where, wanted=status_line, dry_run=True)
        sys.exit(not (install_servers(chosen if mcp else [], where, dry_run=True) and whole))
    with edits.locked(where):
        install_commands(where, force=force)
        whole = install_hooks(chosen, where)
        if whole:
            offer_status_line(chosen, where, wanted=status_line)
        whole &= install_servers(chosen if mcp else [], where)
        seed_hosts(where, again=hosts)
    if not prepare_sandbox(where, yes=yes):
        say("Until then, risky commands are refused.", "yellow")
    mention_path(where)
    if version := client.older_daemon():
        say(f"Installed, but {older.notice(version)}.", "yellow")
    sys.exit(not whole)


def say(line: str, style: str = "") -> None:
    output.console().print(printable(line), style=style or None)


def complain(message: object) -> None:
    click.echo(f"sandgate: {printable(str(message))}", err=True)


def project_root(where: Folders) -> Path:
    workspace = locate.find(Path.cwd(), where)
    if workspace is None:
        raise SandgateError(f"--project: {Path.cwd()} cannot be a project. Change to a project's folder")
    return workspace.root


def install_commands(where: Folders, *, force: bool, dry_run: bool = False) -> None:
    for path in launchers.foreign(where):
        if not force or path.is_dir():
            way = "Move it away" if path.is_dir() else "Move it away, or pass --force"
            raise SandgateError(f"nothing was changed: {path} is not Sandgate's. {way}")
        if not dry_run:
            aside = path.with_name(f"{path.name}.before-sandgate-{os.urandom(2).hex()}")
            say(f"Moved {path} to {path.rename(aside)}", "yellow")
    if dry_run:
        wanted = launchers.contents(where, os.environ, native.kept(where))
        for path in (path for path, data in wanted.items() if not launchers.current(path, data)):
            say(f"Would write {path}")
        return
    # uv leaves this to the first run, which may be a sandboxed agent's that cannot write here.
    if bootstrap.holds_libraries(str(folders.PACKAGE.parent)) and os.access(folders.PACKAGE, os.W_OK):
        compileall.compile_dir(folders.PACKAGE, quiet=2)
    try:
        program = native.obtain(where, os.environ)
    except compiler.NotCompiled as cause:
        program = None
        say(f"Calls will go through the Python clients, which are a little slower: {cause}", "dim")
    launchers.write(where, os.environ, program)
    if program:
        from sandgate.installer import supervisor_loop  # It can be imported only on Linux.

        try:
            supervisor_loop.install(where, os.environ)
        except compiler.NotCompiled as cause:
            say(f"Commands that write thousands of files will be a little slower: {cause}", "dim")
    say(f"Commands: sandgate and sandbox_exec in {where.commands}")


def prepare_sandbox(where: Folders, *, yes: bool) -> bool:
    found = machine.prepare(os.environ, where, yes=yes)
    if found is not None:
        complain(f"the local sandbox cannot start: {found.cause}. {found.fix}")
    return found is None


def seed_hosts(where: Folders, *, again: bool = False) -> None:
    """Only once unless asked, so that a host which the user took out stays out."""
    from sandgate.network.seed import seed

    if again or "allow" not in files.document(where).get("network", {}):
        hosts = seed(where, os.environ)
        say(f"Allowed hosts, from your package managers: {', '.join(hosts) or 'none'}")
        say(f"  They are in {where.config_file}. `sandgate allow HOST` adds one.", "dim")


def install_hooks(chosen: Sequence[Site], where: Folders, *, dry_run: bool = False) -> bool:
    """An agent whose files cannot be edited is left wholly alone, and the others go on."""
    if not chosen:
        say("No agent was found. Once there is one, run `sandgate install`, or name it with --agent.")
    whole, changed = True, False
    for site in chosen:
        agent = AGENTS[site.agent]
        try:
            planned = [edits.adding(part, where) for part in sites.hook_parts(site, where)]
            for edit in planned:
                _check_destination(edit, site)
            if not dry_run:
                sites.remember(site, where, installed=True)
            for edit in planned:
                carry_out(edit, agent.TITLE, where, dry_run=dry_run)
        except SandgateError as error:
            complain(error)
            whole = False
            continue
        if fault := hook_checks.ignored_for_bom(planned[0].path, site):
            say(f"  {fault.detail}. {fault.fix}", "yellow")
        if not dry_run and planned[0].new != planned[0].old:
            changed = True
            if agent.NEXT_STEP:
                say(f"  {agent.NEXT_STEP}", "yellow")
    if changed:
        say("Restart any agent that is running: it may not see the hook until then.", "yellow")
    if not dry_run and any(site.project for site in chosen):
        say("The project's entries hold paths of this machine, so do not commit them.")
    return whole


def install_servers(chosen: Sequence[Site], where: Folders, *, dry_run: bool = False) -> bool:
    whole = True
    for site in chosen:
        try:
            edit = edits.adding(sites.mcp_part(site, where), where, sites.mcp_topic(site))
            in_project = site.project is not None and within(edit.path, site.project)
            if in_project:
                _check_destination(edit, site)
            carry_out(edit, f"{AGENTS[site.agent].TITLE} (MCP)", where, dry_run=dry_run)
            if edit.old is None and not dry_run and not in_project:
                edit.path.chmod(0o600)  # Agents keep keys in these files.
        except SandgateError as error:
            complain(error)
            whole = False
    return whole


def offer_status_line(chosen: Sequence[Site], where: Folders, *, wanted: bool, dry_run: bool = False) -> None:
    """One that the user has is never replaced."""
    for site in chosen:
        part, title = sites.status_part(site, where), AGENTS[site.agent].TITLE
        if part is None:
            continue
        if sites.has_status_line(site, where):
            if wanted:
                say(f"{title} keeps the status line that it has. A script can call `sandgate status --line`.")
        elif wanted:
            edit = edits.adding(part, where, sites.STATUS_TOPIC)
            carry_out(edit, f"{title} (status line)", where, dry_run=dry_run)
        else:
            say(f"{title} has no status line. To show Sandgate there: sandgate install --status-line", "dim")


def carry_out(edit: Edit, title: str, where: Folders, *, dry_run: bool) -> None:
    if edit.new != edit.old and not dry_run:
        _check_quiet(edit)
    backup = None if dry_run else edits.apply(edit, where)
    if edit.new == edit.old:
        if edit.installs:
            say(f"{title}: {edit.path} is up to date")
    elif dry_run:
        say(f"{title}: would {'remove' if edit.new is None else 'write'} {edit.path}", "bold")
        # No context lines: the settings around may hold keys.
        old, new = (edits.decode(data or b"").expandtabs(4).splitlines() for data in (edit.old, edit.new))
        for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]:
            say(f"  {secrets.mask(line)}", {"+": "green", "-": "red"}.get(line[0], "dim"))
    else:
        verb = "removed" if edit.new is None else "wrote" if edit.installs else "took its entries out of"
        say(f"{title}: {verb} {edit.path}")
        if backup is not None:
            say(f"  Backup: {backup}", "dim")


def mention_path(where: Folders) -> None:
    if fix := launchers.path_fix(where, os.environ):
        say(f"{where.commands} is not on PATH. {fix}", "yellow")


def _check_quiet(edit: Edit) -> None:
    """A settings file that changes while a sandbox runs is taken for the sandbox's work, and put aside."""
    try:
        running = sessions.running()
    except SandgateError:
        return  # A broken daemon must not keep anyone from uninstalling.
    for session in running:
        if session["busy"] and within(edit.path, session["workspace"]):
            raise SandgateError(
                f"{edit.path} was left alone: a sandbox is running there. "
                f"Wait for it, or run `sandgate stop {session['id'][:12]}`"
            )


def _check_destination(edit: Edit, site: Site) -> None:
    """A cloned project's links must not choose where a file is made."""
    if site.project and edit.old is None and not within(os.path.realpath(edit.path), site.project):
        raise SandgateError(
            f"{edit.path} was left alone: a link leads out of the project. Make the file first"
        )
