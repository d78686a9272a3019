"""Finishes what a killed daemon left undone, while its successor already serves other workspaces.

A recovery names the folder trees that it concerns, and all are added before the first request. A request
calls `wait` before it reads or runs anything in a workspace, so it never sees one half recovered. Each
recovery has its own lock, and is run by whoever takes that first: its own thread or a request. One that
fails stays pending, so the request fails too, and the next tries again.
"""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from sandgate.base import threads
from sandgate.base.folders import within
from sandgate.workspace.locate import Workspace


class _Recovery:
    def __init__(self, trees: Sequence[str | Path], work: Callable[[], None]) -> None:
        self.trees, self.work = trees, work
        self.lock = threading.Lock()

    def overlaps(self, folder: str | Path) -> bool:
        return any(within(tree, folder) or within(folder, tree) for tree in self.trees)


class Recoveries:
    def __init__(self) -> None:
        self._pending: list[_Recovery] = []

    def add(self, trees: Sequence[str | Path], work: Callable[[], None]) -> None:
        """`trees` has the workspace first. `work` runs after all earlier recoveries that concern it."""
        self._pending.append(_Recovery(trees, work))

    def start(self) -> None:
        for recovery in self._pending.copy():
            threads.start(self, self._finish, recovery)

    def pending(self) -> bool:
        return bool(self._pending)

    def wait(self, workspace: Workspace) -> None:
        """Return once no part of the workspace, or of its git folder, is left to recover."""
        for recovery in self._pending.copy():
            if any(map(recovery.overlaps, (workspace.root, workspace.common_dir or workspace.root))):
                self._finish(recovery)

    def wait_at(self, folder: Path) -> None:
        """Return once the trees that hold `folder` are recovered. Until then its `.git` may be missing."""
        for recovery in self._pending.copy():
            if any(within(os.path.realpath(folder), tree) for tree in recovery.trees):
                self._finish(recovery)

    def _finish(self, recovery: _Recovery) -> None:
        with recovery.lock:
            if recovery not in self._pending:
                return
            for earlier in itertools.takewhile(lambda one: one is not recovery, self._pending.copy()):
                if earlier.overlaps(recovery.trees[0]):
                    self._finish(earlier)
            recovery.work()
            self._pending.remove(recovery)
