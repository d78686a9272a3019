"""`sandgate with`, typed on the host. From an agent it is routed, and runs inside."""

import os

import click

from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.grants import calls, naming


@click.command("with")
@click.argument("names", metavar="GRANT[,GRANT]")
@click.option("-c", "--cmd", "command", required=True, metavar="COMMAND", help="A shell command.")
def with_grants(names: str, command: str) -> None:
    """Run a script in a sandbox of its own, with some of your logins. From an agent, this asks you first.

    \b
    fetch    read any git repository that you can
    push     push new commits and tags, without force or deletion
    forge    read and change the forge, as gh does
    publish  publish npm packages
    """
    where = folders.current()
    offer = calls.Offer(calls.new_id(), "", [calls.digest(command)], naming.logins(names))
    if not where.executor.exists():
        raise SandgateError(f"{where.executor} is missing. Run `sandgate install`")
    calls.offer(where, offer)
    os.execv(where.executor, [str(where.executor), "--grant", offer.id, "-c", command])
