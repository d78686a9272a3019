"""What the user is told after a turn, and what the model is told before its next.

`destroyed` and `taken_back` need the timeline's lock.
"""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from sandgate.base.text import printable
from sandgate.undo import gitfiles, losses, schema, turns
from sandgate.undo.store import Store
from sandgate.undo.timeline import Timeline

_MOST_FOR_USER, _MOST_FOR_MODEL = 3, 30
_UNDONE_SINCE = "kind = 'undo' AND id > (SELECT max(after) FROM turns WHERE session = ?)"


def destroyed(timeline: Timeline, session: str) -> str | None:
    """One line with the way back, if the session's last turn destroyed unsaved work."""
    store = timeline.store
    for turn in turns.find(store, "session = ?", session[:12], limit=1):
        if not (records := turns.in_force(store, [turn])):
            break
        changes = turns.changes(store, records)
        repository = losses.destroyed_repository(timeline, changes)
        what = [repository] if repository else []
        if paths := losses.discarded(timeline, records[0].id, changes, no_git=bool(repository)):
            what.append(f"unsaved work in {_named(paths, _MOST_FOR_USER)}")
        if what:
            loss = " and ".join(what)
            return f"this turn deleted or overwrote {loss}. To take it back: sandgate rewind {turn.id}"
    return None


def any_undo(history: Path, session: str) -> bool:
    """Whether anything was undone there since the session's last prompt. It waits for no lock."""
    try:
        with schema.reading(history) as index:
            query = f"SELECT 1 FROM records WHERE {_UNDONE_SINCE} LIMIT 1"
            return index.execute(query, (session[:12],)).fetchone() is not None
    except sqlite3.Error:  # It has no index yet, or one from before there were turns.
        return False


def taken_back(timeline: Timeline, session: str) -> str | None:
    """What undos and rewinds have changed since the session's last prompt, for the model."""
    store = timeline.store
    records = store.records(_UNDONE_SINCE, session[:12])
    changes = turns.changes(store, records)
    paths = [
        path
        for path, change in changes.items()
        if not gitfiles.folder_of(path, timeline.trees.git)
        and any(entry and entry.kind != "folder" for entry in change)
    ]
    what = [f"these files in {timeline.workspace.root}: {_named(paths, _MOST_FOR_MODEL)}"] if paths else []
    if any(gitfiles.folder_of(path, timeline.trees.git) for path in changes):
        what.append("git's commits, branches or index")
    if not what:
        return None
    ran = _named([f"`{one.command}`" for one in records], _MOST_FOR_USER)
    return (
        f"Files were rewound since your last turn began, by {ran}.{_gone(store, session, records[0].id)} "
        f"That changed {'; and '.join(what)}. What you remember of them is out of date: read them again, "
        "and redo that work only if the user asks."
    )


def _gone(store: Store, session: str, since: int) -> str:
    if not store.records("rewinds NOT NULL AND undone_by IS NULL AND id >= ?", since, limit=1):
        return ""
    known = turns.find(store, "session = ?", session[:12])
    first = next((one for one in known if (turns.rewound_by(store, one) or 0) >= since), None)
    return f' Your work from the prompt "{printable(first.label)}" on was taken back.' if first else ""


def _named(names: Iterable[str], most: int) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return printable(", ".join(name[:200] for name in names[:most])) + more
