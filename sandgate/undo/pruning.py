"""Keeps a history within its age and size, and decides whether a command may change the workspace.

At the size cap, regenerable content leaves coverage first, then the oldest records go, and then ignored files
that keep being rewritten leave coverage. Whatever else the last hour holds stays, even over the cap: only the
disk bounds it. Every function needs the timeline's lock, and a snapshot that is up to date.
"""

from collections.abc import Mapping

from sandgate.base.errors import SandgateError
from sandgate.undo import gaps, shedding
from sandgate.undo.importance import Importance
from sandgate.undo.limits import MB
from sandgate.undo.timeline import Timeline

_WORTH_SHEDDING = 0.05
"""Of the size cap."""
_MOST_MEASURED = 5


def check(timeline: Timeline) -> None:
    """Raises SandgateError if the user's own files could not be brought back."""
    trees = timeline.trees
    if trees.refusal() and trees.retry():
        timeline.look()
        if trees.refusal() and _free_disk(timeline) and trees.retry():
            timeline.look()
        trees.retry(only_note=True)
    if refusal := trees.refusal():
        raise SandgateError(
            f"cannot take a snapshot for undo: {refusal}, "
            f"or set undo.enabled = false in {timeline.folders.config_file}"
        )
    room = timeline.settings.max_history_mb * MB
    if _estimate(timeline) > max(room, trees.history_after_pruning + room / 10):
        prune(timeline)


def prune(timeline: Timeline) -> None:
    store, trees, settings = timeline.store, timeline.trees, timeline.settings
    age, room = settings.max_days * 86400, int(settings.max_history_mb * MB)
    # Measuring takes seconds in a large store, and commands wait meanwhile.
    fits = not store.may_need_pruning(age, room) and _estimate(timeline) <= room
    if not fits:
        store.prune(age, store.blobs.bytes)
        if (excess := store.history_bytes() - room) > 0:
            _shed_regenerable(timeline, excess, room)
        fits = store.prune(age, room) or (_shed_rewritten(timeline, room) and store.prune(age, room))
        trees.stored_bytes = store.blobs.bytes - store.history_bytes()
    trees.history_after_pruning = _estimate(timeline)
    warning = (
        f"the last hour's history takes over {settings.max_history_mb:g} MB, so undo has no older records. "
        "Raise undo.max_history_mb"
    )
    if trees.warn("history", "" if fits else warning):
        with timeline.saving():
            pass


def _estimate(timeline: Timeline) -> int:
    """What earlier versions take, without asking the index."""
    trees = timeline.trees
    return timeline.store.blobs.bytes - min(trees.bytes(), trees.stored_bytes or trees.bytes())


def _totals(timeline: Timeline) -> dict[str, int]:
    return {path: total for path, (total, _) in timeline.store.earlier_versions().items()}


def _shed_regenerable(timeline: Timeline, excess: int, room: int) -> None:
    found = timeline.trees.limits.candidates(_totals(timeline))
    found = [one for one in found if one.importance is Importance.REGENERABLE]
    if sum(one.weight for one in found) >= room * _WORTH_SHEDDING:
        _shed(timeline, shedding.choose(found, excess), "history")


def _shed_rewritten(timeline: Timeline, room: int) -> bool:
    """What was only deleted keeps its hour: that took no new room, and nothing else can bring it back."""
    store = timeline.store
    weights: Mapping[str, int] = {
        path: total - largest for path, (total, largest) in store.earlier_versions().items()
    }
    found = [one for one in timeline.trees.limits.candidates(weights) if one.weight >= room * _WORTH_SHEDDING]
    # Versions share their blocks, so their sizes say little.
    measured = [
        one._replace(weight=min(one.weight, store.history_bytes(only=gaps.condition(one.path))))
        for one in found[:_MOST_MEASURED]
    ]
    worth = [one for one in measured if one.weight >= room * _WORTH_SHEDDING]
    _shed(timeline, shedding.choose(worth, store.history_bytes() - room), "history")
    return bool(worth)


def _free_disk(timeline: Timeline) -> bool:
    """Give up ignored content and then old records, if that can make room for the user's own files."""
    store, limits = timeline.store, timeline.trees.limits
    goal = store.blobs.bytes - limits.disk_shortfall
    if not limits.disk_shortfall or goal < 0:
        return False
    weights = limits.covered_sizes()
    for path, total in _totals(timeline).items():
        weights[path] = weights.get(path, 0) + total
    chosen = shedding.choose(limits.candidates(weights), limits.disk_shortfall, spare=limits.free()[0] // 100)
    if sum(one.weight for one in chosen) + store.history_bytes() < limits.disk_shortfall:
        return False
    _shed(timeline, chosen, "disk")
    age = timeline.settings.max_days * 86400
    store.prune(age, store.blobs.bytes)
    if (excess := store.blobs.bytes - goal) > 0:
        store.prune(age, max(0, store.history_bytes() - excess))
    return True


def _shed(timeline: Timeline, chosen: list[shedding.Candidate], cause: gaps.Cause) -> None:
    if chosen:
        timeline.trees.limits.shed(chosen, cause)
        timeline.look()
