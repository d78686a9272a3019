"""`sandgate status`."""

from pathlib import Path

import click

from sandgate import __version__, client
from sandgate.base import folders
from sandgate.cli import output, sessions
from sandgate.config import files
from sandgate.control import held, messages
from sandgate.undo import gaps
from sandgate.workspace import journal, locate


@click.command()
@output.json_option
def status(as_json: bool) -> None:
    """Show what applies in this folder."""
    where = folders.current()
    workspace = locate.find(Path.cwd(), where)
    config = files.load(where, workspace.root if workspace else None)
    daemon = client.call("status") if client.daemon_running() else None
    running = sessions.running()
    history = journal.location(where, workspace.root) if workspace and config.undo.enabled else None
    coverage = gaps.report(history) if history else gaps.Report({}, {}, {})
    changes = held.changes(where, workspace) if workspace else []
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
    }
    if as_json:
        output.print_json(report)
        return
    here = sum(session["workspace"] == report["workspace"] for session in running)
    rows = {
        "Version": __version__,
        "Routing": "on" if config.routing.enabled else "off: commands run unsandboxed until `sandgate on`",
        "Config": str(where.config_file),
        "Workspace": str(workspace.root) if workspace else "none: this folder cannot be one",
        "Backend": config.sandbox.backend,
        "Network": config.network.mode,
        "Daemon": f"running, pid {daemon['pid']}" if daemon else "starts when needed",
        "Sandboxes": f"{len(running)} running, {here} in this workspace",
    }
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
    output.print_table(("", ""), [*rows.items(), *(("", line) for line in listed)])
