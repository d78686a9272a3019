"""`sandgate approve`."""

import shlex
from dataclasses import asdict

import click

from sandgate import client
from sandgate.agents import approvals
from sandgate.agents.approvals import Ticket
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import output


@click.command()
@click.argument("ticket_id", metavar="[ID]", required=False)
@click.option(
    "--prefix",
    metavar="WORDS",
    help="Approve every command that starts with these words, until the agent's session ends.",
)
@output.json_option
def approve(ticket_id: str | None, prefix: str | None, as_json: bool) -> None:
    """Let a refused command run once. Without an ID, list those that wait.

    Type it in your own terminal: from an agent it is refused.
    """
    with approvals.held(folders.current()) as known:
        ticket = None if ticket_id is None else known.find(ticket_id)
        if prefix is not None:
            granted = known.approve_prefix(prefix, ticket or _last_session())
        elif ticket is not None:
            ticket.approved = True
    if prefix is not None:
        text = f"Approved until the session ends: commands that start with `{shlex.join(granted.words)}`"
        output.print_json(asdict(granted)) if as_json else click.echo(printable(text))
    elif ticket is None:
        _list(known.waiting(), as_json)
    elif as_json:
        output.print_json(asdict(ticket))
    else:
        click.echo(f"Approved for one use by {ticket.agent}. Tell it to run the command again.")
        rows = {"Command": ticket.command, "Folder": ticket.cwd, "Effect": ticket.reason}
        output.print_table(("", ""), rows.items())


def _last_session() -> str:
    session: str | None = client.call("conversation")
    if session is None:
        raise SandgateError("no agent is working in this project. Change to its folder, or give an ID")
    return session


def _list(waiting: list[Ticket], as_json: bool) -> None:
    if as_json:
        output.print_json(list(map(asdict, waiting)))
    elif not waiting:
        click.echo("No command is waiting.")
    else:
        rows = ([t.id, t.agent, output.ago(t.created), t.cwd, t.command] for t in waiting)
        output.print_table(("ID", "Agent", "Asked", "Folder", "Command"), rows)
