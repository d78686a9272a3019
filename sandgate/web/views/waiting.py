"""What only the user can settle: commands, held control files and refused hosts."""

import contextlib
import functools
import shlex
import time
from pathlib import Path

from sandgate.agents import approvals
from sandgate.agents.approvals import Ticket
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files, hosts
from sandgate.control import held
from sandgate.control.held import HeldChange
from sandgate.grants import Grant, store
from sandgate.grants.store import StoredGrant
from sandgate.network import refusals, rules
from sandgate.network.refusals import RefusedHost
from sandgate.policy import allowing
from sandgate.web import projects
from sandgate.web.visit import Page, Visit, blaming
from sandgate.workspace import locate
from sandgate.workspace.locate import Workspace

_COUNT_SECONDS = 5
_MOST_HELD = 50


def show(visit: Visit) -> Page:
    where = visit.folders
    _count_held.cache_clear()
    changes = _held(where)
    return Page(
        "waiting",
        {
            "tickets": [(ticket, _usual_prefix(ticket)) for ticket in _tickets(where)],
            "held": [(project, change, *_diff(where, change)) for project, change in changes[:_MOST_HELD]],
            "more_held": len(changes[_MOST_HELD:]),
            "refused": _refused(where),
        },
    )


def count(visit: Visit) -> int:
    where = visit.folders
    return (
        len(_tickets(where)) + _count_held(where, time.monotonic() // _COUNT_SECONDS) + len(_refused(where))
    )


def act(visit: Visit) -> str:
    match visit.text("about"):
        case "command":
            return _settle_command(visit)
        case "held":
            return _settle_held(visit)
        case "host":
            return _settle_host(visit)
    raise SandgateError("that form is not known. Load the page again")


def _settle_command(visit: Visit) -> str:
    with approvals.held(visit.folders) as known:
        ticket, choice = known.find(visit.text("id")), visit.text("choice")
        if choice == "once":
            ticket.approved = True
            return f"Approved for one use by {ticket.agent}. Tell it to run the command again."
        if choice == "session":
            with blaming(name := f"prefix-{ticket.id}"):
                words = known.approve_prefix(visit.text(name), ticket).words
            return f"Approved until the session ends: commands that start with `{shlex.join(words)}`"
        known.tickets.remove(ticket)
        return "Dismissed. The command stays refused."


def _settle_held(visit: Visit) -> str:
    project, ids = projects.chosen(visit), [visit.text("id")]
    if visit.text("choice") == "apply":
        return f"Applied the change to {', '.join(held.apply(visit.folders, project, ids))}"
    return f"Discarded the change to {', '.join(held.discard(visit.folders, project, ids))}"


def _settle_host(visit: Visit) -> str:
    where, wanted = visit.folders, (visit.text("host"), visit.text("root"))
    found = [one for one in refusals.listed(where) if (one.host, _hex(one.root)) == wanted]
    choice = visit.text("choice")
    if choice == "session":  # Another session may have been refused the same host since the row was shown.
        found = [one for one in found if one.session == visit.text("session")]
    if not found:
        raise SandgateError("that host is no longer waiting")
    grant = Grant("host", found[0].host)
    entry = {
        "session": StoredGrant(grant, "session", found[0].session),
        "project": StoredGrant(grant, "project", store.project_of(locate.at(Path(found[0].root)))),
        "always": StoredGrant(grant),
    }.get(choice)
    said = allowing.add(where, entry) if entry else f"Dismissed. {grant.name} stays closed."
    for one in found:
        refusals.remove(where, one)
    return said


def _hex(path: str) -> str:
    return bytes(Path(path)).hex()


def _tickets(where: Folders) -> list[Ticket]:
    with approvals.held(where) as known:
        return known.waiting()


def _usual_prefix(ticket: Ticket) -> str:
    """Empty where only one use can be approved."""
    return shlex.join(ticket.outside[0][:2]) if ticket.session and ticket.outside else ""


def _held(where: Folders) -> list[tuple[Workspace, HeldChange]]:
    """Worktrees of one repository list the same changes."""
    repositories = {one.repository_key: one for one in reversed(projects.listed(where))}
    found = [(one, change) for one in repositories.values() for change in held.changes(where, one)]
    return sorted(found, key=lambda pair: pair[1].path)


@functools.lru_cache(maxsize=1)
def _count_held(where: Folders, period: float) -> int:
    """Every page shows the count, and finding it syncs each project's private copies."""
    return len(_held(where))


def _diff(where: Folders, change: HeldChange) -> tuple[list[str], str]:
    """The lines, or else why they cannot be shown."""
    try:
        return held.diff(where, change)[2:], ""
    except SandgateError as error:
        return [], str(error)


def _refused(where: Folders) -> list[RefusedHost]:
    """One row for each host in a workspace: that of the last session that still lacks it."""
    rows: dict[tuple[str, str], RefusedHost] = {}
    for one in reversed(refusals.listed(where)):
        if (one.host, one.root) not in rows and Path(one.root).is_dir() and not _allowed(where, one):
            rows[one.host, one.root] = one
    return list(reversed(rows.values()))


def _allowed(where: Folders, refused: RefusedHost) -> bool:
    """It may have been, in a terminal."""
    root, (host, port) = Path(refused.root), hosts.entry(refused.host)
    with contextlib.suppress(SandgateError):
        config = store.widen(files.load(where, root), store.in_force(where, locate.at(root), refused.session))
        return any(entry.port in (None, port) for entry in rules.listed(config.network, host))
    return False
