"""`sandgate diff`. Agents may run it on the host, so it shows no more than a sandbox could see."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from sandgate.base import folders, secrets
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import history, output
from sandgate.config import files
from sandgate.policy.secret_files import is_secret
from sandgate.undo import selection, turns
from sandgate.undo.reports import describe
from sandgate.undo.store import Store
from sandgate.workspace import hidden, locate
from sandgate.workspace.snapshot import Change, FileState

_LARGEST = 1 << 20
_MOST_LINES = 20_000
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_NAMED_VALUE = re.compile(r"\s*(?:export )?[A-Za-z_][\w.-]{0,60}\s*[=:](?=\s*[^\s=])")
_QUOTED_SECRET = re.compile(r"""([\w-]{1,60})(["']?\s*[=:]\s*["'])[^"'\s]{8,}""")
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
        hides = _with_copies(store, _hider(patterns)) if patterns else lambda *_: False
        masks = _with_copies(store, is_secret)
        reports = (_report(store, path, change, hides, masks) for path, change in changes.items())
        if as_json:
            output.print_json(fields | {"changes": list(reports)})
        else:
            _print(title, fields, reports, changes)


def _of_record(store: Store, root: Path, number: int | None) -> _Subject:
    one = selection.last(store, locate.at(root)).record if number is None else store.choose(number)
    fields = {"id": one.id, "command": one.command, "uncovered": one.uncovered, "parts": one.parts}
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
        if not history.git_folder(report["path"]):
            remark = f" ({report['remark']})" if report["remark"] else ""
            click.secho(
                printable(f"{report['change']} {report['path'] or '.'}{remark}"), bold=True, color=colour
            )
            lines = [click.style(line, fg=_COLOURS.get(line[:1])) for line in report["diff"].splitlines()]
            if lines:
                click.echo("\n".join(lines), color=colour)
    for top, count in Counter(filter(None, map(history.git_folder, changes))).items():
        click.secho(f"modified {printable(top)} ({count:,} of git's own files)", bold=True, color=colour)
    for folder in fields["uncovered"]:
        click.secho(f"modified {printable(folder)} (not covered)", bold=True, color=colour)
    for folder in fields["parts"]:
        click.secho(f"modified {printable(folder)} (run `sandgate diff` there)", bold=True, color=colour)
    if not (changes or fields["uncovered"] or fields["parts"]):
        click.echo("It changed nothing.")


def _hider(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    matches = hidden.matcher(patterns)
    return lambda path: not path.startswith("/") and matches(path)


def _with_copies(store: Store, named: Callable[[str], bool]) -> Callable[[str, Change], bool]:
    """A command can move such a file by renaming its folder, so it is known by its content too."""
    contents = {entry.content for path, entry in store.entries() if named(path) and entry.size}
    for _, path, change in store.changes_since(0):
        if named(path):
            contents.update(entry.content for entry in change if entry and entry.size)
    return lambda path, change: named(path) or any(entry and entry.content in contents for entry in change)


def _report(
    store: Store,
    path: str,
    change: Change,
    hides: Callable[[str, Change], bool],
    masks: Callable[[str, Change], bool],
) -> dict[str, Any]:
    before, after = change
    remarks, text = [], ""
    if hides(path, change):
        remarks.append("hidden by sandbox.hide")
    else:
        if before and after and before.kind == after.kind and before.mode != after.mode:
            remarks.append(f"mode {before.mode:03o} -> {after.mode:03o}")
        if any(entry and entry.kind != "file" for entry in change):
            remarks.append(" -> ".join(dict.fromkeys(_kind(entry) for entry in change if entry)))
        if not path.startswith("/") and not history.git_folder(path):
            try:
                text = _text(store, path, change, masks(path, change))
            except SandgateError as error:
                remarks.append(str(error))
    return {"path": path, "change": describe(change), "remark": ", ".join(remarks), "diff": text}


def _kind(entry: FileState) -> str:
    if entry.kind == "link":
        return f"link to {os.fsdecode(entry.content)}"
    return entry.kind if entry.kind in ("file", "folder") else f"{entry.kind}: not covered"


def _text(store: Store, path: str, change: Change, secret: bool) -> str:
    """A unified diff that is safe to print. Raises SandgateError with what to say instead."""
    entries = [entry if entry and entry.kind == "file" else None for entry in change]
    if (
        any(entry and entry.kind == "large" for entry in change)
        or len({one and one.content for one in entries}) == 1
    ):
        return ""
    if any(entry and not entry.content for entry in entries):
        raise SandgateError("changed again before it could be read")
    sizes = " -> ".join(f"{entry.size:,}" for entry in entries if entry) + " bytes"
    if any(entry and entry.size > _LARGEST for entry in entries):
        raise SandgateError(sizes)
    sides = [store.blobs.read(entry.content) if entry else b"" for entry in entries]
    if any(b"\0" in data or data.count(b"\n") > _MOST_LINES for data in sides):
        raise SandgateError(sizes)
    secret |= any(b"PRIVATE KEY-----" in data for data in sides)
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", os.fsdecode(data)) for data in sides)
    names = [
        f"{side}/{printable(path)}" if entry else "/dev/null"
        for side, entry in zip("ab", entries, strict=True)
    ]
    lines = []
    for number, line in enumerate(difflib.unified_diff(old, new, names[0], names[1])):
        content = line.removesuffix("\n")
        if number > 1 and not line.startswith("@"):
            content = content[0] + _masked(content[1:], secret)
        lines.append("\t".join(map(printable, content.split("\t"))))
        lines += [] if line.endswith("\n") else ["\\ No newline at end of file"]
    return "".join(line + "\n" for line in lines)


def _masked(line: str, secret: bool) -> str:
    if secret:
        name = _NAMED_VALUE.match(line)
        return (name[0] if name else "") + "***" if line.strip() else line
    line = _QUOTED_SECRET.sub(lambda m: f"{m[1]}{m[2]}***" if secrets.secret_name(m[1]) else m[0], line)
    return secrets.mask(line) if secrets.secret_value(line) else line
