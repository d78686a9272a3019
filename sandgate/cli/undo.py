"""`sandgate undo` and `sandgate restore`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.base.text import printable
from sandgate.cli import history, output

_MOST_SHOWN = 40
_MOST_PASSED = 5
_force = click.option("--force", is_flag=True, help="Also overwrite files that were changed since.")


@click.command()
@click.argument("record", metavar="[ID]", type=history.record_id, required=False)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@_force
@output.json_option
def undo(record: int | None, yes: bool, force: bool, as_json: bool) -> None:
    """Revert one command: by default, the last that changed more than build output and is not undone."""
    request = {"root": str(history.root()), "force": force}
    answer = client.call("revert", **request, record=record, apply=yes)
    if not as_json:
        for passed in answer["passed"][:_MOST_PASSED]:
            click.echo(f"Passing over {passed['id']}: {passed['reason']}")
        _show_plan("Undo", answer)
    if record is None and not (answer["steps"] or answer["applied"] or as_json):
        click.echo("To undo an earlier command, name its id from `sandgate log`.")
    if not yes and answer["steps"]:
        if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
            _finish(
                answer,
                as_json,
                f"nothing was changed. To do this: sandgate undo {answer['id']}{' --force' * force} --yes",
            )
        click.confirm("Go ahead?", abort=True)
        planned, answer = (
            answer,
            client.call("revert", **request, record=answer["id"], apply=True, shown=answer["plan"]),
        )
        _show_reasons(
            "cannot", [one for one in answer["impossible"] if one not in planned["impossible"]], "red"
        )
    _finish(answer, as_json)


@click.command()
@click.argument("path")
@click.option(
    "--at", "record", metavar="ID", type=history.record_id, required=True, help="From `sandgate log`."
)
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@_force
@output.json_option
def restore(path: str, record: int, force: bool, as_json: bool) -> None:
    """Bring back one file or folder as it was before a command."""
    root = history.root()
    answer = client.call(
        "revert", root=str(root), record=record, path=_inside(root, path), force=force, apply=True
    )
    if not as_json:
        _show_plan("Restore from before", answer)
    _finish(answer, as_json)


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
    _show([(step["action"], step["path"], "") for step in answer["steps"]], None)
    if answer["step_count"] > len(answer["steps"]):
        click.echo(f"  {answer['step_count']:,} steps in all")
    _show_reasons("keep", answer["kept"], None)
    _show_reasons("refuse", answer["refused"], "yellow")
    _show_reasons("cannot", answer["impossible"], "red")


def _show_reasons(verb: str, items: list[dict[str, str]], colour: str | None) -> None:
    _show([(verb, item["path"], f": {item['reason']}") for item in items], colour)


def _show(items: list[tuple[str, str, str]], colour: str | None) -> None:
    lines: list[str] = []
    in_git: Counter[tuple[str, str, str]] = Counter()
    whole = {path for verb, path, _ in items if verb in ("remove", "bring back")}
    for verb, path, reason in items:
        if (top := history.git_folder(path)) and verb != "cannot":
            if top not in whole:
                in_git[verb if reason else "revert", top, reason] += 1
        else:
            lines.append(f"{verb:<11}{path or '.'}{reason}")
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN:,} more"]
    lines += [
        f"{verb:<11}{top} ({count:,} of its files){reason}" for (verb, top, reason), count in in_git.items()
    ]
    for line in lines:
        click.secho(f"  {printable(line)}", fg=None if os.environ.get("NO_COLOR") else colour)


def _finish(answer: dict[str, Any], as_json: bool, problem: str = "") -> None:
    """Exits with 1 unless all is as it was before the command."""
    if as_json:
        output.print_json(answer)
    elif answer["applied"] and answer["steps"]:
        extent = " in part" if answer["refused"] or answer["impossible"] else ""
        click.echo(f"Done{extent}. To take this back: sandgate undo {answer['undo_id']}")
    elif not (problem or answer["refused"] or answer["impossible"]):
        click.echo("There is nothing to change.")
    if not problem and answer["refused"]:
        fix = "To overwrite that too, add --force" if answer["forceable"] else "It is in use"
        problem = f"what was refused is left as it is. {fix}"
    if problem or answer["impossible"]:
        raise SandgateError(problem or "not everything could be brought back")
