"""A project's turns, with their commands and edits."""

from dataclasses import dataclass, field

from sandgate.base.errors import SandgateError
from sandgate.undo import search, turns
from sandgate.undo.search import Extent
from sandgate.undo.store import Record, Store
from sandgate.undo.turns import Turn
from sandgate.web import projects
from sandgate.web.visit import Page, Visit
from sandgate.workspace import journal

_RECORDS, _NAMED_FILES = 100, 4


@dataclass
class TurnGroup:
    turn: Turn | None
    rewound_by: int | None
    rows: list[tuple[Record, Extent]] = field(default_factory=list)


def show(visit: Visit) -> Page:
    known = projects.listed(visit.folders)
    project = projects.chosen(visit) if known else None
    text, only, before = visit.text("q"), visit.text("only") or "all", visit.number("before")
    if only not in search.FILTERS:
        raise SandgateError(f"there is no filter {only!r}")
    found, groups, warning = [], [], ""
    if project and journal.location(visit.folders, project.root).is_dir():
        with projects.history(visit, project) as (store, warning):
            found = search.records(store, text, only, before, _RECORDS + 1)
            groups = _grouped(store, found[:_RECORDS])
    older = found[_RECORDS - 1].id if len(found) > _RECORDS else None
    shown = {"projects": known, "project": project, "groups": groups, "warning": warning}
    return Page("activity", shown | {"q": text, "only": only, "before": before, "older": older})


def _grouped(store: Store, records: list[Record]) -> list[TurnGroup]:
    """Two agents' records interleave, and each turn still gets one group."""
    groups: list[TurnGroup] = []
    by_turn: dict[int, TurnGroup] = {}
    for record in records:
        number = None if record.kind in ("outside", "undo") else record.turn
        if number is not None and number not in by_turn:
            for turn in turns.find(store, "id = ?", number):
                by_turn[number] = TurnGroup(turn, turns.rewound_by(store, turn))
                groups.append(by_turn[number])
        group = None if number is None else by_turn.get(number)
        if group is None and (not groups or groups[-1].turn):
            groups.append(TurnGroup(None, None))
        (group or groups[-1]).rows.append((record, search.extent(store, record.id, _NAMED_FILES)))
    return groups
