"""Keeps one tree's snapshot within its limits of files, size and disk.

The tracker asks `admit` before it copies anything. What would pass a limit is first made up for by shedding
ignored content. Files that still find no room are only noted, as large ones are; while there are any,
`refusal` says why. A shed path stays out until its limit is raised or git no longer ignores it. All of this
needs the timeline's lock, and is stored in the snapshot's transaction.
"""

import contextlib
import glob
import itertools
import os
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.config.undo import Undo
from sandgate.undo import databases, gaps, shedding
from sandgate.undo.gaps import Cause, Gap
from sandgate.undo.importance import Importance, Ranking
from sandgate.undo.store import Store
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Coverage, in_git
from sandgate.workspace.tracker import Tracker

MB = 1 << 20
_RESERVE = 1024 * MB
_ROW_BYTES = 400
"""What a file costs in the index and its log."""


class Limits:
    def __init__(
        self, folders: Folders, tracker: Tracker, workspace: Workspace | None, settings: Undo, store: Store
    ) -> None:
        """`workspace` is None for a git folder, from which nothing is shed."""
        self._tracker, self._workspace, self._store = tracker, workspace, store
        self._folders = folders
        self.gaps = gaps.load(store.database) if workspace else {}
        self._unsaved: dict[str, Gap | None] = {}
        self.dropped: set[str] = set()
        """What has left coverage since the last `save`."""
        self.notes: list[str] = []
        self.disk_shortfall = 0
        """How much more free room the files that found none would need."""
        self._refusal = ""
        tracker.admit = self.admit
        self.configure(settings)

    @property
    def refusal(self) -> str:
        """The cause and its fix, while files are not covered that have to be."""
        return self._refusal if self._tracker.unkept else ""

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved or self.dropped)

    def free(self) -> tuple[int, int]:
        """The free room on the store's disk, and how much of it is to stay free."""
        usage = shutil.disk_usage(self._store.folder.path)
        return usage.free, min(_RESERVE, usage.total // 10)

    def configure(self, settings: Undo) -> None:
        self._settings, tracker = settings, self._tracker
        rules = Coverage(settings.skip, settings.markers, settings.keep, int(settings.max_file_mb * MB))
        tracker.coverage = replace(rules, shed=self.gaps)
        if self._workspace:
            skipped = [f"{folder}/" for folder in tracker.entries.folders() if rules.leaves_out(folder, ())]
            tracker.leave_out(skipped)
            self.dropped.update(skipped)
        self.review()

    def review(self) -> None:
        """Cover again what no longer has to be left out."""
        if not (self.gaps and self._workspace):
            return
        settings, ranking, (free, _) = self._settings, Ranking(self._workspace, self._folders), self.free()
        oldest = time.time() - max(settings.max_days, 1) * 86400
        before = dict(self.gaps)
        for path, gap in before.items():
            now = free if gap.cause == "disk" else getattr(settings, gaps.SETTINGS[gap.cause])
            name = path.rstrip("/")
            kept = any(
                map(self._tracker.coverage.keeps, itertools.accumulate(name.split("/"), "{}/{}".format))
            )
            own = kept or ranking.of(databases.main_file(name, before), folder=name != path) is Importance.OWN
            if own or now > gap.bound or gap.since < oldest:
                del self.gaps[path]
                self._unsaved[path] = None
                self._tracker.mark_dirty([name], [name] * (name != path))

    def admit(self, paths: list[str]) -> Collection[str]:
        tracker, settings = self._tracker, self._settings
        files, size, need = tracker.files, tracker.bytes, 0
        for path, length in tracker.sizes(paths):
            old = self._covered_size(path) if tracker.files else None
            files, size = files + (old is None), size + length - (old or 0)
            need += length + _ROW_BYTES
        free, reserve = self.free()
        if (
            files <= max(settings.max_files, tracker.files)
            and size <= max(settings.max_workspace_mb * MB, tracker.bytes)
            and need <= max(free - reserve, free // 100)
        ):
            return ()
        pending = dict(tracker.sizes(paths))
        unkept = self._fit("files", pending, settings.max_files)
        unkept = unkept or self._fit("size", pending, settings.max_workspace_mb * MB)
        unkept |= self._fit_disk({path: pending[path] for path in pending.keys() - unkept}, free, reserve)
        # Half of a first snapshot would take room, and let no command run.
        return pending.keys() if unkept and not tracker.reporting else unkept

    def candidates(self, weights: Mapping[str, int]) -> list[shedding.Candidate]:
        if self._workspace is None:
            return []
        tracker = self._tracker
        # A folder must not take with it the earlier versions of a file that ranks higher.
        others = itertools.chain(
            (path for path, entry in tracker.entries.pairs() if entry.kind in ("file", "link")),
            tracker.listed(),
            self._store.earlier_versions(),
        )
        return shedding.candidates(
            weights, others, Ranking(self._workspace, self._folders), tracker.coverage.keeps
        )

    def shed(self, chosen: list[shedding.Candidate], cause: Cause) -> None:
        if not chosen:
            return
        if cause == "disk":
            free, reserve = self.free()
            bound = max(free, reserve) + 2 * sum(one.weight for one in chosen)
        else:
            bound = getattr(self._settings, gaps.SETTINGS[cause])
        named = [one.path for one in chosen]
        paths = named + self._journals(named)
        self._unsaved.update(new := dict.fromkeys(paths, Gap(cause, bound, time.time())))
        self.gaps.update(new)
        self.dropped.update(paths)
        self._tracker.leave_out(paths)
        self.notes.append(
            f"undo no longer covers {gaps.some(named)} (ignored or regenerable): {gaps.reason(cause)}. "
            f"{gaps.fix(cause)} to cover that again"
        )

    def covered_sizes(self) -> dict[str, int]:
        return {path: entry.size for path, entry in self._tracker.entries.pairs() if entry.kind == "file"}

    def save(self) -> None:
        gaps.save(self._store.database, self._unsaved)
        gaps.forget(self._store.database, self.dropped)
        self._unsaved, self.dropped = {}, set()

    def _journals(self, paths: list[str]) -> list[str]:
        """Of each SQLite database among `paths`, whether they exist or are yet to be made."""
        found, earlier = [], self._store.earlier_versions()
        for path in (path for path in paths if not path.endswith("/")):
            journals = [path + suffix for suffix in databases.SQLITE_SUFFIXES]
            sqlite = any(one in earlier or os.path.lexists(self._tracker.root / one) for one in journals)
            with (
                contextlib.suppress(OSError),
                safefs.closing(safefs.open_regular(self._tracker.root / path)) as fd,
            ):
                sqlite |= os.read(fd, len(databases.SQLITE_HEADER)) == databases.SQLITE_HEADER
            found += journals if sqlite else []
        return found

    def _covered_size(self, path: str) -> int | None:
        old = self._tracker.entries.find(path)
        return old.size if old and old.kind == "file" else None

    def _fit(self, cause: Cause, pending: dict[str, int], limit: float) -> set[str]:
        """Takes what it sheds out of `pending`, and returns the files that find no room."""
        growth = {}
        for path, size in pending.items():
            old = self._covered_size(path)
            growth[path] = int(old is None) if cause == "files" else size - (old or 0)
        added = sum(growth.values())
        excess = (self._tracker.files if cause == "files" else self._tracker.bytes) + added - limit
        if excess <= 0 or added <= 0:
            return set()
        weights = self.covered_sizes() | pending
        weights = dict.fromkeys(weights, 1) if cause == "files" else weights
        chosen = shedding.choose(self.candidates(weights), excess)
        if (spare := sum(one.weight for one in chosen) - excess) >= 0:
            last = min(chosen, key=lambda one: (-one.importance, one.weight))
            if last.importance is Importance.IGNORED and last.path.endswith("/"):
                # Nothing rebuilds the rest of such a folder, so it stays if one part is the cause.
                part = shedding.heaviest_folder(
                    weights,
                    last.path,
                    at_least=last.weight - spare,
                    indivisible=databases.data_folders(weights),
                )
                chosen[chosen.index(last)] = last._replace(path=part)
            self._shed_pending(chosen, cause, pending)
            return set()
        amount = f"{limit:,} files" if cause == "files" else f"{limit / MB:g} MB"
        self._refuse(f"the workspace holds over {amount} that git does not ignore", gaps.fix(cause), weights)
        return _heaviest(growth, excess)

    def _fit_disk(self, pending: dict[str, int], free: int, reserve: int) -> set[str]:
        """The user's own files may go into the reserve, but never take more than half of what is left."""
        weights = {path: size + _ROW_BYTES for path, size in pending.items()}
        if (excess := sum(weights.values()) - max(free - reserve, free // 100)) > 0:
            chosen = shedding.choose(self.candidates(weights), excess, spare=free // 100)
            self._shed_pending(chosen, "disk", weights)
        need = sum(weights.values())
        if need <= (room := max(free - reserve, free // 2)):
            return set()
        self.disk_shortfall = min(need + reserve, 2 * need) - free
        more = f"Free {self.disk_shortfall / MB + 0.05:,.1f} MB for {self._store.folder.path}"
        self._refuse(f"{need / MB:,.1f} MB do not fit on the disk", more, weights)
        return _heaviest(weights, need - room)

    def _shed_pending(self, chosen: list[shedding.Candidate], cause: Cause, pending: dict[str, int]) -> None:
        self.shed(chosen, cause)
        for path in [path for path in pending if gaps.covering(self.dropped, path, was_file=True)]:
            del pending[path]

    def _refuse(self, cause: str, fix: str, weights: Mapping[str, int]) -> None:
        folder = (
            shedding.heaviest_folder(weights, indivisible=databases.data_folders(weights))
            if self._workspace
            else ""
        )
        skip = f', add "/{glob.escape(folder[:-1])}" to undo.skip' if folder and not in_git(folder) else ""
        self._refusal = f"{cause}. {fix}{skip}"


def _heaviest(weights: Mapping[str, int], excess: float) -> set[str]:
    found = set()
    for path in sorted(weights, key=weights.__getitem__, reverse=True):
        if excess <= 0 or weights[path] <= 0:
            break
        found.add(path)
        excess -= weights[path]
    return found
