"""How `undo`, `restore` and `rewind` show a plan, ask about it and report its outcome."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.undo.reports import git_folder

_MOST_SHOWN = 40
force_option = click.option("--force", is_flag=True, help="Also overwrite files that were changed since.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def confirm(
    plan: dict[str, Any], as_json: bool, command: str, apply: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Ask, and return what `apply` does. With nobody to ask, exit and name the `command` that does it."""
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        finish(plan, as_json, f"nothing was changed. To do this: {command} --yes")
    click.confirm("Go ahead?", abort=True)
    answer = apply()
    _show_reasons("cannot", [one for one in answer["impossible"] if one not in plan["impossible"]], "red")
    return answer


def show(answer: dict[str, Any]) -> None:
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
        if (top := git_folder(path)) and verb != "cannot":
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


def finish(answer: dict[str, Any], as_json: bool, problem: str = "") -> None:
    """Exits with 1 unless all is as it was before."""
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
