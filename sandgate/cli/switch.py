"""`sandgate on` and `sandgate off`."""

from pathlib import Path

import click

from sandgate import client
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.config import files
from sandgate.workspace import locate


@click.command()
@output.json_option
def on(as_json: bool) -> None:
    """Route agents' commands again."""
    _switch(True, as_json)


@click.command()
@output.json_option
def off(as_json: bool) -> None:
    """Leave every agent's commands alone, until `sandgate on`."""
    _switch(False, as_json)


def _switch(enabled: bool, as_json: bool) -> None:
    where = folders.current()
    files.put(where, {"routing.enabled": enabled})
    workspace = locate.find(Path.cwd(), where)
    try:
        here = files.load(where, workspace.root if workspace else None).routing.enabled
        catch = "" if here == enabled else f"this project's {files.PROJECT_FILE} overrides that"
        if not here:
            client.call("status")  # It is the daemon that tells the hook, so a hung one is replaced now.
    except SandgateError as error:
        here, catch = True, f"commands stay blocked here: {error}"
    if as_json:
        output.print_json({"enabled": enabled, "enabled_here": here})
    else:
        state = "on" if enabled else "off: agents' commands run unsandboxed until `sandgate on`"
        click.echo(printable(f"Sandgate is {state}" + (f". But {catch}." if catch else ".")))
