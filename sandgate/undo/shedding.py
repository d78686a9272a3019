"""Chooses what leaves coverage at a limit. It changes nothing itself.

Regenerable content goes first and other ignored content after it, the heaviest first, and no more than is
needed. A folder goes as a whole if nothing in it ranks higher, so that its later files need no new decision.
A database goes whole or not at all: undoing the part that stayed would corrupt it.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from sandgate.base.dirty import above
from sandgate.undo import databases
from sandgate.undo.importance import Importance, Ranking


class Candidate(NamedTuple):
    importance: Importance
    weight: int
    path: str
    """A folder's ends with `/`."""


def candidates(
    weights: Mapping[str, int], others: Iterable[str], ranking: Ranking, keeps: Callable[[str], bool]
) -> list[Candidate]:
    """In the order in which they should go. `others` are files that weigh nothing, but must not go along."""
    known = {*weights, *others}
    data_folders = databases.data_folders(known)

    @functools.cache
    def kept(folder: str) -> bool:
        return any(map(keeps, filter(None, (folder, *above(folder)))))

    def rank(path: str) -> Importance:
        if kept(path.rpartition("/")[0]):
            return Importance.OWN
        importance = ranking.of(databases.main_file(path, known))
        return max(importance, Importance.IGNORED) if data_folder(path) is not None else importance

    def data_folder(path: str) -> str | None:
        """The outermost that holds it."""
        found = data_folders.intersection(above(path)) if data_folders else ()
        return min(found, key=len, default=None)

    highest: dict[str, Importance] = {}

    def mark(path: str, importance: Importance) -> None:
        for folder in above(path):
            if highest.get(folder, -1) >= importance:
                break
            highest[folder] = importance

    @functools.cache
    def whole(folder: str, importance: Importance) -> str:
        """The topmost folder from this one up that can go, else ""."""
        if highest[folder] > importance or ranking.of(folder, folder=True) is Importance.OWN:
            return ""
        return whole(folder.rpartition("/")[0], importance) or f"{folder}/"

    lesser = {}
    for path in weights:
        mark(path, importance := rank(path))
        if importance is not Importance.OWN:
            lesser[path] = importance
    for path in known if lesser else ():
        if path not in weights and highest.get(path.rpartition("/")[0]) is not Importance.OWN:
            mark(path, rank(path))
    totals = Counter[tuple[Importance, str]]()
    for path, importance in lesser.items():
        if (database := data_folder(path)) is None:
            unit = whole(path.rpartition("/")[0], importance) or databases.main_file(path, known)
            totals[importance, unit] += weights[path]
        elif unit := whole(database, importance):
            totals[importance, unit] += weights[path]
    found = (Candidate(importance, weight, path) for (importance, path), weight in totals.items() if weight)
    return sorted(found, key=lambda one: (one.importance, -one.weight, one.path))


def choose(ordered: list[Candidate], excess: float, *, spare: float = 0) -> list[Candidate]:
    """Enough to weigh `excess`, or all. The lightest that nothing rebuilds stay, up to `spare` together."""
    ordered, chosen = list(ordered), []
    while ordered and ordered[-1].importance is Importance.IGNORED and ordered[-1].weight <= spare:
        spare -= ordered.pop().weight
    for one in ordered:
        if excess > 0:
            chosen.append(one)
            excess -= one.weight
    needed = []
    for one in reversed(chosen):  # A heavy one late in the order may have made lighter ones needless.
        if excess + one.weight <= 0:
            excess += one.weight
        else:
            needed.append(one)
    return sorted(needed, key=lambda one: -one.weight)


def heaviest_folder(
    weights: Mapping[str, int], top: str = "", *, at_least: float = 0, indivisible: Collection[str] = ()
) -> str:
    """Down from `top`, for as long as one folder holds most of the weight. Both end with `/`, or are ""."""
    while top[:-1] not in indivisible:
        inside, total = Counter[str](), 0
        for path, weight in weights.items():
            if path.startswith(top):
                total += weight
                if (end := path.find("/", len(top))) > 0:
                    inside[path[: end + 1]] += weight
        folder, weight = max(inside.items(), key=lambda item: item[1], default=("", 0))
        if weight * 2 <= total or weight < at_least:
            break
        top = folder
    return top
