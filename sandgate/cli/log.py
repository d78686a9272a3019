"""`sandgate log`."""

from datetime import datetime
from typing import Any

import click

from sandgate.cli import history, output
from sandgate.undo import reports
from sandgate.undo.reports import git_folder

_STATES = {"running": "running", "timed_out": "timed out", "abandoned": "killed", "lost": "killed"}
_WIDEST_COMMAND = 200


@click.command()
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), default=30, help="Show the last N; 0 for all.")
@click.option("--turns", "by_turn", is_flag=True, help="List the agents' turns, one for each prompt.")
@output.json_option
def log(limit: int, by_turn: bool, as_json: bool) -> None:
    """List this workspace's commands and edits with what they changed, oldest first."""
    root, found = history.find_root(), []
    if root is not None:
        with history.reading(root) as store:
            if by_turn:
                found = reports.of_turns(store, limit)
            elif as_json or not limit:
                found = reports.of_records(store, limit)
            else:
                found = reports.of_records_folded(store, limit)
    if as_json:
        output.print_json(found)
    elif not found:
        click.echo("No agent's prompt has begun a turn here." if by_turn else "No command has run here.")
    elif by_turn:
        output.print_table(("Turn", "Time", "Agent", "Records", "Changed", "Prompt"), map(_turn_row, found))
    else:
        output.print_table(("ID", "Time", "Verdict", "Status", "Changed", "Command"), map(_row, found))


def _turn_row(turn: dict[str, Any]) -> list[str]:
    ids = turn["records"]
    span = "-".join(map(str, sorted({*ids[:1], *ids[-1:]}))) or "-"
    changed = _extent(turn) + ([f"rewound by {turn['rewound_by']}"] if turn["rewound_by"] else [])
    return [str(turn["id"]), _time(turn), turn["agent"], span, ", ".join(changed) or "-", turn["prompt"]]


def _time(report: dict[str, Any]) -> str:
    started = datetime.fromtimestamp(report["started"])
    return started.strftime("%H:%M:%S" if started.date() == datetime.now().date() else "%b %d %H:%M")


def _row(record: dict[str, Any]) -> list[str]:
    kind, command = record["kind"], record["command"]
    command = command if len(command) <= _WIDEST_COMMAND else command[:_WIDEST_COMMAND] + "..."
    if kind in ("background", "outside"):
        command = f"(in the background of: {command})" if command else "(outside any sandbox)"
    if record.get("last_of", 1) > 1:
        command += f" last of {record['last_of']:,}; -n 0 lists all"
    return [
        str(record["id"]),
        _time(record),
        record["verdict"] or kind,
        _STATES.get(record["state"])
        or record["answer"]
        or ("-" if record["status"] is None else str(record["status"])),
        "not recorded"
        if kind == "unrecorded" and record["verdict"] == "edit"
        else "undo off"
        if kind == "unrecorded"
        else _changed(record),
        command,
    ]


def _extent(record: dict[str, Any]) -> list[str]:
    in_git = [
        change["path"].startswith("/") or bool(git_folder(change["path"])) for change in record["changes"]
    ]
    files = in_git.count(False)
    parts = [f"{files:,} file{'s' * (files > 1)}"] if files else []
    parts += [".git"] if any(in_git) else []
    parts += [f"{len(record['parts'])} other folder{'s' * (len(record['parts']) > 1)}"] * bool(
        record["parts"]
    )
    return parts


def _changed(record: dict[str, Any]) -> str:
    parts = _extent(record)
    if parts and not record["exact"] and record["kind"] == "command":
        beside = " ".join(map(str, record["overlaps"][:3]))
        parts += [f"overlaps {beside}" if beside else "by anyone"]
    parts += [f"undone by {record['undone_by']}"] if record["undone_by"] else []
    return ", ".join(parts) or "-"
