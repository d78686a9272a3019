"""Decides what an undo or a restore may change. It changes nothing itself.

A plan compares what a record left at each path with what is there now. A path becomes a step only if nothing
else may have changed it; otherwise it is refused unless forced, or listed as impossible. The caller holds the
timeline's lock from bringing the snapshot up to date until the plan is carried out.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from sandgate import control
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.undo import gitfiles, losses, selection
from sandgate.undo.consistency import Consistency
from sandgate.undo.importance import Importance, Ranking
from sandgate.undo.store import Record, Step
from sandgate.undo.timeline import Timeline
from sandgate.workspace.snapshot import COVERED, Change, FileState, in_git, same

_FOLDERS = ("folder", "left out")


@dataclass
class Plan:
    steps: dict[str, Step] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """Paths that only `--force` would change, each with the reason."""
    impossible: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    """What the command made and is better left, or changed where undo does not look."""
    in_use: set[str] = field(default_factory=set)
    """The refused paths that a process holds open, which `--force` does not change either."""
    merged: set[str] = field(default_factory=set)
    """The steps that keep another's changes to the same file."""


def undo(timeline: Timeline, record: Record, *, force: bool) -> Plan:
    work = selection.work_of(timeline.store, record)
    untouched = work.git is not None and work.git == gitfiles.state(
        timeline.trees, timeline.store, work.changes
    )
    found = objections(timeline, record, work.changes, work.conflicts)
    return take_back(timeline, record, work.changes, found, force=force, git_untouched=untouched)


def objections(
    timeline: Timeline,
    record: Record,
    changes: Mapping[str, Change],
    conflicts: Mapping[str, int | None],
    together: Container[int | None] = (),
) -> dict[str, str]:
    """The paths that another may have changed while it ran, but for the records that go back `together`."""
    store, found = timeline.store, {}
    beside = [] if record.exact else [one for one in store.overlapping(record) if one.id not in together]
    others = [other for other in beside if not other.settled or store.changes(other.id)]
    for path, change in changes.items():
        git = gitfiles.folder_of(path, timeline.trees.git)
        # Two writers of a folder, or of a file that is named for its content, do not differ.
        alike = (git and gitfiles.is_object(path)) or all(not one or one.kind in _FOLDERS for one in change)
        if path in conflicts and conflicts[path] not in together and not alike:
            other = conflicts[path]
            found[path] = f"{f'record {other}' if other else 'someone else'} changed it too"
        elif others:
            found[path] = f"record {others[0].id} ran at the same time, and may have changed it"
        elif record.shared_git and not record.exact and git:
            found[path] = "a command ran in another worktree at the same time, and may have changed it"
    return found


def take_back(
    timeline: Timeline,
    record: Record,
    changes: Mapping[str, Change],
    objected: Mapping[str, str],
    *,
    force: bool,
    git_untouched: bool,
    first_changed: Mapping[str, int] | None = None,
) -> Plan:
    """Reverse `changes`, made from `record` on. `first_changed` has the first record of each, if others."""
    planner = _Planner(timeline, force, first_changed or {})
    moves = losses.moves(changes)
    lost = [
        path
        for path, (before, after) in changes.items()
        if before and before.kind == "large" and not after and path not in moves
    ]
    for path, (before, after) in changes.items():
        objection = objected.get(path, "")
        if lost and not objection and not before and after and after.kind == "file" and not in_git(path):
            objection = f"it may be all that is left of {lost[0]}"  # As after `gzip` or `split`.
        if path in moves and same(planner.trees.get(moves[path]), changes[moves[path]].after):
            planner.move(path, before, moves[path], objection)
        else:
            planner.want(path, before, after, objection)
    plan = planner.finish(record, changes, git_untouched=git_untouched)
    ranking = Ranking(timeline.workspace, timeline.folders)
    for path in [path for path in plan.refused if ranking.of(path) is Importance.REGENERABLE]:
        plan.kept[path] = f"{plan.refused.pop(path)}, and it can be built again"
    for folder in record.uncovered:
        if not any(within(path, folder) for path in plan.impossible):
            plan.kept[folder] = "it changed too, but undo does not cover it"
    return plan


def restore(timeline: Timeline, record: Record, top: str, *, force: bool) -> Plan:
    """Bring back `top` as it was when the record began; if the record made it, as the record left it."""
    planner = _Planner(timeline, force, {})
    first: dict[str, Change] = {}
    made: dict[str, FileState | None] = {}
    last: dict[str, int] = {}
    for number, path, change in timeline.store.changes_since(record.id):
        if not path.startswith("/") if top == "" else within(path, top):
            first.setdefault(path, change)
            last[path] = number
            if number == record.id:
                made[path] = change.after
    existed = first[top].before if top in first else planner.trees.get(top)
    wanted = {path: change.before for path, change in first.items()} if existed else made
    if not existed and not wanted.get(top):
        raise SandgateError(
            f"{top} did not exist at record {record.id}, or is not covered. See `sandgate log`"
        )
    by_hand = {found.id for found in timeline.store.records("kind = 'outside' AND id > ?", record.id)}
    for path, entry in wanted.items():
        if entry is not None:
            now = planner.trees.get(path)
            edited = now is not None and now.kind != "folder" and last[path] in by_hand
            planner.want(path, entry, now, "it was edited since, outside any command" if edited else "")
    return planner.finish(record, {}, git_untouched=False, as_left=not existed)


class _Planner:
    def __init__(self, timeline: Timeline, force: bool, first_changed: Mapping[str, int]) -> None:
        self.trees = timeline.trees
        self._timeline, self._force, self._first_changed = timeline, force, first_changed
        self._plan = Plan()

    def want(
        self, path: str, wanted: FileState | None, expected: FileState | None, objection: str = ""
    ) -> None:
        plan, now = self._plan, self.trees.get(path)
        if same(now, wanted):
            return
        if path.startswith("/") and not self.trees.split(path)[0]:
            plan.impossible[path] = "it is no longer this workspace's git folder"
            return
        only_mode = now and wanted and same(now._replace(mode=wanted.mode), wanted)
        if wanted and wanted.kind not in COVERED and not only_mode:
            if losses.is_destroyed(Change(wanted, expected)):
                plan.impossible[path] = f"it was not covered ({losses.WHY[wanted.kind]})"
            return
        if now and wanted and now.kind in _FOLDERS and wanted.kind == "folder" and not same(now, expected):
            return  # Someone has made the folder again.
        for_good = now and now.kind not in COVERED and not only_mode
        if now and for_good and now.kind != "large":
            (plan.impossible if wanted else plan.kept)[path] = f"it is not covered ({losses.WHY[now.kind]})"
            return
        if not same(now, expected) and not gitfiles.only_refreshed(
            self._timeline.store, path, Change(expected, now)
        ):
            if gitfiles.only_refreshed(self._timeline.store, path, Change(wanted, expected)):
                return
            objection = "it was changed since"
        if for_good:
            warning = "it is too large to keep a copy of, so this step could not be undone"
            objection = f"{objection}, and {warning}" if objection else warning
        if cause := self._unsafe(path, wanted):
            plan.impossible[path] = cause
        elif objection and not self._force:
            plan.refused[path] = objection
        else:
            plan.steps[path] = Step(path, now, wanted)

    def move(self, path: str, wanted: FileState | None, source: str, objection: str) -> None:
        if self.trees.get(path) is not None:
            self._plan.impossible[path] = f"its place is taken. It is now {source}"
        elif objection and not self._force:
            self._plan.refused[path] = objection
        else:
            self._plan.steps[path] = Step(path, None, wanted, source)

    def finish(
        self, record: Record, changes: Mapping[str, Change], *, git_untouched: bool, as_left: bool = False
    ) -> Plan:
        plan = self._plan
        sources = {step.source for step in plan.steps.values() if step.source}
        for source in sources:
            for group in (plan.steps, plan.refused, plan.kept):
                group.pop(source, None)
        groups: dict[str, list[str]] = {}
        for path in (*plan.steps, *plan.refused):
            if top := gitfiles.folder_of(path, self.trees.git):
                groups.setdefault(top, []).append(path)
        for top, paths in groups.items():
            made = top in changes and changes[top].before is None
            self._keep_sound(record, top, paths, made=made, untouched=git_untouched)
        consistency = Consistency(
            plan, self.trees, self._timeline.store, record.id + as_left, self._first_changed
        )
        consistency.keep_databases_whole(force=self._force)
        # Force clears away what is in the way, and that may be in use too.
        if self._force:
            self._fit_folders(sources, force=True)
        consistency.leave_open_files()
        self._fit_folders(sources, force=False)
        consistency.keep_databases_whole(force=False)
        return plan

    def _fit_folders(self, sources: set[str], *, force: bool) -> None:
        steps = self._plan.steps
        for path in sorted(steps):
            if path in steps and steps[path].wanted is not None:
                self._make_way(path, force=force)
        for path in sorted(steps, reverse=True):
            self._empty(steps[path], sources, force=force)

    def _keep_sound(self, record: Record, top: str, paths: list[str], *, made: bool, untouched: bool) -> None:
        """A git folder goes back as a whole or not at all, and keeps every object that may be needed."""
        plan, now = self._plan, self.trees.get(top)
        if made and not untouched and self._force:
            for path in (top, *self.trees.below(top)):
                plan.steps[path] = Step(path, self.trees.get(path), None)
            return
        blocker = next(
            (path for path in paths if path in plan.refused), top if made and not untouched else None
        )
        head = plan.steps.get(f"{top}/HEAD")
        gone = not (self.trees.get(f"{top}/HEAD") or head or made or (now and now.kind != "folder"))
        gone &= bool(record.git) and top not in plan.steps and not untouched
        for path in paths:
            step = plan.steps.get(path)
            if step and (blocker or gone):
                del plan.steps[path]
                if gone:
                    plan.impossible[path] = "that repository is gone. Undo its removal first"
                else:
                    plan.refused[path] = "the repository has moved on since"
            elif step and step.wanted is None and not untouched and gitfiles.is_object(path):
                del plan.steps[path]
        if not (blocker or gone or untouched):
            # What is brought back may point to objects that were pruned afterwards.
            for _, path, (before, _) in self._timeline.store.changes_since(record.id + 1):
                if before and within(path, top) and gitfiles.is_object(path) and not self.trees.get(path):
                    plan.steps.setdefault(path, Step(path, None, before))

    def _make_way(self, path: str, *, force: bool) -> None:
        """Every folder above `path` must be one by the time that it is written."""
        plan, parent, missing = self._plan, path, []
        while self.trees.split(parent)[1]:
            parent = parent.rpartition("/")[0]
            now, step = self.trees.get(parent), plan.steps.get(parent)
            then = step.wanted if step else now
            if then and then.kind in _FOLDERS:
                break
            if now and not (force and now.kind in COVERED):
                del plan.steps[path]
                plan.refused[path] = f"{parent} is no longer a folder"
                return
            missing.append(Step(parent, now, FileState("folder", 0o755)))
        plan.steps.update({step.path: step for step in missing})

    def _empty(self, step: Step, sources: set[str], *, force: bool) -> None:
        """A folder goes only if all that is in it does."""
        plan = self._plan
        if not step.now or step.now.kind != "folder" or (step.wanted and step.wanted.kind == "folder"):
            return
        staying = [
            path for path in self.trees.below(step.path) if path not in plan.steps and path not in sources
        ]
        entries = {path: entry for path in staying if (entry := self.trees.get(path))}
        if staying and step.wanted and force and all(one.kind in COVERED for one in entries.values()):
            plan.steps.update({path: Step(path, entry, None) for path, entry in entries.items()})
        elif staying:
            del plan.steps[step.path]
            if step.wanted or not in_git(step.path):
                (plan.refused if step.wanted else plan.kept)[step.path] = "it holds other files"

    def _unsafe(self, path: str, wanted: FileState | None) -> str | None:
        if wanted is None or wanted.kind not in ("file", "link") or gitfiles.is_object(path):
            return None
        if not (control.is_control_path(path) or path.startswith("/") or path.endswith(".sandgate.toml")):
            return None
        timeline = self._timeline
        try:
            data = wanted.content if wanted.kind == "link" else timeline.store.blobs.read(wanted.content)
        except SandgateError as error:
            return str(error)
        return control.unsafe_to_restore(timeline.folders, timeline.workspace, path, data)
