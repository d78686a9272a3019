"""`sandgate call`, typed on the host. It goes through a sandbox, so that there is one path to enforce."""

import sys

import click

from sandgate.api import Session
from sandgate.base.errors import SandgateError
from sandgate.base.text import note
from sandgate.cli import output


@click.command()
@click.argument("words", nargs=-1, metavar="[TOOL [NAME=VALUE]...]")
@click.option("--session", default="default", metavar="NAME", help="Whose tools and budget to use.")
@output.json_option
def call(words: tuple[str, ...], session: str, as_json: bool) -> None:
    """Run one of your host tools as sandboxed code would. Without a tool, list them."""
    try:
        result = Session(name=session).run(["sandgate", "call", *words, *["--json"] * as_json])
    except SandgateError as error:
        sys.stderr.buffer.write(note(str(error)))
        sys.exit(error.status)
    sys.stdout.buffer.write(result.stdout)
    sys.stderr.buffer.write(result.stderr + b"".join(map(note, result.notes)))
    sys.exit(result.status)
