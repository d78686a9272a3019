"""The workspaces that the page offers, and reading their histories."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.undo import heartbeat
from sandgate.undo.store import Store
from sandgate.web.visit import Visit
from sandgate.workspace import journal, locate
from sandgate.workspace.locate import Workspace


def listed(folders: Folders) -> list[Workspace]:
    """The one that `sandgate ui` was started in, then those with a history, the last used first."""
    readings = filter(None, map(heartbeat.read, (folders.state / "history").glob("*")))
    found = [one.workspace for one in sorted(readings, key=lambda one: -one.time)]
    with contextlib.suppress(FileNotFoundError):
        if here := locate.find(Path.cwd(), folders):
            has_history = journal.location(folders, here.root).is_dir()
            found.insert(0 if has_history else len(found), here)
    return list({one.root: one for one in found if one.root.is_dir()}.values())


def chosen(visit: Visit) -> Workspace:
    for one in listed(visit.folders):
        if visit.text("project") in ("", one.key):
            return one
    raise SandgateError("that project is gone. Choose another under Activity")


@contextlib.contextmanager
def history(visit: Visit, project: Workspace) -> Iterator[tuple[Store, str]]:
    """The store, and why it may be behind, if it may."""
    place, warning = journal.location(visit.folders, project.root), ""
    if not place.is_dir():
        raise SandgateError(f"no command has run in {project.root}")
    try:
        if not visit.polling:
            client.call("history", root=str(project.root))
        elif _has_news(place / journal.FILE) and client.daemon_running():
            client.call("journal", root=str(project.root))
    except SandgateError as error:
        warning = f"The latest changes may be missing: {error}"
    try:
        with contextlib.closing(Store(place)) as store:
            yield store, warning
    except sqlite3.Error as error:
        raise SandgateError(
            f"cannot read the history in {place}: {error}. Free some room, or remove it"
        ) from None


def _has_news(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0
