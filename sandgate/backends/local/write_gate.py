"""Keeps the git folder read-only inside for as long as no process asks to write there.

Hostile code can swap the path that the supervisor reads, but not get past a read-only mount, and the kernel
makes a mount read-only only while nothing is open for writing through it. So what changes in a sealed folder
is not the sandbox's work. The first call that names a path there waits in the supervisor, the seal is lifted,
and the call goes on. The gate also notes whether any call has named the project's settings file.

Each first write passes through here on its way to the history. One lock covers the seal and who has passed.
Under it only the keeper and the supervisor are asked, and it is taken after the sandbox's lock.
"""

import contextlib
import fcntl
import os
import threading
from collections.abc import Callable, Sequence, Set

from sandgate.backends.local import syscalls
from sandgate.backends.local.keeper import Keeper
from sandgate.backends.local.plan import MountPlan
from sandgate.backends.local.supervisor import Supervisor
from sandgate.base.errors import SandboxGone
from sandgate.base.folders import within
from sandgate.config.files import PROJECT_FILE
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace

FirstWrite = Callable[[int, str, str], None]


class WriteGate:
    def __init__(self, supervisor: Supervisor, keeper: Keeper, workspace: Workspace) -> None:
        self._supervisor, self._keeper = supervisor, keeper
        self.folder = str(workspace.common_dir or workspace.root / ".git")
        self._project_file = f"{workspace.root}/{PROJECT_FILE}"
        self._lock = threading.Lock()
        self._record: FirstWrite | None = None
        self._passed: set[int] = set()
        """The writers whose calls in the folder no longer wait."""
        self._passing = 0
        self._naming: set[int] = set()
        self._only_way = False
        """Every process reaches the folder through the one mount that is on it now."""
        self._below: set[str] = set()
        """The mounts within it, which a seal does not touch."""
        self._sealed = -1
        """While it is sealed, a descriptor of the folder, which keeps its inode from being used again."""
        self._seal: os.stat_result | None = None
        # The supervisor lists only the unfinished calls that it has claimed, so some file must take claims.
        self._unrecorded = syscalls.memory_file("claims")
        fcntl.fcntl(self._unrecorded, fcntl.F_SETFL, os.O_APPEND)

    def close(self) -> None:
        with self._lock:
            self._only_way = False
            self._lift()
            os.close(self._unrecorded)
            self._unrecorded = -1

    def cover(self, folders: Sequence[str], record: FirstWrite | None) -> None:
        """As `Supervisor.cover`, in any order. Without `record`, every writer is admitted."""
        self._record = record
        deepest_first = sorted({*folders, self.folder}, key=lambda folder: (-len(folder), folder))
        # A call whose path cannot be read counts for the first.
        self._supervisor.cover([self._project_file, *deepest_first], self._on_first_write)

    def expect_mounts(self, changed: Set[str]) -> None:
        """The mounts at and below `changed` are about to be made anew. They must not inherit the seal."""
        with self._lock:
            if writable.covers(changed, self.folder) or any(within(path, self.folder) for path in changed):
                self._only_way = False
                self._lift()

    def follow(self, plan: MountPlan, is_empty: Callable[[], bool]) -> None:
        """`plan` is mounted. A process that is older than the folder's mount may hold a way around it."""
        mount = plan.mounts.get(self.folder)
        if not self._only_way and mount and mount.kind in ("pin", "write") and is_empty():
            self._below = {path for path in plan.mounts if path.startswith(f"{self.folder}/")}
            self._only_way = True

    def seal(self) -> object:
        """Seal it if no process is writing there. Returns what stands for this seal in `holds`, or None."""
        with self._lock, contextlib.suppress(OSError, SandboxGone):
            if self._seal is None and self._only_way and not self._passing:
                while self._passed:
                    self._supervisor.forget(self._passed.pop())
                os.ftruncate(self._unrecorded, 0)
                calls = self._supervisor.unfinished()[0]
                if not any(within(path, self.folder) or path[:1] != "/" for _, path in calls):
                    self._sealed = self._keeper.ask("seal", self.folder)
                    self._seal = os.fstat(self._sealed)
        return self._seal

    def holds(self, seal: object, path: str) -> bool:
        """Whether `path` has been out of reach ever since `seal` was made."""
        now = self._seal
        if now is None or now is not seal or writable.covers(self._below, path):
            return False
        try:  # The mount is lost if the host replaces what it stands on.
            return within(path, self.folder) and os.path.samestat(now, os.lstat(self.folder))
        except OSError:
            return False

    def named(self, path: str) -> bool:
        """Whether a call may have named `path` since `reset`. Hostile code can write it without."""
        return path != self._project_file or bool(self._naming)

    def reset(self) -> None:
        """No process is left."""
        with self._lock, contextlib.suppress(SandboxGone):
            self._lift()
            while self._naming:
                self._supervisor.forget(self._naming.pop())

    def _lift(self) -> None:
        if self._seal is not None:
            self._seal = None
            os.close(self._sealed)
            with contextlib.suppress(OSError, SandboxGone):  # The mount has gone with its folder.
                self._keeper.ask("unseal")

    def _on_first_write(self, writer: int, folder: str, path: str) -> None:
        gated = within(folder, self.folder) or folder == self._project_file
        with self._lock:
            if gated:
                self._passing += 1
                self._passed.add(writer)
                self._lift()
            if folder == self._project_file:
                self._naming.add(writer)
        try:
            if self._record:
                self._record(writer, folder, path)
            else:
                with self._lock, contextlib.suppress(SandboxGone):
                    self._supervisor.admit(writer, folder, "-", self._unrecorded)
        finally:
            with self._lock:
                self._passing -= gated
