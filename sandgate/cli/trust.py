"""`sandgate trust`."""

import os
import sys
from pathlib import Path

import click

from sandgate import control
from sandgate.base import folders, safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.config import files
from sandgate.control import held, messages
from sandgate.workspace import locate
from sandgate.workspace.locate import Workspace


@click.command()
@click.option("--git", "git_only", is_flag=True, help="Accept only the changes to git, not .sandgate.toml.")
@click.option(
    "--held", "review", is_flag=True, help="Only show what is held from the host, and offer to apply it."
)
@click.option(
    "--restore", multiple=True, metavar="ID", help="Only apply what is held or put aside under this id."
)
@click.option("--discard", multiple=True, metavar="ID", help="Only drop what is held under this id.")
@output.json_option
def trust(
    git_only: bool, review: bool, restore: tuple[str, ...], discard: tuple[str, ...], as_json: bool
) -> None:
    """Accept this project's .sandgate.toml, and the git remotes and hooks that a sandbox changed.

    The file may then loosen your settings, for as long as it stays as it is.
    """
    if review + bool(restore) + bool(discard) > 1:
        raise click.UsageError("give only one of --held, --restore and --discard")
    where = folders.current()
    workspace = locate.find(Path.cwd(), where)
    report: dict[str, object]
    if restore:
        paths = held.apply(where, workspace, restore)
        report, lines = {"restored": paths}, [f"Put it back in {path}." for path in paths]
    elif discard:
        paths = held.discard(where, workspace, discard)
        report, lines = {"discarded": paths}, [f"Discarded the change to {path}." for path in paths]
    elif workspace is None:
        raise SandgateError("this folder cannot be a workspace. Change to a project's folder")
    elif review:
        _review(where, workspace, as_json)
        return
    else:
        report, lines = _accept(where, workspace, git_only)
    if as_json:
        output.print_json(report)
    else:
        click.echo("\n".join(map(printable, lines)))


def _review(where: Folders, workspace: Workspace, as_json: bool) -> None:
    changes = held.changes(where, workspace)
    diffs, joint = [held.diff(where, change) for change in changes], held.joint_id(changes)
    if as_json:
        listed = [
            change.as_json() | {"diff": "\n".join(diff)} for change, diff in zip(changes, diffs, strict=True)
        ]
        output.print_json({"id": joint if changes else None, "held": listed})
        return
    screen = output.console()
    for change, diff in zip(changes, diffs, strict=True):
        screen.print(f"ID {change.id}", style="bold")
        for line in diff:
            screen.print(line, style={"+": "green", "-": "red"}.get(line[:1]))
    if not changes:
        screen.print("Nothing is held here.")
    elif sys.stdin.isatty() and click.confirm(
        "Apply all of this on the host, where programs will act on it?"
    ):
        held.apply(where, workspace, [change.id for change in changes])
        screen.print("Applied.")
    else:
        screen.print(f"Still held. To apply all of it: sandgate trust --restore {joint}")
        screen.print(f"To drop all of it: sandgate trust --discard {joint}")


def _accept(where: Folders, workspace: Workspace, git_only: bool) -> tuple[dict[str, object], list[str]]:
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
