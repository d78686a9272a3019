"""`sandgate snapshot`."""

from typing import Any

import click

from sandgate import client
from sandgate.base.text import printable
from sandgate.cli import output


@click.group()
def snapshot() -> None:
    """Save a remote sandbox, so that `sandbox_exec --from NAME` can start others from it."""


@snapshot.command()
@click.argument("name")
@output.json_option
def save(name: str, as_json: bool) -> None:
    """Save this workspace's running remote sandbox, in place of any snapshot of that name."""
    saved = client.call("snapshot-save", name=name)
    if as_json:
        output.print_json(saved)
    else:
        source = f"the {saved['backend']} sandbox of session {printable(saved['session'])}"
        click.echo(f"Saved {source}. Start from it with `sandbox_exec --from {name}`.")


@snapshot.command("list")
@output.json_option
def list_snapshots(as_json: bool) -> None:
    """List the snapshots of every workspace."""
    answer = client.call("snapshot-list")
    for fault in answer["faults"]:
        click.echo(f"sandgate: strays may be missing from the list: {printable(fault)}", err=True)
    if as_json:
        output.print_json(answer["found"])
    elif not answer["found"]:
        click.echo("There is no snapshot.")
    else:
        output.print_table(("ID", "Name", "Backend", "Saved", "Workspace"), map(_row, answer["found"]))


def _row(saved: dict[str, Any]) -> list[str]:
    kind = saved["state"].removesuffix("snapshot").strip()
    name = f"{saved['name']} ({kind})".strip() if kind else saved["name"]
    when = output.ago(saved["created"]) if saved["created"] else ""
    return [saved["id"], name, saved["backend"], when, saved["workspace"]]


@snapshot.command()
@click.argument("name")
@output.json_option
def delete(name: str, as_json: bool) -> None:
    """Delete this workspace's snapshot of that name, or any by its id."""
    answer = client.call("snapshot-delete", name=name)
    if as_json:
        output.print_json(answer)
    elif answer["deleted"]:
        click.echo("Deleted the snapshot.")
    else:
        click.echo("A sandbox still uses the snapshot. It is deleted when the last such one is stopped.")
