"""The second half of install.sh, run by the new environment: it takes over from the old, and proves itself.

Each step is atomic and leaves a working whole, and the old environment goes last. A command that is running
is never stopped: see older.py.
"""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from sandgate import client
from sandgate.base import folders, safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.cli import install as cli
from sandgate.cli import older, sessions
from sandgate.cli.main import run
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site
from sandgate.installer import demonstration, edits, sites
from sandgate.installer.private_environment import FOLDER

_PATIENCE_SECONDS = 10
_PROOF_STATE = "proof"


@click.command()
@click.option("--agent", "names", multiple=True)
@click.option("--yes", is_flag=True)
@click.option("--force", is_flag=True)
def switch(names: tuple[str, ...], yes: bool, force: bool) -> None:
    where, new = folders.current(), Path(sys.prefix)
    with edits.locked(where):
        try:
            cli.install_commands(where, force=force)
        except SandgateError:
            shutil.rmtree(new, ignore_errors=True)
            raise
        _point_to(new, where)
    switched = _end_old_daemon()
    _remove_unused(new, where)
    if not cli.prepare_sandbox(where, yes=yes):
        raise SandgateError("no agent's settings were changed. Mend that, then run install.sh again")
    with edits.locked(where):
        cli.seed_hosts(where)
    with contextlib.nullcontext() if switched else _second_daemon(where):
        demonstration.show(where, os.environ, cli.say)  # First: a broken hook would block the agent.
    chosen = sites.of(names or sites.present(os.environ, where), os.environ, where, None)
    earlier = [site for site in sites.remembered(where) if site.agent in (names or AGENTS)]
    chosen += [site for site in earlier if site not in chosen and sites.has_entries(site, where)]
    chosen = chosen if switched else _without_busy_projects(chosen)
    with edits.locked(where):
        whole = cli.install_hooks(chosen, where)
    if whole:
        cli.offer_status_line(chosen, where, wanted=False)
    cli.mention_path(where)
    if not whole:
        raise SandgateError("an agent's settings were left alone, as said above. Then run `sandgate install`")
    if version := client.older_daemon():
        cli.say(f"Sandgate is installed, but {older.notice(version)}.", "bold yellow")
        return
    if not switched:
        cli.say("A command is running, so its daemon stays until it has been idle for ten minutes.", "yellow")
    cli.say("Sandgate is installed. `sandgate doctor` checks it at any time.", "bold green")


def _point_to(new: Path, where: Folders) -> None:
    draft = where.data / ".current.draft"
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path(FOLDER, new.name))
    draft.replace(where.data / "current")


def _end_old_daemon() -> bool:
    """Between commands. One that goes on for long is worth more than a prompt switch."""
    deadline, told = time.monotonic() + _PATIENCE_SECONDS, False
    was_running = client.daemon_running()
    while not client.shut_down(if_idle=True):
        if time.monotonic() > deadline:
            return False
        if not told:
            cli.say("Waiting for a running command to end")
        told = True
        time.sleep(0.1)
    if was_running:
        cli.say(
            "The old daemon has ended. If a local sandbox had a server in the background, start it again."
        )
    return True


@contextlib.contextmanager
def _second_daemon(where: Folders) -> Iterator[None]:
    """The proof must run the new code, so it gets a state folder of its own."""
    os.environ["SANDGATE_STATE"] = str(where.state / _PROOF_STATE)
    try:
        client.shut_down()  # A killed installer's.
        yield
    finally:
        client.shut_down()
        os.environ["SANDGATE_STATE"] = str(where.state)
        with contextlib.suppress(OSError), safefs.PrivateFolder(where.state) as state:
            safefs.remove_tree(_PROOF_STATE, state.fd)


def _without_busy_projects(chosen: list[Site]) -> list[Site]:
    """A project's settings cannot be edited while a sandbox runs there. Their entries still work."""
    busy = [session["workspace"] for session in sessions.running() if session["busy"]]
    later = [site for site in chosen if site.project and any(within(site.project, top) for top in busy)]
    for site in later:
        then = f"sandgate install --project --agent {site.agent}"
        cli.say(
            f"{site.project} keeps its entries while a command runs there. Later, run `{then}`.", "yellow"
        )
    return [site for site in chosen if site not in later]


def _remove_unused(new: Path, where: Folders) -> None:
    """A running MCP server still imports from its environment, which then stays until the next upgrade."""
    running = b""
    for process in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            running += process.read_bytes()
    for old in (where.data / FOLDER).iterdir():
        if old.name != new.name and os.fsencode(f"{FOLDER}/{old.name}/") not in running:
            shutil.rmtree(old, ignore_errors=True)


if __name__ == "__main__":
    run(switch)
