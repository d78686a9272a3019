"""The text of `sandgate status --line`. The daemon makes it if one runs, and the CLI otherwise."""

from pathlib import Path

from sandgate.agents import approvals
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.control import held
from sandgate.workspace import locate


def text(folders: Folders, cwd: Path) -> str:
    """A fault is part of the line, since nobody would see standard error."""
    try:
        workspace = locate.find(cwd, folders)
        config = files.load(folders, workspace.root if workspace else None)
        counts = {
            "held": len(held.changes(folders, workspace)) if workspace else 0,
            "to approve": len(waiting(folders)),
        }
    except (SandgateError, OSError):
        return "sandgate: failing, see `sandgate status`"
    if not config.routing.enabled:
        return "sandgate: off"
    backend = [] if config.sandbox.backend == "local" else [config.sandbox.backend]
    shown = [f"{count} {what}" for what, count in counts.items() if count]
    return ", ".join(["sandgate: on", *backend, *shown])


def waiting(folders: Folders) -> list[approvals.Ticket]:
    with approvals.held(folders) as known:
        return [ticket for ticket in known.tickets if not ticket.approved]
