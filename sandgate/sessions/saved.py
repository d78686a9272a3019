"""The daemon's side of `sandgate snapshot`."""

import functools
from pathlib import Path
from typing import Any

from sandgate.backends.remote import capabilities, gateway, saving, snapshots, state, strays
from sandgate.backends.remote.credentials import Credentials
from sandgate.backends.remote.provider import KINDS
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.backends.remote.snapshots import SavedSandbox
from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession

_NONE_RUNNING = "this workspace has no remote sandbox to save. Set one up with `sandbox_exec --keep-alive`"


def save(
    known: Sessions, request: Request, name: str, session: str | None = None, workspace: str = ""
) -> Any:
    """Of the session with this name, or else of the workspace's sandbox that was used last."""
    snapshots.check_name(name)
    root = workspace or _root(known, request)
    having = [
        one
        for one in known.stored()
        if one.record.workspace == root
        and session in (None, one.record.name)
        and one.record.memory
        and known.has_file(one)
    ]
    if not having:
        raise SandgateError(_NONE_RUNNING)
    chosen = max(having, key=lambda one: (one.sandbox is not None, one.last_used))
    capabilities.check_snapshots(chosen.record.backend)
    return describe(_save(chosen, request, name)) | {"session": chosen.record.name}


def _save(session: SandboxSession, request: Request, name: str) -> SavedSandbox:
    before = state.parse(session.record.memory).sandbox
    with session.channel(session.policy(request.env)) as (sandbox, _, _):
        assert isinstance(sandbox, RemoteSandbox)
        if sandbox.lease.id != before:
            raise SandgateError("the sandbox had ended, so there is nothing to save. Set it up again")
        with sandbox.sync.lock:
            if session.commands > 1:
                raise SandgateError("a command is running in the sandbox. Save it when that has ended")
            return sandbox.save(name)


def listing(known: Sessions, request: Request, thorough: bool = True) -> dict[str, Any]:
    """Every workspace's, and strays. Unless `thorough`, providers are asked only if one was ever saved."""
    if not (thorough or snapshots.ever_saved(known.folders)):
        return {"found": [], "faults": []}
    found, faults = _search(known, request)
    return {"found": [describe(one) for one in found], "faults": faults}


def delete(known: Sessions, request: Request, name: str, workspace: str = "") -> Any:
    """This workspace's of that name, or the one with that id."""
    root = workspace or _root(known, request)
    matches = [one for one in snapshots.usable(known.folders, root) if name and one.name == name]
    matches = matches or [one for one in _search(known, request)[0] if name in (one.label, _id(one))]
    if not matches:
        raise SandgateError(
            f"this workspace has no snapshot {name!r}. Take an id from `sandgate snapshot list`"
        )
    saved = matches[0]
    # Its own project's config may name another address.
    ask = functools.partial(_ask, known, request, saved.backend, saved.workspace or root)
    return describe(saved) | {"deleted": snapshots.delete(known.folders, saved, ask)}


def describe(saved: SavedSandbox) -> dict[str, Any]:
    """With the keys of a row of `sandgate sessions`."""
    kind = "old" if saved.retired else "" if saved.name else "bootstrap" if saved.recipe else "stray"
    return {
        "id": _id(saved),
        "name": saved.name,
        "owner": "",
        "workspace": saved.workspace,
        "backend": saved.backend,
        "created": saved.created or None,
        "state": f"{kind} snapshot".strip(),
        "sandbox": {"runtime": saved.backend, "id": saved.id},
    }


def _id(saved: SavedSandbox) -> str:
    return saved.label.rpartition("-")[2]


def _root(known: Sessions, request: Request) -> str:
    workspace = known.workspace_at(request.cwd)
    return str(workspace.root) if workspace else ""


def _search(known: Sessions, request: Request) -> tuple[list[SavedSandbox], list[str]]:
    found, faults, root = snapshots.stored(known.folders), [], _root(known, request)
    labels, prefix = {one.label for one in found}, saving.label_prefix(known.folders)
    names = {*strays.used(known.folders), *(one.backend for one in found)}
    try:
        names.add(
            files.load(known.folders.for_caller(request.env), Path(root) if root else None).sandbox.backend
        )
    except SandgateError as error:
        return found, [str(error)]
    for name in sorted(name for name in names if name in KINDS and KINDS[name].snapshots):
        try:
            listed: dict[str, str] = _ask(known, request, name, root, "snapshots")
        except SandgateError as error:
            faults.append(str(error))
            continue
        ours = (label for label in listed if label.startswith(prefix) and label[len(prefix) :].isalnum())
        found += [SavedSandbox(label, listed[label], name) for label in ours if label not in labels]
    return found, faults


def _ask(known: Sessions, request: Request, backend: str, root: str, *call: Any, **options: Any) -> Any:
    folders = known.folders.for_caller(request.env)
    config = files.load(folders, Path(root) if root else None)
    access = Credentials(backend, folders).access(config.remote, request.env)
    try:
        return gateway.ask_with_retries(known.workspaces.workers, access, *call, **options)
    except SandgateError as error:
        error.args = (gateway.explain(access, error),)
        raise
