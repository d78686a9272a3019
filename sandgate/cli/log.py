"""`sandgate log`."""

from datetime import datetime
from typing import Any

import click

from sandgate.cli import history, output
from sandgate.undo.store import Record, Store

_STATES = {"running": "running", "timed_out": "timed out", "abandoned": "killed", "lost": "killed"}
_WIDEST_COMMAND = 200


@click.command()
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), default=30, help="Show the last N; 0 for all.")
@output.json_option
def log(limit: int, as_json: bool) -> None:
    """List this workspace's commands and what they changed, oldest first."""
    root, found = history.find_root(), []
    if root is not None:
        with history.reading(root) as store:
            where = "kind != 'outside' OR state = 'listed'"
            found = [_report(store, one) for one in store.records(where, order="id DESC", limit=limit or -1)][
                ::-1
            ]
    if as_json:
        output.print_json(found)
    elif not found:
        click.echo("No command has run here.")
    else:
        output.print_table(("ID", "Time", "Verdict", "Status", "Changed", "Command"), map(_row, found))


def _report(store: Store, record: Record) -> dict[str, Any]:
    changes = store.changes(record.id)
    return {
        "id": record.id,
        "kind": record.kind,
        "command": record.command,
        "session": record.session,
        "verdict": record.verdict or None,
        "state": record.state if record.kind in ("command", "unrecorded", "undo") else None,
        "status": record.status,
        "started": record.started,
        "ended": record.ended,
        "changes": [{"path": path, "change": history.describe(change)} for path, change in changes.items()],
        "overlaps": [other.id for other in store.overlapping(record)],
        "undone_by": record.undone_by,
        "exact": bool(record.exact),
        "conflicts": sorted(store.conflicts(record.id).keys() & changes.keys()),
        "parts": record.parts,
    }


def _row(record: dict[str, Any]) -> list[str]:
    started, kind = datetime.fromtimestamp(record["started"]), record["kind"]
    command = record["command"]
    command = command if len(command) <= _WIDEST_COMMAND else command[:_WIDEST_COMMAND] + "..."
    if kind in ("background", "outside"):
        command = f"(in the background of: {command})" if command else "(outside any sandbox)"
    return [
        str(record["id"]),
        started.strftime("%H:%M:%S" if started.date() == datetime.now().date() else "%b %d %H:%M"),
        record["verdict"] or kind,
        _STATES.get(record["state"]) or ("-" if record["status"] is None else str(record["status"])),
        "undo off" if kind == "unrecorded" else _changed(record),
        command,
    ]


def _changed(record: dict[str, Any]) -> str:
    in_git = [
        change["path"].startswith("/") or bool(history.git_folder(change["path"]))
        for change in record["changes"]
    ]
    files = in_git.count(False)
    parts = [f"{files:,} file{'s' * (files > 1)}"] if files else []
    parts += [".git"] if any(in_git) else []
    parts += [f"{len(record['parts'])} other folder{'s' * (len(record['parts']) > 1)}"] * bool(
        record["parts"]
    )
    if parts and not record["exact"] and record["kind"] == "command":
        beside = " ".join(map(str, record["overlaps"][:3]))
        parts += [f"overlaps {beside}" if beside else "by anyone"]
    parts += [f"undone by {record['undone_by']}"] if record["undone_by"] else []
    return ", ".join(parts) or "-"
