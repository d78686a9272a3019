"""What routing needs to know of a remote sandbox. Only the workspace is the same, less dependencies."""

import functools
import itertools
import os

from sandgate.agents.view import SessionView
from sandgate.backends.remote import state
from sandgate.backends.remote.state import RemoteState
from sandgate.base.folders import within
from sandgate.config.remote import MARKERS
from sandgate.policy import Policy
from sandgate.sessions.registry import Sessions
from sandgate.workspace import snapshot

_MOST_FOLDERS = 500


class RemoteView(SessionView):
    def __init__(self, sessions: Sessions, policy: Policy) -> None:
        super().__init__(sessions, policy)
        found = sessions.loaded(policy.session)
        # Busy sends commands to the sandbox, where they get the error that says what is damaged.
        self._state = state.parse_or(found.record.memory if found else {}, RemoteState(busy=True))

    @functools.cached_property
    def _apart(self) -> list[str]:
        """What either side keeps for itself, as of the last sync."""
        return [f"{self._root}/{path}" for path in (*self._state.kept, *(self._state.left_out or ()))]

    def same_inside(self, path: str) -> bool:
        common = self._policy.workspace.common_dir
        if not (within(path, self._root) or (common and within(path, common))) or not super().same_inside(
            path
        ):
            return False
        if any(within(path, folder) for folder in self._apart):
            return False
        while path != self._root and within(path, self._root):
            if self._is_dependency(path):
                return False
            path = os.path.dirname(path)
        return True

    def same_below(self, path: str) -> bool:
        if not super().same_below(path) or any(within(folder, path) for folder in self._apart):
            return False
        if self._state.left_out is not None:
            return True
        # There has been no sync yet, which would have listed them.
        walked = itertools.islice(os.walk(path), _MOST_FOLDERS)
        return not any(
            self._is_dependency(f"{folder}/{name}") for folder, names, _ in walked for name in names
        )

    def installed_inside(self, program: str) -> bool:
        return False

    def busy(self) -> bool:
        return self._state.busy or super().busy()

    def _is_dependency(self, path: str) -> bool:
        named = os.path.basename(path) in self._policy.config.remote.dependencies
        marked = named or any(os.path.lexists(f"{path}/{marker}") for marker in MARKERS)
        return marked and not snapshot.in_git(path[len(self._root) :])
