"""`sandgate diff`. Agents may run it on the host, so it shows no more than a sandbox could see."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import history, output
from sandgate.config import files
from sandgate.undo import selection, turns
from sandgate.undo.diffs import Differ, FileDiff
from sandgate.undo.importance import Ranking
from sandgate.undo.reports import git_folder
from sandgate.undo.store import Store
from sandgate.workspace import locate
from sandgate.workspace.snapshot import Change

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_Subject = tuple[str, dict[str, Any], dict[str, Change]]
"""A title, the keys for `--json`, and the changes."""


@click.command()
@click.argument("record", metavar="[ID]", type=history.record_id, required=False)
@click.option("--turn", metavar="TURN", type=history.turn_id, help="From `sandgate log --turns`.")
@output.json_option
def diff(record: int | None, turn: int | None, as_json: bool) -> None:
    """Show what a command, an edit or a turn changed: by default, the last that changed anything."""
    if record is not None and turn is not None:
        raise SandgateError("name a record or a turn, not both")
    root = history.root()
    patterns = files.load(folders.current(), root).sandbox.hide
    with history.reading(root) as store:
        title, fields, changes = _of_record(store, root, record) if turn is None else _of_turn(store, turn)
        differ = Differ(store, patterns)
        reports = (_report(differ.of(path, change)) for path, change in changes.items())
        if as_json:
            output.print_json(fields | {"changes": list(reports)})
        else:
            _print(title, fields, reports, changes)


def _of_record(store: Store, root: Path, number: int | None) -> _Subject:
    ranking = Ranking(locate.at(root), folders.current())
    one = selection.last(store, ranking).record if number is None else store.choose(number)
    fields = {"id": one.id, "command": one.command, "uncovered": one.uncovered, "parts": one.parts}
    fields |= {"held": one.held} if one.held else {}
    return f"{one.id}: {one.command or 'between commands'}", fields, selection.work_of(store, one).changes


def _of_turn(store: Store, number: int) -> _Subject:
    turn = turns.choose(store, number)
    records = turns.records(store, turn)
    fields = {
        "turn": turn.id,
        "prompt": turn.label,
        "uncovered": sorted({folder for one in records for folder in one.uncovered}),
        "parts": sorted({*turn.parts, *(folder for one in records for folder in one.parts)}),
    }
    return f"Turn {turn.id}: {turn.label}", fields, turns.changes(store, records)


def _print(
    title: str, fields: dict[str, Any], reports: Iterator[dict[str, Any]], changes: Mapping[str, Change]
) -> None:
    colour = False if os.environ.get("NO_COLOR") else True if os.environ.get("FORCE_COLOR") else None
    click.secho(printable(title), fg="yellow", color=colour)
    for report in reports:
        if not git_folder(report["path"]):
            remark = f" ({report['remark']})" if report["remark"] else ""
            click.secho(
                printable(f"{report['change']} {report['path'] or '.'}{remark}"), bold=True, color=colour
            )
            lines = [click.style(line, fg=_COLOURS.get(line[:1])) for line in report["diff"].splitlines()]
            if lines:
                click.echo("\n".join(lines), color=colour)
    for top, count in Counter(filter(None, map(git_folder, changes))).items():
        click.secho(f"modified {printable(top)} ({count:,} of git's own files)", bold=True, color=colour)
    for folder in fields["uncovered"]:
        click.secho(f"modified {printable(folder)} (not covered)", bold=True, color=colour)
    for folder in fields["parts"]:
        remark = "outside the workspace" if os.path.isfile(folder) else "run `sandgate diff` there"
        click.secho(f"modified {printable(folder)} ({remark})", bold=True, color=colour)
    for path in fields.get("held", ()):
        click.secho(
            f"modified {printable(path)} (held: see `sandgate trust --held`)", bold=True, color=colour
        )
    if not (changes or fields["uncovered"] or fields["parts"] or "held" in fields):
        click.echo("It changed nothing.")


def _report(file: FileDiff) -> dict[str, Any]:
    text = "".join(f"{line.sign}{line.text}\n" for line in file.lines())
    if text:
        text = f"--- {file.names[0]}\n+++ {file.names[1]}\n{text}"
    return {"path": file.path, "change": file.change, "remark": file.remark, "diff": text}
