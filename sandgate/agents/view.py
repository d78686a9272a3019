"""What routing needs to know of a session's sandbox, worked out without starting one."""

import functools
from collections.abc import Sequence
from pathlib import Path

from sandgate.backends.local import storage
from sandgate.control import trust
from sandgate.policy import Policy, grants
from sandgate.sessions.registry import Sessions
from sandgate.workspace import writable


class SessionView:
    """Implements `routing.model.View`, for one verdict."""

    shares_files = True

    def __init__(self, sessions: Sessions, policy: Policy) -> None:
        self._sessions, self._policy = sessions, policy
        self._root = str(policy.workspace.root)

    @functools.cached_property
    def _shared(self) -> set[str]:
        common = self._policy.workspace.common_dir
        opened = grants.opened(self._policy, write=True).values()
        return {*grants.worktrees(self._policy), *opened, str(common or self._root)}

    def writable(self, path: str) -> bool:
        return writable.covers(writable.places(self._policy.folders), path) or writable.covers(
            self._shared, path
        )

    def differs_inside(self, program: str) -> bool:
        return storage.installed(self._policy.folders, self._policy.workspace, program)

    def busy(self) -> bool:
        for session in self._sessions.running():
            theirs = sandbox.writes_to() if (sandbox := session.sandbox) else {str(session.workspace.root)}
            overlap = any(writable.covers(theirs, folder) for folder in self._shared) or any(
                writable.covers(self._shared, folder) for folder in theirs
            )
            if overlap and session.busy():
                return True
        return False

    def git_distrust(self, folder: Path) -> str | None:
        shared = self._sessions.workspaces
        shared.recoveries.wait_at(folder)
        return trust.distrust(shared.guards, self._policy.folders, folder, self._policy.workspace)

    def changed_git_hooks(self, folder: Path) -> Sequence[str]:
        shared = self._sessions.workspaces
        shared.recoveries.wait_at(folder)
        return trust.changed_hooks(shared.guards, self._policy.folders, folder, self._policy.workspace)
