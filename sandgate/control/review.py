"""Compares one place with its record: adopts the user's changes, and deals with a sandbox's.

A review surveys the place. A new item at a path that no sandbox wrote becomes the user's. Any other
that would make the host run code is put aside, and the place is surveyed again until none is left. Nothing is
removed without a copy being kept. The caller holds the record's lock for the whole review.
"""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.config.files import PROJECT_FILE
from sandgate.control import aside, places
from sandgate.control.inside import InsideView
from sandgate.control.records import PlaceRecord, PlaceRecords
from sandgate.control.survey import Item, Place, Survey, digest

_PUT_ASIDE = ("key", "step", "file", "link", "pointer")
_OF_REPOSITORY = ("git", "store")
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class ReviewEvent:
    """Something to tell the caller."""

    what: str
    """`aside`, `held` (in a private copy), `stuck` (it could not be put aside), `restored`, `unlocked` or
    `changed`."""
    items: tuple[Item, ...]
    detail: str = ""


@dataclass
class Review:
    folders: Folders
    store: PlaceRecords
    exposed: Callable[[str], bool]
    suspect: Callable[[str], bool]
    """Whether a sandbox has been able to write a path since the last look."""
    by_sandbox: Callable[[str], bool] = lambda _: True
    """False if it is certain that none did, although one could."""
    named: Callable[[str], bool] = lambda _: True
    """False if no sandbox was seen to write it, which proves nothing of hostile code."""
    views: Callable[[str], list[InsideView]] = lambda _: []
    """The sandboxes that are to go on seeing what is taken from a path."""
    rewriting: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    """Surrounds each change that the review itself makes to a path."""
    patient: bool = False
    """A command is running, and may be in the middle of a rebase or of removing a worktree."""
    events: list[ReviewEvent] = field(default_factory=list)
    unfinished: bool = False
    """Something unsafe is still there, so the place needs another look."""

    def run(self, place: Place) -> tuple[PlaceRecord, Survey]:
        stored = self.store.read(place)
        record = stored or PlaceRecord(place)
        survey = places.look(place, self.folders, self.exposed)
        if not record.inode and place.kind == "top":
            record.adopt(set(survey.items))  # It has only now become a place that agents start in.
        elif stored is None and survey.items:
            self._inherit(record, survey)
        before = record.seen
        stuck: set[str] = set()
        for _ in range(_MOST_ROUNDS):
            self._credit_user(record, survey)
            if not self._mend(record, survey, stuck):
                break
            survey = places.look(place, self.folders, self.exposed)
        else:
            self.unfinished = True
        record.seen = set(survey.items)
        self._tell(record, record.seen - before - record.own)
        self._keep_originals(record, survey)
        if place.kind == "top" and record.past and not os.path.isdir(place.path):
            self.store.write(PlaceRecord(place, past=record.past))  # Undo may bring a worktree back.
        elif not (place.kind in _OF_REPOSITORY and record.past) and not os.path.isdir(place.path):
            self.store.remove(place)
        elif (
            stored or record.seen or place.kind == "top" or (survey.configs and not self.suspect(place.path))
        ):
            with contextlib.suppress(OSError):
                record.inode = os.lstat(place.path).st_ino
            self.store.write(record)
        return record, survey

    def _credit_user(self, record: PlaceRecord, survey: Survey) -> None:
        now = set(survey.items)
        changed = {item.path for item in now ^ record.seen}
        users = {path for path in changed if not (self.suspect(path) and self.by_sandbox(path))}
        if (path := f"{record.place.path}/{PROJECT_FILE}") in changed - users:
            users.update([path] if self._only_tightens(record, survey, path) else [])
        record.own -= {item for item in record.seen - now if item.path in users}
        new = {item for item in now - record.seen if item.path in users}
        record.seen = now
        record.adopt(new)

    def _only_tightens(self, record: PlaceRecord, survey: Survey, path: str) -> bool:
        """Such a project file needs no proof of who wrote it: any clone may bring one along."""
        new, kept = survey.contents.get(path), record.originals.get(path)
        old = kept[1].encode("latin-1") if kept else None
        if record.place.kind != "top" or not new or self.named(path):
            return False
        unknown = old is None and any(item.path == path for item in record.own)
        return not unknown and files.only_tightens(self.folders, Path(record.place.path), old, new)

    def _inherit(self, record: PlaceRecord, survey: Survey) -> None:
        """A repository that was only moved keeps its standing, and a new worktree that of its hooks."""
        if record.place.kind not in _OF_REPOSITORY:
            return
        known: set[tuple[str, ...]] = set()
        inode = survey.stamps[record.place.path]
        for other in self.store.all():
            moved = inode and other.inode == inode[2] and not os.path.lexists(other.place.path)
            if moved or other.place in survey.related:
                known |= {(item.kind, *item[2:]) for item in other.own if moved or item.kind == "hook"}
                # Nor does a move on the host accept what a sandbox changed.
                marked = {(item.kind, *item[2:]) for item in other.seen - other.own}
                record.seen |= {item for item in survey.items if (item.kind, *item[2:]) in marked}
        record.adopt({item for item in survey.items if (item.kind, *item[2:]) in known})

    def _mend(self, record: PlaceRecord, survey: Survey, stuck: set[str]) -> bool:
        """Whether it changed anything."""
        unsafe = [item for item in survey.items if self._unsafe(item, record)]
        due = [item for item in unsafe if not (self.patient and _can_wait(item))]
        due = [item for item in due if item.path not in stuck]
        self.unfinished |= len(due) < len(unsafe)
        due = [item for item in due if item.kind == "link"] or due
        for path in dict.fromkeys(item.path for item in due):
            items = tuple(item for item in due if item.path == path)
            try:
                with self.rewriting(path):
                    self._put_aside(record, survey, items)
            except FileNotFoundError:
                pass
            except OSError as error:
                stuck.add(path)
                self.events.append(ReviewEvent("stuck", items, error.strerror or str(error)))
            if items[0].kind not in ("file", "link"):
                break  # What was reached through it is no control file any more.
        return bool(due) or self._restore_project_file(record)

    def _put_aside(self, record: PlaceRecord, survey: Survey, items: tuple[Item, ...]) -> None:
        """`items` are of one file. Sandboxes get their own view of them before they leave the host."""
        kind, path = items[0][:2]
        data, views = survey.contents.get(path), self.views(path)
        if kind == "key" and data is not None:
            for name in dict.fromkeys(item.name for item in items):
                values = tuple(item for item in items if item.name == name)
                kept = aside.keep_key(self.folders, record.place, values)
                self.events.append(ReviewEvent("aside", values, kept))
            for view in views:
                view.show_keys()
            aside.take_keys(record, data, items)
            return
        copies = {copy.tree: copy for view in views if (copy := view.copy_for(path))}
        with contextlib.ExitStack() as stack:
            for tree in sorted(copies):
                with contextlib.suppress(OSError):  # It leaves the host all the same.
                    stack.enter_context(copies[tree].keeping(path))
            taken = aside.put(self.folders, record, survey, items, keep_folder=bool(copies))
        if taken and not copies:
            aside.hold(self.folders, taken, items[0])
            self.events.append(ReviewEvent("aside", items, taken))

    def _unsafe(self, item: Item, record: PlaceRecord) -> bool:
        if item.kind not in _PUT_ASIDE or item in record.own:
            return False
        # A git folder that the same sandbox could write is checked in its own right.
        return item.kind != "pointer" or not (self.suspect(item.value) or item in record.past)

    def _restore_project_file(self, record: PlaceRecord) -> bool:
        """Deleting it would drop whatever it tightens."""
        path = f"{record.place.path}/{PROJECT_FILE}"
        mine = tuple(item for item in record.own if item.path == path)
        if record.place.kind != "top" or not mine or os.path.lexists(path):
            return False
        self.unfinished |= self.patient
        if self.patient:
            return False
        with contextlib.suppress(OSError), self.rewriting(path):
            if aside.bring_back_original(record, path):
                self.events.append(ReviewEvent("restored", mine))
                return True
        return False

    def _tell(self, record: PlaceRecord, new: set[Item]) -> None:
        if told := tuple(sorted(item for item in new if item.kind in ("hook", "notice"))):
            self.events.append(ReviewEvent("changed", told))
        record.adopt({item for item in record.seen - record.own if item.kind == "notice"})
        # One that passed stays acceptable when no sandbox is running, but is not thereby the user's.
        pointers = [item for item in record.seen if item.kind == "pointer" and self.suspect(item.value)]
        record.past += [item for item in pointers if item not in record.past]

    def _keep_originals(self, record: PlaceRecord, survey: Survey) -> None:
        unsafe = {item.path for item in record.seen - record.own if item.kind in _PUT_ASIDE}
        wanted = {item.path for item in record.own if item.kind in ("file", "link")}
        wanted.update(filter(self.exposed, survey.configs))
        # A sandbox that has removed a file may be about to put something else there.
        needed = wanted | unsafe | set(filter(self.suspect, record.originals))
        record.originals = {path: kept for path, kept in record.originals.items() if path in needed}
        for path in (wanted - unsafe).intersection(survey.contents):
            if stamp := survey.stamps.get(path):
                record.originals[path] = (stamp[1] & 0o777, survey.contents[path].decode("latin-1"))


def _can_wait(item: Item) -> bool:
    """A rebase runs its own steps, and an empty file is one that `program > file` has yet to fill."""
    return item.kind == "step" or item.value == digest(b"")
