"""`sandgate install`."""

import os
import sys
from pathlib import Path

import click

from sandgate import folders
from sandgate.errors import SandgateError
from sandgate.installer import edits, launchers, sites
from sandgate.installer.agents import AGENTS

agent_option = click.option(
    "--agent", "names", multiple=True, type=click.Choice(list(AGENTS)), help="This agent; may be repeated."
)


@click.command()
@agent_option
@click.option("--project", is_flag=True, help="For this project only, instead of for the user.")
def install(names: tuple[str, ...], project: bool) -> None:
    """Put the hook into every agent that is found, or into those named."""
    where, failed = folders.current(), False
    with edits.locked(where):
        launchers.write(where)
        chosen = names or sites.present(os.environ, where)
        for site in sites.of(chosen, os.environ, where, Path.cwd() if project else None):
            try:
                for edit in [edits.adding(part, where) for part in AGENTS[site.agent].parts(site, where)]:
                    edits.apply(edit, where)
                    click.echo(f"{AGENTS[site.agent].TITLE}: {edit.path}")
                sites.remember(site, where, installed=True)
            except SandgateError as error:
                click.echo(f"sandgate: {error}", err=True)
                failed = True
    sys.exit(failed)
