"""What a record or a turn changed. A long diff comes in parts, and only the part shown is compared."""

from typing import NamedTuple

from markupsafe import Markup

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.undo import selection, turns
from sandgate.undo.diffs import Differ, FileDiff
from sandgate.undo.hunks import DiffLine
from sandgate.undo.reports import describe, git_folder
from sandgate.web import projects
from sandgate.web.highlighting import Highlighter
from sandgate.web.visit import Page, Visit

_LINES, _FILES, _LISTED = 1500, 50, 200
_MOST_BYTES, _MOST_LINES = 4 << 20, 100_000


class ShownFile(NamedTuple):
    number: int
    diff: FileDiff
    lines: list[tuple[DiffLine, Markup]]
    record: int
    """The first that changed it, from before which it can be restored."""


def show(visit: Visit) -> Page:
    project, turn_id, record_id = projects.chosen(visit), visit.number("turn"), visit.number("record")
    hide = files.load(visit.folders, project.root).sandbox.hide
    with projects.history(visit, project) as (store, warning):
        if turn_id is not None:
            turn = turns.choose(store, turn_id)
            records = turns.records(store, turn)
            changes = turns.changes(store, records)
            first_by = {path: one.id for one in reversed(records) for path in store.changes(one.id)}
        elif record_id is not None:
            turn, records = None, [store.choose(record_id)]
            changes = selection.work_of(store, records[0]).changes
            first_by = dict.fromkeys(changes, record_id)
        else:
            raise SandgateError("choose a record or a turn under Activity")
        paths = sorted(path for path in changes if not (path.startswith("/") or git_folder(path)))
        differ = Differ(store, hide, most_bytes=_MOST_BYTES, most_lines=_MOST_LINES)
        first, start = visit.number("file") or 0, visit.number("line") or 0
        shown, room, highlighter = list[ShownFile](), _LINES, Highlighter()
        number, line = first, start
        while number < len(paths) and room and len(shown) < _FILES:
            path = paths[number]
            diff = differ.of(path, changes[path])
            lines = [(one, highlighter.line(path, one.text)) for one in diff.lines(line, line + room)]
            shown.append(ShownFile(number, diff, lines, first_by[path]))
            room, line = room - len(lines), line + len(lines)
            if line >= diff.length:
                number, line = number + 1, 0
    top = max(0, min(first - _LISTED // 4, len(paths) - _LISTED))
    listed = list(enumerate(paths))[top : top + _LISTED]
    return Page(
        "diff",
        {
            "project": project,
            "warning": warning,
            "turn": turn,
            "record": None if turn else records[0],
            "count": len(paths),
            "listed": [(at, path, describe(changes[path])) for at, path in listed],
            "files": shown,
            "continued": bool(first or start),
            "following": {"file": number, "line": line} if number < len(paths) else None,
            "in_git": len(changes) - len(paths),
            "uncovered": sorted({folder for one in records for folder in one.uncovered}),
            "parts_elsewhere": sorted(
                {*(turn.parts if turn else ()), *(part for one in records for part in one.parts)}
            ),
        },
    )
