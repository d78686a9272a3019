"""Charges each change of a workspace to the record of whoever made it.

A timeline is one snapshot of a workspace and the records that lead up to it. Each `look` compares the files
with the snapshot, which is the truth about what changed. A change goes to the writers that claimed its path
(see attribution.py): to a command's record while it runs, and to a background record afterwards. What nobody
claims goes to a file tool's call that named the path (see pending_edits.py), to the running commands that
have no supervisor, or else to a record of outside work.

The snapshot is stored only in one transaction with those records, and a command's journal line is written
before its first write, so a new daemon can finish whatever was cut short. After a failure, memory is dropped
and loaded again from the store. One lock for each timeline covers all of this, except the list of commands
that have started. It is not held while a command runs. Only an undo holds the locks of several timelines, and
takes them in the order of their paths.
"""

import contextlib
import os
import sqlite3
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.protocol.claims import GUARD
from sandgate.undo import gitfiles, heartbeat, pending_edits
from sandgate.undo.attribution import Authors, Claims
from sandgate.undo.store import Record, Store
from sandgate.undo.trees import Trees
from sandgate.workspace import journal
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Change, same

_CLOCK_SLACK = 0.02
"""File times come from a coarser clock."""
_SHARED = b"shared"
"""In place of a digest: others wrote to the git folder too, and may rely on the record's objects."""


class RunningProcesses(Protocol):
    """What one sandbox is running."""

    def lingering(self) -> bool:
        """Whether a command has left processes that still run."""

    def writing(self) -> Iterable[tuple[str, str]]:
        """The paths that are in a call, open for writing or mapped, each after its writer's token."""

    def mapped(self) -> Iterable[str]:
        """The files that can be written through memory, which raises no event."""


@dataclass(eq=False)
class ActiveRun:
    """A command or an undo, as one timeline knows it."""

    line: dict[str, Any]
    changed: bool = False
    shared_git: bool = False
    listed: bool = False
    """Its line is in the journal."""
    uncovered: set[str] = field(default_factory=set)
    """The folders that it has changed, and of which its record holds nothing."""
    first: "ActiveRun | None" = None
    """The same command's run in the worktree where it started, if this is another folder."""
    parts: list[str] = field(default_factory=list)
    """The other folders in which it has a run."""
    held: list[str] = field(default_factory=list)
    """As in its record."""

    @property
    def token(self) -> str:
        return str(self.line["token"])

    @property
    def exact(self) -> bool:
        return bool(self.line.get("exact"))


class Timeline:
    """All but the constructor, `enter` and `amend` needs `lock`, and belongs in a `guarded` block."""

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
        """The runs that are admitted in any workspace. All timelines share it."""
        self._watchers = watchers
        self.lock = threading.Lock()
        self.folder = safefs.PrivateFolder(journal.location(folders, workspace.place))
        self.heartbeat = heartbeat.Heartbeat(self.folder, workspace)
        self.runs: list[ActiveRun] = []
        """Those that may be writing."""
        self.started: dict[str, ActiveRun] = {}
        """The running commands by token, whether or not they have written yet."""
        self._listing = threading.Lock()
        self.claims = Claims(self.folder, str(workspace.root))
        self.sandboxes: list[RunningProcesses] = []
        self.lingering = False
        """Commands had left processes running, as of the last `beat`."""
        self.stirred = threading.Event()
        """Set when there may be claims to follow."""
        self.growing: set[str] = set()
        """Large files, such as logs, whose changing in place has had its note."""
        self.asking_seconds = 0.0
        """What it cost the last `settle` to learn what the processes are writing."""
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
            self.open_trees = Trees(self.folders, self.workspace, self.settings, self.store, self._watchers)
            self.open_trees.wake_on_change(self._stir)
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

    def close(self) -> None:
        self.unload()
        for part in (self.claims, self.heartbeat, self.folder):
            part.close()

    def enter(self, run: ActiveRun, ending: Mapping[str, Any] | None = None) -> None:
        """Put a run in the journal, if it is not there yet. With `ending`, it is over and changed nothing."""
        with self._listing:
            if ending is not None:
                self.started.pop(run.token, None)
                journal.log_in(self.folder, run.line | dict(ending))
            elif not run.listed:
                journal.append(self.folder, run.line)
            run.listed = True

    def amend(self, run: ActiveRun, fields: Mapping[str, Any]) -> None:
        """Add to what the log shows of a running command. Its end repeats this, so a failure is no loss."""
        with self._listing, contextlib.suppress(OSError):
            run.line |= fields
            if run.listed:
                journal.append(self.folder, {"token": run.token, **fields})

    def settle(self) -> None:
        """Close the claims that are over. The sooner after a write, the better a later edit is told apart."""
        tops = tuple(f"{top}/" for top in (self.workspace.root, self.trees.git) if top)
        self.asking_seconds = 0.0

        def active() -> list[tuple[str, str]]:
            began = time.thread_time()
            found = [pair for box in self.sandboxes for pair in box.writing() if pair[1].startswith(tops)]
            self.asking_seconds = time.thread_time() - began
            return found

        self.claims.settle(active)

    def look(self, *, postpone_over: int | None = None, read: Callable[[], object] | None = None) -> None:
        """Bring the snapshot up to date. `read` is called once the files are read, before they are saved."""
        trees, claims = self.trees, self.claims
        self.settle()
        claims.begin_look()
        # A write through memory, or under another of a file's names, raises no event.
        trees.mark_dirty(path for sandbox in self.sandboxes for path in sandbox.mapped())
        trees.mark_dirty(one for one in claims.rewritten() if (old := trees.get(one)) and old.kind == "file")
        changes = trees.refresh(postpone_over=postpone_over)
        if read:
            read()
        if changes or trees.must_save:
            with self.saving():
                self.charge(changes)
        for run in self.runs:
            run.uncovered.update(
                top for top in trees.uncovered if not run.exact or claims.wrote_within(run.token, top)
            )
        if not trees.postponed():
            claims.end_look()
        # Only now, so that what changed before a command began has the lower id.
        for run in list(self.started.values()):
            self.enter(run)

    def audit(self, stale: list[str]) -> None:
        """Take in changes that raised no event. A record that holds its interval gets those of its time."""
        self.trees.mark_dirty(stale if self.claims.paths() or self.claims.unread() else ())
        self.look()
        self.trees.mark_dirty(stale)
        self.claims.begin_look()
        changes = self.trees.refresh()
        with self.saving():
            rest = {}
            for path, change in changes.items():
                moment = self.trees.changed_at(path)
                where = "kind = 'command' AND exact IS NULL AND ended >= ? AND started <= ?"
                found = self.store.records(where, moment, moment + _CLOCK_SLACK, limit=1)
                if found:
                    self.store.add_changes(found[0].id, {path: change})
                else:
                    rest[path] = change
            self.charge(rest)
        self.claims.end_look()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """The snapshot is only ever stored together with the records that lead up to it."""
        self.unsynced = True
        with self.store.transaction():
            yield
            if self.open_trees is not None:
                self.open_trees.save()

    def charge(self, changes: Mapping[str, Change], orphans: Sequence[ActiveRun] = ()) -> None:
        """Give each change to the records of those who made it. Within `saving`."""
        if not changes:
            return
        runs = {run.token: run for run in (*self.runs, *orphans)}
        authors = self.claims.attribute(changes, self.trees.get)
        changes = self._without_corrections(changes, authors)
        writers = {path: found.writers - {GUARD} for path, found in authors.items()}
        for run in runs.values():
            for path in self._undone(run, changes) if run.line["kind"] == "undo" else ():
                writers.setdefault(path, set()).add(run.token)
        unsure = {token for token in self.claims.blind if token in runs}
        for token in unsure:
            runs[token].line["exact"] = None
            self.store.write({"token": token, "exact": None})
        suspects = {token for token, run in runs.items() if not run.exact and run.line["kind"] != "undo"}
        unclaimed = {
            path: change
            for path, change in changes.items()
            if not writers.get(path) or (path in authors and authors[path].others)
        }
        since = max((runs[token].line.get("started", 0) for token in suspects), default=0)
        edits = {}
        for path, edit in pending_edits.takers(self.store, unclaimed, since).items():
            writers.setdefault(path, set()).add(edit.token)
            edits[edit.token] = edit
        shares: defaultdict[str, dict[str, Change]] = defaultdict(dict)
        for path, change in changes.items():
            for token in writers.get(path) or suspects or ("",):
                shares[token][path] = change
        # What nobody claimed beside a sandbox is listed, since hostile code can make a false claim.
        listed = "listed" if runs or self.lingering else ""
        for token, edit in edits.items():
            line = journal.opening("outside", edit.session, "") | {"token": token, "started": edit.started}
            self.store.write(line | {"state": listed, "ended": time.time(), "exact": True})
        records = {
            token: self.store.record(token)
            if token in runs or token in edits
            else self._between(token, listed)
            for token in sorted(shares)
        }
        in_git = {path for path in changes if gitfiles.folder_of(path, self.trees.git)}
        for token, run in runs.items():
            run.changed |= token in shares
            run.shared_git |= run.exact and not in_git <= shares.get(token, {}).keys()
        for token, own in shares.items():
            record, conflicts = records[token], dict[str, int | None]()
            earlier = self.store.changes(record.id) if record.exact else {}
            for path, change in own.items() if record.exact else ():
                if rivals := writers[path] - {token}:
                    conflicts[path] = records[min(rivals)].id
                elif (path in authors and authors[path].others) or (
                    path in earlier and not same(earlier[path].after, change.before)
                ):
                    conflicts[path] = None
            self.store.add_changes(record.id, own)
            self.store.add_conflicts(record.id, conflicts)
            if token not in runs and not self.seal(record, shared=not in_git <= own.keys()):
                self.store.database.execute("DELETE FROM records WHERE id = ?", (record.id,))

    def seal(self, record: Record, *, shared: bool = False) -> dict[str, Change]:
        """Note how the record left git, and return its changes. Within `saving`."""
        changes = self.store.changes(record.id)
        if all(gitfiles.only_refreshed(self.store, path, change) for path, change in changes.items()):
            self.store.drop_changes(record.id, changes)
            changes = {}
        git = gitfiles.state(self.trees, self.store, changes) if record.kind != "outside" else None
        git = _SHARED if git and shared and record.exact else git
        self.store.write({"token": record.token, "settled": True, "git": git})
        return changes

    def beat(self) -> None:
        self.last_run, self.unsynced = time.monotonic(), True
        # Claims that are left over need one more look, as if their processes had only just ended.
        left = not self.runs and bool(self.claims.paths() or self.claims.unread())
        lingering = self.lingering = left or any(sandbox.lingering() for sandbox in self.sandboxes)
        undoing = any(run.line["kind"] == "undo" for run in self.runs)
        self.heartbeat.set(
            heartbeat.UNDOING if undoing else heartbeat.RUNNING if self.runs or lingering else heartbeat.IDLE
        )
        self._stir()

    def _stir(self) -> None:
        if self.lingering or self.runs:
            self.stirred.set()

    def _without_corrections(
        self, changes: Mapping[str, Change], authors: Mapping[str, Authors]
    ) -> Mapping[str, Change]:
        """What the guard alone did to a control file joins the record that had left the file so."""
        taken = set()
        for path in [path for path, found in authors.items() if found == ({GUARD}, False)]:
            last = self.store.last_changed_by(path, sys.maxsize)
            by_command = last and last.kind in ("command", "background") and not last.undone_by
            if last and by_command and same(self.store.changes(last.id)[path].after, changes[path].before):
                self.store.add_changes(last.id, {path: changes[path]})
                taken.add(path)
        return {path: change for path, change in changes.items() if path not in taken} if taken else changes

    def _undone(self, run: ActiveRun, changes: Mapping[str, Change]) -> set[str]:
        """The changes that an undo's steps made."""
        steps = self.store.steps(self.store.record(run.token).id)
        moved = [path for step in steps if step.source for path in (step.path, step.source)]
        paths = {step.path for step in steps}
        return {path for path in changes if path in paths or any(within(path, top) for top in moved)}

    def _start_afresh(self) -> None:
        """The user has removed the history."""
        self.unload()
        folder = safefs.PrivateFolder(self.folder.path)
        old = (self.claims, self.heartbeat, self.folder)
        self.claims = Claims(folder, str(self.workspace.root))
        self.heartbeat, self.folder = heartbeat.Heartbeat(folder, self.workspace), folder
        for part in old:
            part.close()
        for run in self.runs:
            journal.append(folder, run.line)

    def _between(self, token: str, state: str) -> Record:
        """A new record for the processes that a command has left, or for outside work if `token` is empty."""
        line = journal.opening("background" if token else "outside", "", "")
        line["ended"] = time.time()
        line |= {"state": "", "exact": True, "parent": token} if token else {"state": state}
        for parent in self.store.records("token = ?", token) if token else ():
            line |= {"session": parent.session, "command": parent.command, "origin": parent.started}
        self.store.write(line)
        return self.store.record(line["token"])

    def _recover(self) -> None:
        with self._listing:
            own = {run.token for run in self.runs} | set(self.started)
            self.store.take_journal()
        records = [record for record in self.store.records("NOT settled") if record.token not in own]
        orphans = [ActiveRun({"token": one.token, "kind": one.kind, "exact": one.exact}) for one in records]
        last_beat = self.heartbeat.take_inherited()
        end = max([last_beat, *(record.ended or record.started for record in records)]) + heartbeat.SLACK
        if last_beat:
            self.claims.inherit(end)
            self.lingering = True
        failed = [one for one in records if one.kind == "undo" and finish_undo(self, one, resumed=True)]
        self.settle()
        self.claims.begin_look()
        changes = self.trees.refresh()
        with self.saving():
            late = set[str]()
            if last_beat and any(not run.exact and run.line["kind"] != "undo" for run in orphans):
                late = {path for path in changes if self.trees.changed_at(path) > end}
                late -= {path for run in orphans for path in self._undone(run, changes)}
            # A repository goes back whole or not at all, so later work in it is a conflict.
            in_git = {path for path in late if gitfiles.folder_of(path, self.trees.git)}
            later = {path: changes.pop(path) for path in late - in_git}
            self.charge(changes, orphans)
            self.charge(later)
            for record in failed:
                self.store.write({"token": record.token, "status": 1, "rewinds": None})
                self.store.mark_undone(self.store.records("undone_by = ?", record.id), None)
            for record, run in zip(records, orphans, strict=True):
                self.store.add_conflicts(record.id, {} if run.exact else dict.fromkeys(in_git))
                self.store.set_steps(record.id, ())
                self.seal(record, shared=run.shared_git)
                if record.ended is None:
                    state = "completed" if record.kind == "undo" else "lost"
                    self.store.write({"token": record.token, "state": state, "ended": min(end, time.time())})
        self.claims.end_look()
        self.beat()


def finish_undo(timeline: Timeline, record: Record, *, resumed: bool = False) -> dict[str, str]:
    """Carry out an undo's stored steps, however many were done before. Returns why any failed."""
    from sandgate import control
    from sandgate.control.copy_history import CopyHistory
    from sandgate.undo import in_use, writer

    steps = timeline.store.steps(record.id)
    try:
        barred = in_use.used_since(timeline.trees, timeline.store, steps, record.started) if resumed else {}
        return writer.apply(timeline.trees, timeline.store.blobs, steps, record.token, barred)
    finally:
        control.restored(timeline.folders, timeline.workspace, [step.path for step in steps])
        CopyHistory(timeline.folders, timeline.workspace).revert(record.reverted, record.id)
