"""Remote sandboxes that this daemon does not hold: paused, left by an earlier daemon, or strays."""

from collections.abc import Collection
from typing import Any

from sandgate.backends.remote import lease, state, strays, tickets
from sandgate.backends.remote.provider import KINDS
from sandgate.backends.remote.state import RemoteState
from sandgate.backends.remote.strays import Found
from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.protocol.request import Request
from sandgate.sessions.records import SessionRecord
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.workspace import locate


def search(known: Sessions, request: Request) -> tuple[list[Found], dict[str, str]]:
    """What the providers list, and why any of them could not be asked."""
    folders = known.folders.for_caller(request.env)
    workspace = locate.find(request.cwd, folders)
    found, faults, names = [], {}, strays.used(folders)
    try:
        config = files.load(folders, workspace.root if workspace else None)
    except SandgateError as error:
        return [], dict.fromkeys(names, str(error))
    for name in sorted({*names, config.sandbox.backend} & KINDS.keys()):
        try:
            found += strays.find(known.workspaces.workers, name, folders, config, request.env, {})
        except SandgateError as error:
            faults[name] = str(error)
    # A project may name another address, and the sandbox-api front end can only be asked for one session.
    for session in known.stored():
        sandbox = _state(session.record).sandbox
        if sandbox and session.record.backend not in faults and all(one.id != sandbox for one in found):
            found += _of(session, request, remembered=True)
    held = {_state(session.record).sandbox for session in known.running()}
    return [one for one in found if one.id not in held], faults


def describe(known: Sessions, found: Found) -> dict[str, Any]:
    records = (session.record for session in known.stored())
    record = next((one for one in records if _state(one).sandbox == found.id), None)
    return {
        "id": record.id if record else found.session,
        "name": record.name if record else "",
        "owner": record.owner if record else "",
        "workspace": record.workspace if record else "",
        "backend": found.access.name,
        "state": "stray" if record is None else "paused" if _state(record).paused else "detached",
        "sandbox": {"runtime": found.access.name, "id": found.id},
    }


def sweep(
    known: Sessions, request: Request, owners: Collection[SandboxSession] | None, stray: str | None
) -> list[str]:
    """End what is left of `owners`, or the stray with this id, or with neither all. Returns their ids."""
    found, faults = search(known, request)
    if owners is not None:
        keys, backends = {one.record.key for one in owners}, {one.record.backend for one in owners}
        found = [one for one in found if one.session in keys or (stray and one.session.startswith(stray))]
        faults = {name: fault for name, fault in faults.items() if name in backends}
    ended = []
    for one in found:
        name = describe(known, one)["id"]
        try:
            one.end(known.workspaces.workers, known.folders)
        except SandgateError as error:
            faults[one.access.name] = str(error)
            continue
        ended.append(name)
        for session in known.stored():
            if _state(session.record).sandbox == one.id and session.sandbox is None:
                session.record.memory.clear()
                session.save()
    for session in known.stored() if owners is None else owners:
        damaged = session.record.memory and not _state(session.record).sandbox
        if damaged and session.record.backend not in faults:
            session.record.memory.clear()
            session.save()
    if owners is None:
        for name in set(strays.used(known.folders)) - faults.keys():
            strays.none_left(known.folders, name)
    if owners is None and not faults:  # What is left is of sandboxes that expired.
        for key in tickets.stored(known.folders).keys() - {one.record.key for one in known.running()}:
            tickets.remove(known.folders, key)
    if faults:
        raise SandgateError(f"sandboxes may be left until their lifetime ends: {next(iter(faults.values()))}")
    return ended


def end_for(session: SandboxSession, request: Request) -> None:
    """After a reset, nothing may be left for the session to find again."""
    for found in _of(session, request, remembered=False):
        found.end(session.workspaces.workers, session.folders)


def _state(record: SessionRecord) -> RemoteState:
    """If it is damaged, the sandbox is found by its labels, as a stray is."""
    return state.parse_or(record.memory, RemoteState())


def _of(session: SandboxSession, request: Request, *, remembered: bool) -> list[Found]:
    try:
        policy = session.policy(request.env)
        labels = lease.session_labels(policy)
        return strays.find(
            session.workspaces.workers,
            session.record.backend,
            policy.folders,
            policy.config,
            request.env,
            labels,
        )
    except SandgateError:
        if remembered:
            return []
        raise
