"""Chooses a command's session, policy and starting folder from its options."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.base.text import printable
from sandgate.execution.options import Options
from sandgate.policy import Policy
from sandgate.protocol.request import Request
from sandgate.sessions.command import Command
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.workspace import locate
from sandgate.workspace.locate import Workspace


def _workspace(sessions: Sessions, request: Request, options: Options) -> Workspace | None:
    folders = sessions.folders.for_caller(request.env)
    if options.workspace is None:
        sessions.workspaces.recoveries.wait_at(request.cwd)
        return locate.find(request.cwd, folders)
    root = Path(os.path.realpath(request.cwd / options.workspace))
    sessions.workspaces.recoveries.wait_at(root)
    cause = locate.unfit(root, folders) if options.workspace and root.is_dir() else "it is not a folder"
    if cause:
        raise SandgateError(f"--workspace {printable(options.workspace)}: {cause}. Name a project's folder")
    return locate.at(root)


def _backend(sessions: Sessions, workspace: Workspace | None, options: Options) -> str | None:
    if options.snapshot is None:
        return options.backend
    from sandgate.backends.remote import snapshots

    saved = snapshots.named(sessions.folders, str(workspace.root if workspace else ""), options.snapshot)
    if options.backend not in (None, saved.backend):
        raise SandgateError(f"the snapshot {saved.name} is on {saved.backend}. Leave out --backend")
    return saved.backend


def _kept(sessions: Sessions, request: Request, options: Options) -> SandboxSession:
    workspace = _workspace(sessions, request, options)
    return sessions.named(
        options.session or "default", workspace, request.env, _backend(sessions, workspace, options)
    )


@contextlib.contextmanager
def session(
    sessions: Sessions, request: Request, options: Options, known_as: str = ""
) -> Iterator[SandboxSession]:
    if options.routed is not None:
        yield sessions.routed(options.routed, request.cwd, request.env)
    elif options.kept or (options.shell and not options.copy):
        yield _kept(sessions, request, options)
    else:
        workspace = _workspace(sessions, request, options)
        backend = _backend(sessions, workspace, options)
        with sessions.passing(workspace, request.env, backend, known_as) as passing:
            yield passing


def reset(sessions: Sessions, request: Request, options: Options, *, keep_budget: bool = False) -> None:
    kept = _kept(sessions, request, options)
    sessions.forget(kept)
    if keep_budget and kept.record.host_calls:
        fresh = _kept(sessions, request, options)
        fresh.record.host_calls = kept.record.host_calls
        fresh.save()
    kept.backend.reset(kept, request)


def policy(session: SandboxSession, request: Request, options: Options) -> Policy:
    usual = session.policy(request.env)
    if options.snapshot:
        usual = replace(usual, snapshot=options.snapshot)
    if options.network is None:
        return usual
    network = replace(usual.config.network, mode=options.network)
    return replace(usual, config=replace(usual.config, network=network))


def place(command: Command, sessions: Sessions, session: SandboxSession, options: Options) -> None:
    """Choose where it starts. It is never moved into a real workspace unasked: `rm *` is relative."""
    root = session.workspace.root
    if sessions.is_scratch(session):
        session.note(
            f"{command.cwd} cannot be a workspace, so commands run in the empty folder {root}. "
            "Change to a project's folder first",
            once="scratch",
            by=[command],
        )
        command.cwd = root
    elif options.workspace is not None and not within(command.cwd, root):
        command.cwd = root
