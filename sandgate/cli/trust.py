"""`sandgate trust`."""

from pathlib import Path

import click

from sandgate import folders, safefs
from sandgate.cli import output
from sandgate.config import files
from sandgate.errors import SandgateError
from sandgate.text import printable
from sandgate.workspace import locate


@click.command()
@output.json_option
def trust(as_json: bool) -> None:
    """Let this project's .sandgate.toml loosen your settings, for as long as it stays as it is."""
    where = folders.current()
    workspace = locate.find(Path.cwd(), where)
    if workspace is None:
        raise SandgateError("this folder cannot be a workspace. Change to a project's folder")
    path = workspace.root / files.PROJECT_FILE
    try:
        data = safefs.read(path)
    except OSError as error:
        raise SandgateError(
            f"nothing to trust: {path}: {error.strerror}. It must be a regular file"
        ) from None
    files.trust(where, workspace.root, data)
    if as_json:
        output.print_json({"trusted": str(path)})
        return
    click.echo(f"Trusted {printable(str(path))} until it changes. It holds:")
    for line in data.decode("utf-8-sig", "replace").splitlines():
        click.echo(f"  {printable(line)}")
