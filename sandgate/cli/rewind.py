"""`sandgate rewind`."""

import functools
from typing import Any

import click

from sandgate import client
from sandgate.base.text import printable
from sandgate.cli import history, output, plans

_MOST_SHOWN = 20


@click.command()
@click.argument("turn", metavar="[TURN]", type=history.turn_id, required=False)
@plans.yes_option
@plans.force_option
@output.json_option
def rewind(turn: int | None, yes: bool, force: bool, as_json: bool) -> None:
    """Take back all that the agent did from a turn on: by default, from its last that changed anything.

    Edits, commands, new files and commits go back in one step, and your own changes stay. `sandgate log
    --turns` lists the turns.
    """
    request: dict[str, Any] = {"root": str(history.root()), "force": force}
    answer = client.call("rewind", **request, turn=turn, apply=yes)
    if not as_json:
        _show(answer)
    if not yes and answer["steps"]:
        apply = functools.partial(
            client.call, "rewind", **request, turn=answer["turn"], apply=True, shown=answer["plan"]
        )
        answer = plans.confirm(
            answer, as_json, f"sandgate rewind {answer['turn']}{' --force' * force}", apply
        )
    if turn is None and not (answer["steps"] or answer["applied"] or as_json):
        click.echo("To go further back, name a turn from `sandgate log --turns`.")
    plans.finish(answer, as_json)


def _show(answer: dict[str, Any]) -> None:
    first, *later = answer["turns"]
    click.secho(f"Rewind to before turn {first['id']}: {printable(first['prompt'])}", bold=True)
    _lines([f"and turn {one['id']}: {one['prompt']}" for one in later])
    if doubtful := ", ".join(map(str, answer["doubtful"])):
        click.echo(
            f"  It is not known who wrote during record {doubtful}, so your own edits may be among these."
        )
    plans.show(answer)
    _lines(
        [
            f"{'keep':<11}turn {one['id']}, of another conversation: {one['prompt']}"
            for one in answer["other_turns"]
        ]
    )
    if answer["irreversible"]:
        click.secho("A rewind cannot take back:", bold=True)
        _lines([f"{one['command'][:200]}: {one['reason']}" for one in answer["irreversible"]])


def _lines(lines: list[str]) -> None:
    for line in lines[:_MOST_SHOWN]:
        click.echo(f"  {printable(line)}")
    if len(lines) > _MOST_SHOWN:
        click.echo(f"  and {len(lines) - _MOST_SHOWN:,} more, which --json lists")
