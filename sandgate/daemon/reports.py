"""The daemon's side of `sandgate status`, `sessions`, `stop` and `snapshot`."""

import contextlib
import os
from typing import Any

from sandgate import __version__
from sandgate.base import secrets
from sandgate.base.errors import SandboxGone, SandgateError
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.workspace import locate


def status(known: Sessions, request: Request) -> dict[str, Any]:
    return {"pid": os.getpid(), "version": __version__}


def sessions(known: Sessions, request: Request) -> list[dict[str, Any]]:
    return [_describe(session) for session in known.running() if session.sandbox and session.sandbox.alive()]


def inspect(known: Sessions, request: Request) -> list[dict[str, Any]]:
    """As `sessions`, with each one's processes and published ports."""
    found = []
    for session in known.running():
        if (sandbox := session.sandbox) and sandbox.alive():
            with contextlib.suppress(SandboxGone, OSError):  # It has just ended.
                lines = sandbox.processes()
                processes = None if lines is None else [[pid, secrets.mask(lines[pid])] for pid in lines]
                ports = [port for one in session.middleware for port in one.ports()]
                found.append(_describe(session) | {"processes": processes, "ports": ports})
    return found


def elsewhere(known: Sessions, request: Request) -> dict[str, Any]:
    """The remote sandboxes that `sessions` leaves out, and the snapshots. This asks the providers."""
    from sandgate.sessions import leftovers, saved

    found, faults = leftovers.search(known, request)
    snapshots = saved.listing(known, request, thorough=False)
    return {
        "found": [leftovers.describe(known, one) for one in found] + snapshots["found"],
        "faults": list(dict.fromkeys([*faults.values(), *snapshots["faults"]])),
    }


def snapshot(known: Sessions, request: Request, **arguments: Any) -> object:
    from sandgate.sessions import saved

    if request.verb == "snapshot-list":
        return saved.listing(known, request)
    return (saved.save if request.verb == "snapshot-save" else saved.delete)(known, request, **arguments)


def stop(
    known: Sessions, request: Request, session: str | None = None, everything: bool = False
) -> list[str]:
    """End sandboxes: all, those of the caller's workspace, or the one with this id, id prefix or name."""
    workspace = locate.find(request.cwd, known.folders)
    chosen = known.stored()
    here = [s for s in chosen if (s.workspace.root == workspace.root if workspace else known.is_scratch(s))]
    if session is not None:
        matches = [s for s in here if s.record.name == session] or [
            s for s in chosen if s.record.name == session or (len(session) >= 4 and s.id.startswith(session))
        ]
        chosen = [s for s in matches if s.sandbox or s.record.memory] or matches[:1]
        if len(chosen) > 1:
            raise SandgateError(f"several sessions match {session!r}. Take an id from `sandgate sessions`")
    elif not everything:
        chosen = here
    remote = [s for s in chosen if s.backend.capabilities.outlives_daemon and (s.sandbox or s.record.memory)]
    spares = known.workspaces.spares.dismiss({s.id for s in chosen})
    # Spares go first, as a session may be waiting for one.
    chosen = sorted(chosen, key=lambda s: s.id not in known.workspaces.spares.spares)
    stopped = [s.id for s in chosen if s.end()]
    for spare in spares:
        spare.done.wait()
    stray = session if session is not None and not chosen and len(session) >= 4 else None
    if everything or remote or stray:
        from sandgate.sessions import leftovers

        stopped += leftovers.sweep(known, request, None if everything else remote, stray)
    if session is not None and not (chosen or stopped):
        raise SandgateError(f"no session matches {session!r}. Take an id from `sandgate sessions`")
    return list(dict.fromkeys(stopped))


def _describe(session: SandboxSession) -> dict[str, Any]:
    record, sandbox = session.record, session.sandbox
    return {
        "id": record.id,
        "name": record.name,
        "owner": record.owner,
        "workspace": record.workspace,
        "backend": record.backend,
        "created": record.created,
        "last_used": session.last_used,
        "state": session.workspaces.spares.state(record.id) or "running",
        "commands": session.commands,
        "busy": session.busy(),
        "sandbox": sandbox.identity() if sandbox else {},
        "supervised": any(one.knows_writers for one in session.middleware),
        "limits": {cap: how for one in session.middleware for cap, how in one.limits().items()},
    }
