"""`sandgate host`."""

import os
import signal
import sys
from pathlib import Path

import click

from sandgate.base import folders
from sandgate.base.errors import Refused
from sandgate.base.text import note
from sandgate.config import files
from sandgate.routing.route import check_denied
from sandgate.workspace import locate


@click.command()
@click.option("-c", "--cmd", "command", required=True, metavar="COMMAND", help="A shell command.")
def host(command: str) -> None:
    """Run one command outside the sandbox. From an agent, this always asks you first."""
    where = folders.current()
    workspace = locate.find(Path.cwd(), where)
    try:
        check_denied(command, files.load(where, workspace.root if workspace else None))
    except Refused as error:
        click.echo(note(str(error)), err=True, nl=False)
        sys.exit(error.status)
    shell = os.environ.get("SHELL", "")
    if os.path.basename(shell) not in ("bash", "zsh") or not os.access(shell, os.X_OK):
        shell = "bash"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(shell, [shell, "-c", "--", command])
