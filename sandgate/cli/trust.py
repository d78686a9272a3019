"""`sandgate trust`."""

import os
from pathlib import Path

import click

from sandgate import control
from sandgate.base import folders, safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.config import files
from sandgate.control import aside, messages
from sandgate.workspace import locate


@click.command()
@click.option("--git", "git_only", is_flag=True, help="Accept only the changes to git, not .sandgate.toml.")
@click.option(
    "--restore", multiple=True, metavar="ID", help="Only put back what was put aside under this id."
)
@output.json_option
def trust(git_only: bool, restore: tuple[str, ...], as_json: bool) -> None:
    """Accept this project's .sandgate.toml, and the git remotes and hooks that a sandbox changed.

    The file may then loosen your settings, for as long as it stays as it is.
    """
    where = folders.current()
    report, lines = _restore(where, restore) if restore else _accept(where, git_only)
    if as_json:
        output.print_json(report)
    else:
        click.echo("\n".join(map(printable, lines)))


def _restore(where: Folders, ids: tuple[str, ...]) -> tuple[dict[str, object], list[str]]:
    paths = [aside.put_back(where, kept) for kept in ids]
    return {"restored": paths}, [f"Put it back in {path}." for path in paths]


def _accept(where: Folders, git_only: bool) -> tuple[dict[str, object], list[str]]:
    workspace = locate.find(Path.cwd(), where)
    if workspace is None:
        raise SandgateError("this folder cannot be a workspace. Change to a project's folder")
    path, lines = workspace.root / files.PROJECT_FILE, []
    items = control.unaccepted(where, workspace)
    pins = not git_only and (os.path.lexists(path) or not items)
    if pins:
        try:
            data = safefs.read(path)
        except OSError as error:
            raise SandgateError(
                f"nothing to trust: {path}: {error.strerror}. It must be a regular file"
            ) from None
        files.trust(where, workspace.root, data)
        lines.append(f"Trusted {path} until it changes. It holds:")
        lines += [f"  {line}" for line in files.decode(data, path).splitlines()]
    control.accept(where, workspace, items)
    changes = list(dict.fromkeys(messages.change(item, str(workspace.root)) for item in items))
    if changes:
        lines += ["Accepted what a sandbox changed:", *(f"  {change}" for change in changes)]
    report: dict[str, object] = {"trusted": str(path) if pins else None, "accepted": changes}
    return report, lines or ["No sandbox has changed a remote or hook here."]
