"""`sandgate undo` and `sandgate restore`."""

import functools
import os
from pathlib import Path
from typing import Any

import click

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.base.text import printable
from sandgate.cli import history, output, plans

_MOST_PASSED = 5


@click.command()
@click.argument("record", metavar="[ID]", type=history.record_id, required=False)
@plans.yes_option
@plans.force_option
@output.json_option
def undo(record: int | None, yes: bool, force: bool, as_json: bool) -> None:
    """Revert one command or edit: by default, the last not undone that changed more than build output."""
    request: dict[str, Any] = {"root": str(history.root()), "force": force}
    answer = client.call("revert", **request, record=record, apply=yes)
    if not as_json:
        for passed in answer["passed"][:_MOST_PASSED]:
            click.echo(f"Passing over {passed['id']}: {passed['reason']}")
        _show_plan("Undo", answer)
    if record is None and not (answer["steps"] or answer["applied"] or as_json):
        click.echo("To undo an earlier command, name its id from `sandgate log`.")
    if not yes and answer["steps"]:
        apply = functools.partial(
            client.call, "revert", **request, record=answer["id"], apply=True, shown=answer["plan"]
        )
        answer = plans.confirm(answer, as_json, f"sandgate undo {answer['id']}{' --force' * force}", apply)
    plans.finish(answer, as_json)


@click.command()
@click.argument("path")
@click.option(
    "--at", "record", metavar="ID", type=history.record_id, required=True, help="From `sandgate log`."
)
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@plans.force_option
@output.json_option
def restore(path: str, record: int, force: bool, as_json: bool) -> None:
    """Bring back one file or folder as it was before a command."""
    root = history.root()
    answer = client.call(
        "revert", root=str(root), record=record, path=_inside(root, path), force=force, apply=True
    )
    if not as_json:
        _show_plan("Restore from before", answer)
    plans.finish(answer, as_json)


def _inside(root: Path, given: str) -> str:
    """By name where that leads into the workspace, since a command may have put links on the way."""
    path = os.path.normpath(history.here() / given)
    if not within(path, root):
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if not given or not within(path, root):
        raise SandgateError(f"{given!r} is not a path in the workspace {root}. Name one that is")
    return path[len(str(root)) + 1 :]


def _show_plan(verb: str, answer: dict[str, Any]) -> None:
    command = answer["command"][:200] or "changes between commands"
    prefix = "background processes of " if answer["kind"] == "background" and answer["command"] else ""
    click.secho(f"{verb} {answer['id']}: {prefix}{printable(command)}", bold=True)
    if answer["kind"] == "command" and not answer["exact"] and answer["steps"]:
        click.echo("  It is not known who wrote, so this is all that changed while it ran.")
    plans.show(answer)
