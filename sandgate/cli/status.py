"""`sandgate status`."""

import os
from dataclasses import asdict
from pathlib import Path

import click

from sandgate import __version__, client
from sandgate.agents import status_line
from sandgate.base import folders
from sandgate.cli import allow, older, output, sessions
from sandgate.config import files
from sandgate.control import held, messages
from sandgate.grants import store
from sandgate.undo import gaps
from sandgate.workspace import journal, locate

_MOST_GRANTS = 6


@click.command()
@click.option("--line", is_flag=True, help="One short line, for a status line or a shell's prompt.")
@output.json_option
def status(line: bool, as_json: bool) -> None:
    """Show what applies in this folder."""
    if line and as_json:
        raise click.UsageError("--line does not go with --json")
    where = folders.current()
    outdated = client.older_daemon()
    if line:
        click.echo(status_line.text(where, Path.cwd()) + ", upgrade waits" * bool(outdated))
        return
    from sandgate.installer import sites

    workspace = locate.find(Path.cwd(), where)
    config = files.load(where, workspace.root if workspace else None)
    daemon = client.call("status") if client.daemon_running() else None
    running = sessions.running()
    history = journal.location(where, workspace.root) if workspace and config.undo.enabled else None
    coverage = gaps.report(history) if history else gaps.Report({}, {}, {})
    changes = held.changes(where, workspace) if workspace else []
    hooked = sites.hooked(os.environ, where, workspace.root if workspace else None)
    holders = {"", *(one["id"] for one in running if workspace and one["workspace"] == str(workspace.root))}
    holders.update([store.project_of(workspace)] if workspace else [])
    granted = [entry for entry in store.listed(where) if entry.holder in holders]
    waiting = status_line.waiting(where)
    report = {
        "version": __version__,
        "enabled": config.routing.enabled,
        "config": str(where.config_file),
        "workspace": workspace and str(workspace.root),
        "backend": config.sandbox.backend,
        "network": config.network.mode,
        "daemon": daemon,
        "sessions": running,
        "not_covered": coverage.uncovered(),
        "undo_warnings": list(coverage.warnings.values()),
        "held": [change.as_json() for change in changes],
        "agents": hooked,
        "guard_files": config.routing.guard_files,
        "grants": [allow.report(where, entry) for entry in granted],
        "waiting": list(map(asdict, waiting)),
    }
    if as_json:
        output.print_json(report)
        return
    here = sum(session["workspace"] == report["workspace"] for session in running)
    guarded = config.routing.enabled and config.routing.guard_files and not outdated
    rows = {
        "Version": __version__ + (f", but {older.notice(outdated)}" if outdated else ""),
        "Routing": "on" if config.routing.enabled else "off: commands run unsandboxed until `sandgate on`",
        "Agents": ", ".join(hooked) or "none has the hook: run `sandgate install`",
        "File tools": "guarded" if guarded else "not guarded",
        "Config": str(where.config_file),
        "Workspace": str(workspace.root) if workspace else "none: this folder cannot be one",
        "Backend": config.sandbox.backend,
        "Network": config.network.mode,
        "Daemon": f"running, pid {daemon['pid']}" if daemon else "starts when needed",
        "Sandboxes": f"{len(running)} running, {here} in this workspace",
    }
    names = [f"{one.grant.kind} {one.grant.name}" + f" ({one.scope})" * bool(one.holder) for one in granted]
    more = f" and {len(names) - _MOST_GRANTS} more: `sandgate allow --list`" * (len(names) > _MOST_GRANTS)
    rows["Grants"] = ", ".join(names[::-1][:_MOST_GRANTS]) + more or "none"
    gaps_found = [f"{gaps.some(paths)}: {why}" for why, paths in coverage.uncovered().items()]
    for name, lines in (("Not covered", gaps_found), ("Undo", list(coverage.warnings.values()))):
        if lines:
            rows[name] = "; ".join(lines)
    listed = [
        f"{change.action} {change.key + ' in ' if change.key else ''}"
        + messages.short(change.path, str(report["workspace"]))
        for change in changes
    ]
    rows["Held"] = f"{len(changes)}; `sandgate trust --held` shows the diff" if changes else "nothing"
    table = [*rows.items(), *(("", one) for one in listed)]
    table.append(("Waiting", f"{len(waiting)}; `sandgate approve ID` allows one" if waiting else "nothing"))
    output.print_table(("", ""), table + [("", f"{one.id} {one.command}") for one in waiting])
