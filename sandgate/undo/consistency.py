"""Keeps a plan from leaving a database or a repository in a state that it never had.

Two rules apply to a plan's steps, and `--force` lifts neither. No file is changed while a process holds it,
or another of its group, open for writing. And a database's files all end up as they were at one moment,
before a given record, or all stay as they are. A git folder has a finer form of the second rule, in
`planning`. The caller holds the timeline's lock.
"""

import os
from collections.abc import Mapping
from typing import Protocol

from sandgate.undo import filegroups, in_use, losses
from sandgate.undo.filegroups import FileGroup, FileGroups
from sandgate.undo.store import Step, Store
from sandgate.undo.trees import Trees
from sandgate.workspace.snapshot import COVERED, FileState, same


class DraftPlan(Protocol):
    steps: dict[str, Step]
    refused: dict[str, str]
    impossible: dict[str, str]
    in_use: set[str]


class Consistency:
    def __init__(
        self, plan: DraftPlan, trees: Trees, store: Store, since: int, first_changed: Mapping[str, int]
    ) -> None:
        """`since` is the id of the record before which the plan's files stood as it wants them.

        A database that only a later record changed, as `first_changed` tells, goes back to before that one.
        """
        self._plan, self._trees = plan, trees
        # A database that an earlier command was still writing had no known state until that one ended.
        running = store.records("id < ?1 AND kind = 'command' AND coalesce(ended_after, ?1) >= ?1", since)
        changes = [(one.id, *item) for one in running for item in store.changes(one.id).items()]
        changes += store.changes_since(since)
        versions = ((path, version) for _, path, change in changes for version in change)
        self._groups = FileGroups(trees, store.blobs, versions)
        self._touched: dict[FileGroup, set[str]] = {}
        for path in (*plan.steps, *plan.refused):
            if group := self._groups.of(path):
                self._touched.setdefault(group, set()).add(path)
        self._then: dict[FileGroup, dict[str, FileState | None]] = {
            group: {} for group in self._touched if group.kind != "git"
        }
        starts = {
            group: min(first_changed.get(path, since) for path in self._touched[group])
            for group in self._then
        }
        for number, path, change in changes if self._then else ():
            if (
                (group := self._groups.of(path)) in self._then
                and group
                and not since <= number < starts[group]
            ):
                self._then[group].setdefault(path, change.before)

    def keep_databases_whole(self, *, force: bool) -> None:
        """With `force`, this adds the steps that a database lacks. Otherwise it only takes steps away."""
        if force:
            for group in self._then:
                self._complete(group)
        for group in self._then:
            # By now that id may be another process's, and PostgreSQL would refuse to start.
            step = self._plan.steps.get(os.path.join(group.top, filegroups.PID_FILE))
            if step and step.wanted:
                del self._plan.steps[step.path]
        # Leaving one database may leave another, if a file was moved between them.
        while any(self._leave_if_mixed(group) for group in self._then):
            pass

    def leave_open_files(self) -> None:
        plan = self._plan
        for path, reason in in_use.held_open(self._trees, self._groups, plan.steps, plan.refused).items():
            plan.steps.pop(path, None)
            plan.in_use.add(path)
            plan.refused[path] = reason

    def _outcomes(self, group: FileGroup) -> dict[str, FileState | None]:
        """What the plan leaves at each member that has changed."""
        steps = self._plan.steps
        moved = {step.source for step in steps.values() if step.source}
        return {
            path: steps[path].wanted if path in steps else None if path in moved else self._trees.get(path)
            for path in self._then[group]
        }

    def _complete(self, group: FileGroup) -> None:
        for path, outcome in self._outcomes(group).items():
            now, then = self._trees.get(path), self._then[group][path]
            if (
                not same(outcome, then)
                and _is_kept(then)
                and (_is_kept(now) or (now and now.kind == "large"))
            ):
                self._plan.steps[path] = Step(path, now, then)

    def _leave_if_mixed(self, group: FileGroup) -> bool:
        """Returns whether it took steps away."""
        plan, then = self._plan, self._then[group]
        steps = [path for path in {*then, *self._touched[group]} if path in plan.steps]
        outcomes = self._outcomes(group)
        wrong = [
            path for path in sorted(then) if not filegroups.alike(group, path, outcomes[path], then[path])
        ]
        if not wrong:
            self._tidy(group)
            return False
        lost = next(((path, old) for path in wrong if (old := then[path]) and not _is_kept(old)), None)
        if lost:
            for path in {*steps, *(self._touched[group] & plan.refused.keys())} - plan.in_use:
                plan.refused.pop(path, None)
                plan.impossible[path] = (
                    f"it belongs with {lost[0]}, which was not covered ({losses.WHY[lost[1].kind]})"
                )
        for path in steps:
            del plan.steps[path]
            if not lost:
                plan.refused[path] = f"it belongs with {wrong[0]}, which would not go back with it"
        return bool(steps)

    def _tidy(self, group: FileGroup) -> None:
        """What a mere reader made or removed since is no reason to refuse."""
        plan = self._plan
        if group.kind != "sqlite" or not plan.in_use.isdisjoint(self._touched[group]):
            return
        for path, outcome in self._outcomes(group).items():
            then = self._then[group][path]
            if not same(outcome, then) and _is_kept(then):
                plan.refused.pop(path, None)
                plan.steps[path] = Step(path, self._trees.get(path), then)


def _is_kept(version: FileState | None) -> bool:
    return version is None or version.kind in COVERED
