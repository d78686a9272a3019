"""What a command did in all, and which command `undo` and `diff` mean when they are given no id."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from sandgate.base.errors import SandgateError
from sandgate.undo.importance import Importance, Ranking
from sandgate.undo.store import Record, Store
from sandgate.workspace.snapshot import Change, same

LONG_SECONDS = 10
"""A command that runs for longer is likely to have had an editor working beside it."""


class Work(NamedTuple):
    changes: dict[str, Change]
    conflicts: dict[str, int | None]
    git: bytes | None
    """How it left the git folders that it changed."""


class Choice(NamedTuple):
    record: Record
    passed: dict[int, str]
    """The later records that were passed over, each with the reason."""


def work_of(store: Store, record: Record) -> Work:
    """A record's changes, joined with those of the processes that it left running."""
    changes: dict[str, Change] = {}
    conflicts: dict[str, int | None] = {}
    git = None
    for one in _family(store, record):
        conflicts |= store.conflicts(one.id)
        git = one.git or git
        for path, change in store.changes(one.id).items():
            if earlier := changes.get(path):
                if not same(earlier.after, change.before):
                    conflicts.setdefault(path, None)
                change = Change(earlier.before, change.after)
            changes[path] = change
    return Work({path: change for path, change in changes.items() if not same(*change)}, conflicts, git)


def is_doubtful(record: Record) -> bool:
    """Whether it holds a whole interval that was long or had no end of its own, as a server's has."""
    if record.exact:
        return False
    killed = record.state != "completed" or (record.status or 0) > 128
    return record.kind == "background" or killed or (record.ended or 0) - record.started > LONG_SECONDS


def last(store: Store, ranking: Ranking, freed: Callable[[Record], bool] = lambda _: False) -> Choice:
    """The last command that is worth taking back. `freed` says if more can be undone of one that stuck."""
    passed, seen = dict[int, str](), set[int]()
    for record in store.not_undone():
        parents = store.records("token = ?", record.parent) if record.parent else []
        undone = any(parent.undone_by for parent in parents)
        if parents and not undone and (parents[0].parts or len(_with_changes(store, parents[0])) > 1):
            record = parents[0]
        if record.id in seen:
            continue
        seen.add(record.id)
        # A watcher builds again after each undo, also under names that say nothing.
        met = _met_before(store, record)
        least = Importance.OWN if undone or (met and not record.tried) else Importance.IGNORED
        changes = work_of(store, record).changes
        if not (record.parts or record.held) and not matters(ranking, changes, least):
            passed[record.id] = "it changed only caches and build output"
        elif met and not record.tried and changes.keys() <= met:
            passed[record.id] = "a background process only wrote again what an earlier undo had dealt with"
        elif record.tried and not (record.settled and not is_doubtful(record) and freed(record)):
            passed[record.id] = "an earlier undo could not finish it"
        else:
            return Choice(record, passed)
    but = "".join(f", but for {number} ({reason})" for number, reason in list(passed.items())[:1])
    raise SandgateError(
        f"no command has changes left to undo here{but}. To name a record, see `sandgate log`"
    )


def matters(ranking: Ranking, changes: Mapping[str, Change], least: Importance = Importance.IGNORED) -> bool:
    """Whether there is more among the changes than caches and build output."""
    return any(_rank(ranking, *one) >= least for one in changes.items())


def _met_before(store: Store, record: Record) -> set[str]:
    """The paths of its command that were undone or refused, if only background work of it is left."""
    if record.kind != "background" and (record.parts or store.changes(record.id)):
        return set()
    where = "?1 IN (token, parent) AND (undone_by NOT NULL OR tried NOT NULL)"
    dealt_with = store.records(where, record.parent or record.token)
    return {path for one in dealt_with for path in store.changes(one.id)}


def _family(store: Store, record: Record) -> list[Record]:
    where = "parent = ? AND (undone_by IS NULL OR undone_by = ?)"
    return [record, *store.records(where, record.token, record.undone_by)]


def _with_changes(store: Store, record: Record) -> list[Record]:
    return [one for one in _family(store, record) if one is not record or store.changes(one.id)]


def _rank(ranking: Ranking, path: str, change: Change) -> Importance:
    folder = all(entry is None or entry.kind in ("folder", "left out") for entry in change)
    return ranking.of(path, folder=folder)
