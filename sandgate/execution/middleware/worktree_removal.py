"""Lets a local sandbox remove or move a linked worktree that it has as a mount.

The kernel removes no mount point. So the command deletes the files, which it always could, and the supervisor
reports success for each mount point once that is empty. When the command has ended, the daemon removes what
is left on the host: the folder, and the agents' folders of which the sandbox had emptied only its copy.

Nor does the kernel rename one. While a command runs that says `worktree move`, the supervisor does that in
its place, within the workspace. Anywhere else the new folder would be one that the user has not opened.
"""

import contextlib
import os
import re
from collections.abc import Iterator

from sandgate.backends.local.plan import MountPlan
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.backends.local.supervisor import Supervisor
from sandgate.base import safefs
from sandgate.base.errors import SandboxGone
from sandgate.base.folders import within
from sandgate.config.files import PROJECT_FILE
from sandgate.execution.middleware.local_history import SupervisedHistory
from sandgate.policy import Policy, grants
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession


def for_local(session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> "WorktreeRemoval | None":
    history = next((one for one in session.middleware if isinstance(one, SupervisedHistory)), None)
    return WorktreeRemoval(sandbox, sandbox.supervisor, history) if history and sandbox.supervisor else None


class WorktreeRemoval(Middleware):
    after_step = "remove the worktree's folder"
    follows_writes = True

    def __init__(self, sandbox: LocalSandbox, supervisor: Supervisor, history: SupervisedHistory) -> None:
        self._sandbox, self._supervisor, self._history = sandbox, supervisor, history
        self._plan: MountPlan | None = None
        self._points: list[str] = []

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        if self._plan is not (plan := self._sandbox.plan):
            self._points = _removable(plan, command.policy)
            self._supervisor.let_remove(self._points)
            self._plan = plan
        points = self._points
        with self._letting_move(command):
            yield
        if points and command.pid and self._sandbox.alive():
            for tree in self._supervisor.removed(command.pid):
                if tree in points and not any(tree.startswith(f"{other}/") for other in points):
                    self._remove(command, tree)

    @contextlib.contextmanager
    def _letting_move(self, command: Command) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._points and re.search(r"\bworktree\s+move\b", command.text):
                root, *trees = grants.worktrees(command.policy)
                self._supervisor.let_move(
                    [one for one in trees if one in self._points and within(one, root)], root
                )
                stack.callback(self._end_moves, root)
            yield

    def _end_moves(self, root: str) -> None:
        with contextlib.suppress(SandboxGone):
            self._supervisor.let_move([], root)

    def _remove(self, command: Command, tree: str) -> None:
        """Not if anything else has been put there since."""
        if not os.path.isdir(tree) or not _holds_only(tree, list(AGENT_FOLDERS)):
            return
        with self._history.removing(command, tree), safefs.folder(tree) as top:
            for name in {name.partition("/")[0] for name in AGENT_FOLDERS}.intersection(os.listdir(top)):
                safefs.remove_tree(name, top)
        self._sandbox.storage.copies.stored()  # This drops the emptied copies.


def _removable(plan: MountPlan, policy: Policy) -> list[str]:
    """The mount points of each linked worktree in which nothing is read-only or hidden."""
    found = []
    for tree in grants.worktrees(policy)[1:]:
        mounts = [mount for path, mount in plan.mounts.items() if within(path, tree)]
        is_linked = os.path.isfile(f"{tree}/.git") and not within(policy.workspace.root, tree)
        stays = os.path.lexists(f"{tree}/{PROJECT_FILE}")  # The guard would bring it back.
        if is_linked and not stays and all(mount.kind in ("write", "pin") for mount in mounts):
            found += [mount.target for mount in mounts]
    return found


def _holds_only(folder: str, paths: list[str]) -> bool:
    for name in os.listdir(folder):
        below = [path.partition("/")[2] for path in paths if path.startswith(f"{name}/")]
        if name not in paths and not (below and _holds_only(f"{folder}/{name}", below)):
            return False
    return True
