"""The backends by name, each with its middleware in order, outermost first.

Imports are inside the functions for the cold start: a hook call loads no sandbox, and a local command
loads no remote driver.
"""

import functools
from typing import TYPE_CHECKING

from sandgate.backends.base import Capabilities
from sandgate.policy import Policy
from sandgate.protocol.request import Request
from sandgate.sessions.backend import Backend, Stack
from sandgate.sessions.middleware import Middleware, RemoteMiddleware
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession

if TYPE_CHECKING:
    from sandgate.backends.local.sandbox import LocalSandbox
    from sandgate.backends.remote.sandbox import RemoteSandbox
    from sandgate.routing.model import View


@functools.cache
def _local_stack() -> "Stack[LocalSandbox, Middleware]":
    from sandgate.backends.local.sandbox import LocalSandbox
    from sandgate.execution.middleware import (
        agent_shell,
        control,
        copy_history,
        denials,
        host,
        limits,
        local_history,
        network,
        tmp,
        worktree_removal,
    )

    return Stack(
        start=lambda policy, *_: LocalSandbox(policy),
        middleware=[
            agent_shell.AgentShell,
            denials.Denials,
            copy_history.for_local,  # Outside the history, which gives it the record's id.
            # Outside `control`, so that a record holds the files as that leaves them.
            local_history.for_local,
            control.for_local,
            worktree_removal.for_local,  # Inside `control`, which would take an emptied copy for a change.
            tmp.for_local,
            network.LocalNetwork,
            limits.Caps,
            host.LocalHostServices,
        ],
    )


@functools.cache
def _remote_stack() -> "Stack[RemoteSandbox, RemoteMiddleware]":
    from sandgate.backends.remote.sandbox import RemoteSandbox
    from sandgate.execution.middleware import (
        container_network,
        control,
        copy_history,
        history,
        host,
        remote_logins,
        sync,
    )

    return Stack(
        start=RemoteSandbox,
        middleware=[
            copy_history.for_remote,
            history.for_remote,
            control.for_remote,
            container_network.for_remote,
            sync.WorkspaceSync,  # Inside `history` and `control`, so that both see what comes back.
            remote_logins.RemoteLogins,
            host.RemoteHostServices,  # Inside `sync`, which may have to make the sandbox again.
        ],
    )


def _local_view(sessions: Sessions, policy: Policy) -> "View":
    from sandgate.agents.view import SessionView

    return SessionView(sessions, policy)


def _remote_view(sessions: Sessions, policy: Policy) -> "View":
    from sandgate.agents.remote_view import RemoteView

    return RemoteView(sessions, policy)


def _local_reset(session: SandboxSession, request: Request) -> None:
    from sandgate.backends.local import storage

    storage.forget_layers(session.folders, session.workspace)


def _remote_reset(session: SandboxSession, request: Request) -> None:
    from sandgate.sessions import leftovers

    leftovers.end_for(session, request)


def _take_warm(session: SandboxSession, policy: Policy) -> None:
    from sandgate.sessions import warm

    warm.take(session, policy)


def _refill_warm(sessions: Sessions, session: SandboxSession, policy: Policy) -> None:
    from sandgate.sessions import warm

    warm.refill(sessions, session, policy)


_LOCAL = Backend(
    Capabilities(shares_files=True, shares_kernel=True, starts_at_once=True),
    _local_stack,
    _local_view,
    _local_reset,
)
_REMOTE = Backend(
    Capabilities(outlives_daemon=True), _remote_stack, _remote_view, _remote_reset, _take_warm, _refill_warm
)
"""One driver for all the providers in `backends.remote.provider.KINDS`."""

BACKENDS = {
    "local": _LOCAL,
    "container": _REMOTE,
    "e2b": _REMOTE,
    "cube": _REMOTE,
    "daytona": _REMOTE,
    "execd": _REMOTE,
}
