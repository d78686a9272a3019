"""Charges each change of a workspace to the record of its interval.

A timeline is one snapshot of a workspace and the records that lead up to it. Each `look` compares the files
with the snapshot. The difference goes to the commands that are running, or else to a new record of background
or outside work. The snapshot is stored only in one transaction with those records, and a command's journal
line is written before it starts, so a new daemon can finish whatever was cut short. After a failure, memory
is dropped and loaded again from the store. One lock for each timeline covers all of this. It is not held
while a command runs, and no thread holds the locks of two timelines.
"""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.undo import crash_attribution, gitfiles, heartbeat
from sandgate.undo.background import CLOCK_SLACK, Background
from sandgate.undo.store import Record, Store
from sandgate.undo.trees import Trees
from sandgate.workspace import journal
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Change, grew


@dataclass
class ActiveRun:
    """A command or an undo that is changing the workspace."""

    line: dict[str, Any]
    changed: bool = False
    groups: set[Hashable] = field(default_factory=set)
    shared_git: bool = False
    group: Callable[[], Hashable] = lambda: None
    """Its process group, once it has one."""
    serving: bool = False
    uncovered: set[str] = field(default_factory=set)
    """The folders that have changed meanwhile, and of which its record holds nothing."""
    first: "ActiveRun | None" = None
    """The same command's run in the worktree where it started, if this is another."""

    @property
    def token(self) -> str:
        return str(self.line["token"])


class Timeline:
    """All but the constructor needs `lock`, and belongs in a `guarded` block."""

    def __init__(
        self,
        folders: Folders,
        workspace: Workspace,
        settings: Undo,
        watchers: Watchers,
        all_runs: dict[str, tuple["Timeline", ActiveRun]],
    ) -> None:
        self.folders, self.workspace, self.settings = folders, workspace, settings
        self.all_runs = all_runs
        """The commands running in any workspace, by token. All timelines share it."""
        self._watchers = watchers
        self.lock = threading.Lock()
        self.folder = safefs.PrivateFolder(journal.location(folders, workspace.root))
        self.heartbeat = heartbeat.Heartbeat(self.folder, workspace)
        self.runs: list[ActiveRun] = []
        self.background = Background(str(workspace.root))
        self.processes_left = threading.Event()
        """Set when a command has left processes running, to have them sampled."""
        self.growing: set[str] = set()
        """Large files, such as logs, whose changing in place has had its note."""
        self.unsynced = False
        self.last_run = time.monotonic()
        self.open_store: Store | None = None
        self.open_trees: Trees | None = None

    @property
    def store(self) -> Store:
        if self.open_store is None:
            self.open_store = Store(self.folder.path)
        return self.open_store

    @property
    def trees(self) -> Trees:
        """The first use loads or takes the snapshot, and finishes what was cut short."""
        if self.open_trees is None:
            self.open_trees = Trees(self.workspace, self.settings, self.store, self._watchers)
            try:
                self._recover()
            except BaseException:
                self.unload()
                raise
        return self.open_trees

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """After a failure, memory may be ahead of the store: the next use starts from the store again."""
        try:
            if not os.fstat(self.folder.fd).st_nlink:
                self._start_afresh()
            yield
        except (OSError, sqlite3.Error) as error:
            self.unload()
            cause = error.strerror if isinstance(error, OSError) else str(error)
            damaged = type(error) is sqlite3.DatabaseError
            fix = f"Remove {self.folder.path}" if damaged else f"Free some room for {self.folder.path}"
            raise SandgateError(
                f"cannot take a snapshot for undo: {cause}. {fix}, "
                f"or set undo.enabled = false in {self.folders.config_file}"
            ) from None

    def unload(self) -> None:
        trees, store, self.open_trees, self.open_store = self.open_trees, self.open_store, None, None
        if trees is not None:
            trees.close()
        if store is not None:
            with contextlib.suppress(sqlite3.Error):
                store.close()

    def look(self, *, postpone_over: int | None = None) -> None:
        """Bring the snapshot up to date."""
        trees, background = self.trees, self.background
        background.sample()
        mapped = background.mapped()
        trees.mark_dirty(mapped)
        changes = trees.refresh(postpone_over=postpone_over)
        for run in self.runs if trees.uncovered else ():
            run.uncovered.update(trees.uncovered)
        if changes or trees.must_save:
            with self.saving():
                if self.runs:
                    self.charge(changes)
                elif (theirs := background.blame(changes, trees.changed_at, mapped)) is None:
                    self._between("outside", changes)
                else:
                    self._between("background", theirs)
                    # The rest is most likely an editor's. It is listed in case that is wrong.
                    self._between("outside", {p: c for p, c in changes.items() if p not in theirs}, "listed")
        background.forget()

    def find_servers(self) -> None:
        """Mark the running commands that listen on a port or watch files."""
        if unknown := [run for run in self.runs if not run.serving and run.group()]:
            self.background.survey(now=True)
            for run in unknown:
                if self.background.is_server(run.group()):
                    run.serving = True
                    journal.append(self.folder, {"token": run.token, "serving": time.time()})

    def audit(self, stale: list[str]) -> None:
        """Charge changes that raised no event to the commands that ran at their time."""
        self.look()
        self.trees.mark_dirty(stale)
        changes = self.trees.refresh()
        with self.saving():
            rest = {}
            for path, change in changes.items():
                moment = self.trees.changed_at(path)
                where = "kind = 'command' AND ended >= ? AND started <= ?"
                found = self.store.records(where, moment, moment + CLOCK_SLACK, limit=1)
                if found:
                    self.store.add_changes(found[0].id, {path: change})
                else:
                    rest[path] = change
            if self.runs:
                self.charge(rest)
            else:
                self._between("background" if self.background.processes else "outside", rest)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """The snapshot is only ever stored together with the records that lead up to it."""
        self.unsynced = True
        with self.store.transaction():
            yield
            if self.open_trees is not None:
                self.open_trees.save()

    def charge(self, changes: Mapping[str, Change]) -> None:
        unclaimed = dict(changes) if self.runs else {}
        for run in self.runs if changes else ():
            logs = self._logs_of_others(run, changes)
            unclaimed = {path: unclaimed[path] for path in logs & unclaimed.keys()}
            if own := {path: change for path, change in changes.items() if path not in logs}:
                run.changed = True
                self.store.add_changes(self.store.record(run.token).id, own)
        self._between("background", unclaimed)

    def seal(self, record: Record) -> dict[str, Change]:
        """Note how the record left git, and return its changes. Within `saving`."""
        changes = self.store.changes(record.id)
        if all(gitfiles.only_refreshed(self.store, path, change) for path, change in changes.items()):
            self.store.drop_changes(record.id, changes)
            changes = {}
        git = gitfiles.state(self.trees, self.store, changes) if record.kind != "outside" else None
        self.store.write({"token": record.token, "settled": True, "git": git})
        return changes

    def beat(self) -> None:
        self.last_run, self.unsynced = time.monotonic(), True
        lingering = bool(self.background.processes)
        undoing = any(run.line["kind"] == "undo" for run in self.runs)
        self.heartbeat.set(
            heartbeat.UNDOING if undoing else heartbeat.RUNNING if self.runs or lingering else heartbeat.IDLE
        )
        if lingering:
            self.processes_left.set()

    def _logs_of_others(self, run: ActiveRun, changes: Mapping[str, Change]) -> set[str]:
        """The files that have only gained text, and that a process older than `run` holds open.

        A call to the kernel has no group: it runs within an older process.
        """
        grown = {path for path, change in changes.items() if grew(change)} if run.groups else set()
        if not (grown and run.group()):
            return set()
        self.store.blobs.flush()
        held = grown & self.background.held_by(run.groups)
        return {path for path in held if _gained_text(self.store, changes[path])}

    def _start_afresh(self) -> None:
        """The user has removed the history."""
        self.unload()
        folder = safefs.PrivateFolder(self.folder.path)
        old = (self.heartbeat, self.folder)
        self.heartbeat, self.folder = heartbeat.Heartbeat(folder, self.workspace), folder
        for part in old:
            part.close()
        for run in self.runs:
            journal.append(folder, run.line)

    def _between(self, kind: str, changes: Mapping[str, Change], state: str = "") -> None:
        if not changes:
            return
        origin = self.background.origin if kind == "background" else {}
        line = journal.opening(kind, origin.get("session", ""), origin.get("command", ""))
        self.store.write(line | {"state": state, "ended": time.time(), "origin": origin.get("started")})
        record = self.store.record(line["token"])
        self.store.add_changes(record.id, changes)
        if not self.seal(record):
            self.store.database.execute("DELETE FROM records WHERE id = ?", (record.id,))

    def _recover(self) -> None:
        self.store.take_journal()
        own = {run.token for run in self.runs}
        orphans = [record for record in self.store.records("NOT settled") if record.token not in own]
        last_beat = self.heartbeat.take_inherited()
        for record in orphans:
            if record.kind == "undo":
                finish_undo(self, record)
        changes = self.trees.refresh()
        with self.saving():
            theirs = {}
            if orphans or last_beat:
                end = (
                    max([last_beat, *(record.ended or record.started for record in orphans)])
                    + heartbeat.SLACK
                )
                undone = {step.path for record in orphans for step in self.store.steps(record.id)}
                late = crash_attribution.later(self.trees, changes, end, command=bool(orphans)) - undone
                theirs = {path: change for path, change in changes.items() if path not in late}
            for record in orphans:
                self.store.add_changes(record.id, theirs)
                self.store.set_steps(record.id, ())
                self.seal(record)
                if record.ended is None:
                    state = "completed" if record.kind == "undo" else "lost"
                    self.store.write({"token": record.token, "state": state, "ended": min(end, time.time())})
            rest = {path: change for path, change in changes.items() if path not in theirs}
            if self.runs:
                self.charge(changes)
            else:
                self._between("background", {} if orphans else theirs)
                self._between("outside", rest, "listed" if orphans or last_beat else "")
        self.beat()


def _gained_text(store: Store, change: Change) -> bool:
    before, after = change
    if not (before and after and before.kind == after.kind == "file" and before.mode == after.mode):
        return False
    start, left = hashlib.sha256(), before.size
    for piece in store.blobs.pieces(after.content):
        start.update(piece[:left])
        if b"\0" in piece[left:]:
            return False
        left = max(0, left - len(piece))
    return start.digest() == before.content


def finish_undo(timeline: Timeline, record: Record) -> dict[str, str]:
    """Carry out an undo's stored steps, however many were done before. Returns why any failed."""
    from sandgate import control
    from sandgate.undo import writer

    steps = timeline.store.steps(record.id)
    try:
        return writer.apply(timeline.trees, timeline.store.blobs, steps, record.token)
    finally:
        control.restored(timeline.folders, timeline.workspace, [step.path for step in steps])
