"""Plans to take back many records in one step, and to keep what others did between and after them.

Each path is walked back from what is there now, through these records' changes, the last first. Where someone
else changed a text in between, the change is merged out of it. If that fails, the path is refused whole, and
`--force` takes it to before the first of the records. A git folder's files are never merged. planning.py
applies its own rules to the result. A merged text is added to the store's blobs, and nothing else is changed.
The caller holds the timeline's lock, and has brought the snapshot up to date.
"""

import contextlib
import dataclasses
import itertools
from collections import defaultdict

from sandgate import control
from sandgate.base.errors import SandgateError
from sandgate.undo import gitfiles, irreversible, merging, planning
from sandgate.undo.planning import Plan
from sandgate.undo.store import Record, Store
from sandgate.undo.timeline import Timeline
from sandgate.workspace.snapshot import Change, FileState, same


class _Diverged(Exception):
    """Someone else's change cannot be told from the one that is to be taken back."""


def plan(timeline: Timeline, records: list[Record], *, force: bool) -> Plan:
    """`records` are in force, and oldest first."""
    if not records:
        return Plan()
    store, own = timeline.store, {record.id for record in records}
    chains: defaultdict[str, list[tuple[Record, Change]]] = defaultdict(list)
    objections: dict[str, str] = {}
    done = _done_in_part(store, records[0].id)
    for record in records:
        changes = {path: one for path, one in store.changes(record.id).items() if path not in done[record.id]}
        objections |= planning.objections(timeline, record, changes, store.conflicts(record.id), own)
        for path, change in changes.items():
            chains[path].append((record, change))
    # The remote still has what was pushed, so the branches that mirror it stay, with their objects.
    pushed = irreversible.pushed_paths(store, records)
    changes, merged = {}, set()
    for path in chains.keys() - pushed:
        chain, now = _in_order(chains[path]), timeline.trees.get(path)
        changes[path] = Change(chain[0].before, chain[-1].after)
        if path not in objections:
            try:
                wanted, was_merged = _walk_back(timeline, path, chain, now)
            except _Diverged:
                objections[path] = "someone else changed it too"
            else:
                changes[path] = Change(wanted, now)
                merged |= {path} if was_merged else set()
    in_git = next((record.git for record in records if record.git), None)
    result = planning.take_back(
        timeline,
        dataclasses.replace(records[0], git=in_git, uncovered=[f for one in records for f in one.uncovered]),
        {path: change for path, change in changes.items() if not same(*change)},
        objections,
        force=force,
        git_untouched=not pushed and _alone_in_git(timeline, records),
        first_changed={path: chain[0][0].id for path, chain in chains.items()},
    )
    result.merged = merged & result.steps.keys()
    return result


def _done_in_part(store: Store, since: int) -> defaultdict[int, set[str]]:
    """By record, the paths that an undo has taken back already, though it was refused others."""
    done: defaultdict[int, set[str]] = defaultdict(set)
    for undo in store.records("kind = 'undo' AND undone_by IS NULL AND status AND id > ?", since):
        paths = store.changes(undo.id).keys()
        for number in undo.reverted:
            done[number] |= paths
    return done


def _in_order(chain: list[tuple[Record, Change]]) -> list[Change]:
    """A command gets its id when it starts, and may have changed the path after a later record did."""
    by_start = [change for _, change in chain]
    by_end = [change for _, change in sorted(chain, key=lambda one: one[0].ended or float("inf"))]
    return min(by_start, by_end, key=_breaks)


def _breaks(chain: list[Change]) -> int:
    return sum(not same(one.after, later.before) for one, later in itertools.pairwise(chain))


def _walk_back(
    timeline: Timeline, path: str, chain: list[Change], state: FileState | None
) -> tuple[FileState | None, bool]:
    """What the path would be without these changes, and whether that took a merge."""
    store, merged = timeline.store, False
    in_git = gitfiles.folder_of(path, timeline.trees.git)
    for before, after in _joined(store, path, chain)[::-1]:
        if _alike(store, path, state, after):
            state = before
        elif _alike(store, path, state, before) or _alike(store, path, before, after):
            continue
        elif in_git or control.is_control_path(path) or path.endswith(".sandgate.toml"):
            raise _Diverged
        elif all(entry and entry.kind in ("folder", "left out") for entry in (state, after)):
            state = before if before is None else state  # A folder goes only if it is empty by then.
        elif any(_alike(store, path, state, earlier.before) for earlier in chain):
            # Someone has put one of the versions in between back.
            rest = next(at for at, one in enumerate(chain) if _alike(store, path, state, one.before))
            state, again = _walk_back(timeline, path, chain[:rest], state)
            return state, merged or again
        else:
            state, merged = _merge(store, after, state, before), True
    return state, merged


def _joined(store: Store, path: str, chain: list[Change]) -> list[Change]:
    """One change for each run of them that nobody else interrupted."""
    joined: list[Change] = []
    for change in chain:
        if joined and _alike(store, path, joined[-1].after, change.before):
            change = Change(joined.pop().before, change.after)
        joined.append(change)
    return joined


def _alike(store: Store, path: str, one: FileState | None, other: FileState | None) -> bool:
    return same(one, other) or gitfiles.only_refreshed(store, path, Change(one, other))


def _merge(
    store: Store, base: FileState | None, now: FileState | None, wanted: FileState | None
) -> FileState:
    if not (base and now and wanted):
        raise _Diverged
    if all(one.kind == "file" and one.size <= merging.LARGEST for one in (base, now, wanted)):
        with contextlib.suppress(SandgateError):
            data = merging.merge(*(store.blobs.read(one.content) for one in (base, now, wanted)))
            if data is not None:
                with store.transaction():
                    content = store.blobs.add_bytes(data)
                return FileState(
                    "file", wanted.mode if now.mode == base.mode else now.mode, len(data), content
                )
    raise _Diverged


def _alone_in_git(timeline: Timeline, records: list[Record]) -> bool:
    """Whether nobody else has changed a git folder since the first of them, and so may need their objects."""
    store, own = timeline.store, {record.id for record in records}
    if any(record.shared_git for record in records):
        return False
    for one in store.records("id > ? AND (kind = 'undo' OR undone_by NOT NULL)", records[0].id):
        own |= {one.id} if one.kind != "outside" else set()
    running = store.records("id < ?1 AND kind = 'command' AND coalesce(ended_after, ?1) >= ?1", records[0].id)
    changes = [(one.id, *item) for one in running for item in store.changes(one.id).items()]
    return not any(
        number not in own
        and gitfiles.folder_of(path, timeline.trees.git)
        and not gitfiles.only_refreshed(store, path, change)
        for number, path, change in (*changes, *store.changes_since(records[0].id))
    )
