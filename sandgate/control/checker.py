"""Reviews places again only when something that they depend on has changed.

A checker remembers, for each place, the stamps of all the files that its last review read. Equal stamps spare
the next review, unless they are too recent to prove anything. The caller holds the repository's lock, and
`check` takes each place's locks in turn: see `open_guards`.
"""

import contextlib
import stat
import time
from collections.abc import Iterable, Iterator

from sandgate.base.folders import Folders
from sandgate.base.stamps import Stamp, stamp
from sandgate.config.files import PROJECT_FILE
from sandgate.control import corrections, records
from sandgate.control.open_guards import ActiveSandbox, OpenGuards
from sandgate.control.review import Review
from sandgate.control.survey import TICK_NS, Known, Place, unchanged
from sandgate.workspace import writable


class Checker:
    def __init__(self, folders: Folders, guards: OpenGuards) -> None:
        self.known: dict[Place, Known] = {}
        self.project_files: dict[str, bytes | None] = {}
        """The user's own `.sandgate.toml`, by folder."""
        self.also_exposed: set[str] = set()
        self._folders, self._guards = folders, guards
        self._edition_path = records.edition_path(folders)
        self._edition: Stamp = None

    def outdated(self) -> bool:
        """Whether the CLI has changed a record. All is then looked at afresh."""
        edition, self._edition = self._edition, stamp(self._edition_path)
        if edition != self._edition:
            self.known.clear()
        return edition != self._edition

    def check(self, starts: Iterable[Place], *, all_worktrees: bool = True) -> dict[Place, Known]:
        """Bring these, and all that they lead to, up to date."""
        found: dict[Place, Known] = {}
        pending = list(starts)
        with contextlib.ExitStack() as stack:
            store = None
            for place in pending:
                if place in found:
                    continue
                with self._guards.place_locks[place]:
                    known = self.known.get(place)
                    if known is None or not (known.settled and unchanged(known.stamps)):
                        store = store or stack.enter_context(records.opened(self._folders))
                        with store.locked(place):
                            known = self.known[place] = self._review(place, store)
                found[place] = known
                siblings = f"{place.path}/worktrees/"
                pending += [
                    one for one in known.related if all_worktrees or not one.path.startswith(siblings)
                ]
        return found

    def _review(self, place: Place, store: records.PlaceRecords) -> Known:
        exposed = writable.places(self._folders) | self.also_exposed
        earlier = self._guards.writers

        def writers() -> list[ActiveSandbox]:
            """Another project's guard may shut during the review, after its sandbox wrote what was read."""
            return list(dict.fromkeys((*earlier, *self._guards.writers)))

        def suspect(path: str) -> bool:
            return any(writer.can_write(path) for writer in writers())

        review = Review(self._folders, store, lambda path: writable.covers(exposed, path), suspect)
        review.by_sandbox = lambda path: any(writer.may_have_written(path) for writer in writers())
        review.named = lambda path: any(writer.named(path) for writer in writers())
        review.views = lambda path: [one.view for one in writers() if one.view and one.can_write(path)]
        review.rewriting = lambda path: corrections.claimed(
            self._folders, {root for writer in writers() for root in writer.histories_of(path)}, path
        )
        review.patient = self._guards.is_running(place.path)
        started = time.time_ns()
        record, survey = review.run(place)
        for event in review.events:
            concerned = [writer for writer in writers() if writer.can_write(event.items[0].path)] or writers()
            if concerned:
                max(concerned, key=lambda writer: writer.commands).tell([event])
        if place.kind == "top":
            kept = record.originals.get(f"{place.path}/{PROJECT_FILE}")
            self.project_files[place.path] = kept[1].encode("latin-1") if kept else None
        settled = not review.unfinished and not any(_too_recent(survey.stamps, started, writers()))
        items, unaccepted = record.seen, record.unaccepted()
        return Known(survey.stamps, settled, survey.related, items, unaccepted)


def _too_recent(stamps: dict[str, Stamp], started: int, writers: list[ActiveSandbox]) -> Iterator[bool]:
    """A process that has written to a mapped file can go on doing so without a new time."""
    oldest = min((writer.since_ns for writer in writers), default=started)
    for path, found in stamps.items():
        if found is not None:
            mappable = stat.S_ISREG(found[1]) and not path.endswith("/index")
            yield (oldest if mappable else started) - TICK_NS < found[0] < started + 10**10
