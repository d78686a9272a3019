"""What routing needs to know of a session's sandbox, worked out without starting one."""

import functools
from collections.abc import Sequence
from pathlib import Path

from sandgate.backends.local import storage
from sandgate.control import remotes
from sandgate.control.survey import Known, Place
from sandgate.git.remotes import GitSettings
from sandgate.policy import Policy, grants, tool_settings
from sandgate.sessions.registry import Sessions
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace


class SessionView:
    """Implements `routing.model.View`, for one verdict."""

    shares_files = True

    def __init__(self, sessions: Sessions, policy: Policy) -> None:
        self._sessions, self._policy = sessions, policy
        self._root = str(policy.workspace.root)
        self._git_settings: dict[Workspace, GitSettings] = {}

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

    @property
    def has_gateway(self) -> bool:
        return True

    @property
    def has_gh(self) -> bool:
        return True

    @property
    def removes_mounts(self) -> bool:
        policy, session = self._policy, self._sessions.loaded(self._policy.session)
        barred, settings = policy.restrictions, policy.config.sandbox
        if barred.isolated or barred.unreadable or barred.unwritable or settings.hide:
            return False
        if session and session.sandbox:
            return any(one.knows_writers for one in session.middleware)
        return self.shares_files and settings.supervisor

    def git_settings(self, repository: Workspace) -> GitSettings:
        if repository not in self._git_settings:
            policy, common = self._policy, repository.common_dir
            found = GitSettings(
                tuple(tool_settings.git_settings(policy.env, policy.folders, common, trusted=True))
            )
            if common:
                own = remotes.own_items(self._checked(repository.root).get(Place("git", str(common))))
                found = remotes.own_settings(policy.folders, str(common), own, found.entries)
            self._git_settings[repository] = found
        return self._git_settings[repository]

    def git_changes(self, folder: Path) -> Sequence[str]:
        return remotes.changes(self._checked(folder), self._policy.workspace.root)

    def _checked(self, folder: Path) -> dict[Place, Known]:
        shared = self._sessions.workspaces
        shared.recoveries.wait_at(folder)
        return remotes.around(shared.guards, self._policy.folders, folder, self._policy.workspace)
