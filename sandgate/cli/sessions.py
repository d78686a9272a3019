"""`sandgate sessions` and `sandgate stop`."""

from typing import Any

import click

from sandgate import client
from sandgate.base import folders
from sandgate.base.errors import ConfigError
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.config import files


def running() -> list[dict[str, Any]]:
    return list(client.call("sessions")) if client.daemon_running() else []


@click.command()
@output.json_option
def sessions(as_json: bool) -> None:
    """List the running sandboxes, and what else is kept at a provider: paused, left over or saved."""
    found = running() + _elsewhere()
    if as_json:
        output.print_json(found)
    elif not found:
        click.echo("No sandbox is running.")
    else:
        output.print_table(("ID", "Owner", "Name", "Backend", "Used", "Workspace"), map(_row, found))


def _elsewhere() -> list[dict[str, Any]]:
    where = folders.current()
    try:
        remote = files.load(where).sandbox.backend != "local"
    except ConfigError:
        remote = False
    if not (remote or (where.state / "providers").exists()):
        return []
    answer = client.call("elsewhere")
    for fault in answer["faults"]:
        click.echo(f"sandgate: strays may be missing from the list: {printable(fault)}", err=True)
    return list(answer["found"])


def _row(session: dict[str, Any]) -> list[str]:
    used = session.get("state", "running")
    if used == "running":
        used = "busy" if session["busy"] else output.ago(session["last_used"])
    return [
        session["id"][:12],
        session["owner"],
        session["name"],
        session["backend"],
        used,
        session["workspace"],
    ]


@click.command()
@click.argument("session", required=False)
@click.option("--all", "everything", is_flag=True, help="End every sandbox.")
@output.json_option
def stop(session: str | None, everything: bool, as_json: bool) -> None:
    """End one sandbox, by id or name, or else this workspace's."""
    if session is not None and everything:
        raise click.UsageError("give a session or --all, not both")
    stopped = client.call("stop", session=session, everything=everything)
    if as_json:
        output.print_json({"stopped": stopped})
    else:
        click.echo(f"Stopped {len(stopped)} sandbox{'' if len(stopped) == 1 else 'es'}.")
