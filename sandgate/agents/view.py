"""What routing needs to know of a session's sandbox, worked out without starting one."""

import functools
from collections.abc import Sequence
from pathlib import Path

from sandgate.backends.local import storage, system, toolchains
from sandgate.base.folders import within
from sandgate.control import trust
from sandgate.policy import Policy, grants
from sandgate.sessions.registry import Sessions
from sandgate.workspace import hidden, writable


class SessionView:
    """Implements `routing.model.View`, for one verdict."""

    def __init__(self, sessions: Sessions, policy: Policy) -> None:
        self._sessions, self._policy = sessions, policy
        self._root = str(policy.workspace.root)

    @functools.cached_property
    def _trees(self) -> list[str]:
        return grants.worktrees(self._policy)

    @functools.cached_property
    def _shared(self) -> set[str]:
        common = self._policy.workspace.common_dir
        return {*self._trees, *grants.opened(self._policy, write=True).values(), str(common or self._root)}

    def same_inside(self, path: str) -> bool:
        tree = self._tree(path)
        if tree is not None:
            hides = hidden.matcher(self._policy.config.sandbox.hide)
            name = path[len(tree) + 1 :]
            return not (name and (hides(name) or hides(name + "/")))
        if writable.covers(self._shared | set(grants.opened(self._policy, write=False).values()), path):
            return True
        folders = self._policy.folders
        private = within(path, folders.home) or within(path, folders.state)
        replaced = path in (*system.SETTINGS, "/etc/resolv.conf") or toolchains.layered_in_system(path)
        return system.holds(path) and not (private or replaced or system.is_secret(path))

    def same_below(self, path: str) -> bool:
        if not self.same_inside(path):
            return False
        if (tree := self._tree(path)) is not None:
            names, _ = hidden.search(tree, self._policy.config.sandbox.hide)
            return not any(within(f"{tree}/{name}", path) for name in names)
        return not (system.may_hold_secrets(path) or within(self._policy.folders.home, path))

    def writable(self, path: str) -> bool:
        return writable.covers(writable.places(self._policy.folders), path) or writable.covers(
            self._shared, path
        )

    def installed_inside(self, program: str) -> bool:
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

    def _tree(self, path: str) -> str | None:
        if within(path, self._root):
            return self._root
        return next((tree for tree in self._trees if within(path, tree)), None)
