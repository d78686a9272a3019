"""Watches over the control files that one sandbox can write.

The guard opens when a command starts, and shuts once no process is left in the sandbox and a last check is
done. What changes while it is shut is the user's. What changes while it is open is the sandbox's, unless
`authorship` proves otherwise. The caller holds the repository's lock, but any project's check may call
`can_write`, `may_have_written`, `named`, `histories_of` and `tell`.
"""

import os
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from sandgate.base.folders import Folders, within
from sandgate.base.stamps import Stamp
from sandgate.config import files
from sandgate.control import checker, config_edit, corrections, messages
from sandgate.control.authorship import Authorship
from sandgate.control.discovery import Finder
from sandgate.control.inside import InsideView
from sandgate.control.open_guards import OpenGuards
from sandgate.control.review import ReviewEvent
from sandgate.control.survey import TICK_NS, Item, Known, Place, unchanged
from sandgate.workspace import writable

_GRACE_SECONDS = 5
"""How long a running command may use a repository that it has made, as tests do, before it is checked."""
_MOST_FOLLOWED = 8
_MOST_EVENTS = 50


@dataclass
class Reach:
    """What a sandbox can write."""

    trees: list[str]
    """The workspace first."""
    tops: list[str]
    """The folders whose settings agents and Sandgate read."""
    sealed: Callable[[str], bool] = field(default=lambda _: False, compare=False)
    """Whether a path within the trees is read-only inside, or covered by a private copy."""


class Guard:
    def __init__(
        self, folders: Folders, guards: OpenGuards, reach: Reach, on_event: Callable[[], None] | None
    ) -> None:
        self.commands = 0
        self.since_ns = 0
        self.is_open = False
        self.authorship: Authorship = Authorship()
        self.view: InsideView | None = None
        self.unfinished = False
        """Something is waiting to be checked again, even if nothing more changes."""
        self._folders, self._guards, self._on_event = folders, guards, on_event
        self._root = reach.trees[0]
        self._checker = checker.Checker(folders, guards)
        self._finders: dict[str, Finder] = {}
        self._fixed = {Place("user", str(folders.home))}
        self._found: set[Place] = set()
        self._young: dict[Place, float] = {}
        self._unfollowed: dict[str, Stamp] = {}
        self._reach = Reach([], [])
        self._writable: set[str] = set()
        self._sealed = reach.sealed
        self._events: list[ReviewEvent] = []
        self._events_lock = threading.Lock()
        self._before: list[Known] = []
        """How things stood when the guard opened, or when notes were last taken."""
        self._stuck: set[ReviewEvent] = set()
        self._struck: set[str] = set()
        """The configs that keys were taken out of."""
        self._extend(reach)

    @property
    def waiting(self) -> bool:
        """Whether a new repository has yet to be checked."""
        return bool(self._young)

    def can_write(self, path: str) -> bool:
        return writable.covers(self._writable, path) and not self._sealed(path)

    def may_have_written(self, path: str) -> bool:
        return self.can_write(path) and not self.authorship.excludes(path)

    def named(self, path: str) -> bool:
        return self.can_write(path) and self.authorship.named(path)

    def histories_of(self, path: str) -> set[str]:
        """The folders in whose history the sandbox's change of `path` may be."""
        holders = {tree for tree in self._reach.trees if within(path, tree)}
        return holders and holders | {self._root}

    def checked(self, root: str) -> dict[Place, Known] | None:
        """What the last check found, if the sandbox works in `root`."""
        return dict(self._checker.known) if root == self._root else None

    def renew(self) -> None:
        """Have the sandbox's calls so far count no longer against the user's next change."""
        if self.is_open:
            self.authorship.renew(self._known_paths, self._check_all)

    def _known_paths(self) -> list[str]:
        paths = {path for state in self._checker.known.values() for path in state.stamps}
        return list(filter(self.can_write, paths))

    def _check_all(self) -> None:
        self.unfinished = True  # A write through a mapping gives no event.
        self.check()

    def tell(self, events: list[ReviewEvent]) -> None:
        with self._events_lock:
            for event in events:
                self._struck.update(item.path for item in event.items if item.kind == "key")
                if event.what == "aside":  # Of a key that is set again and again, the last value counts.
                    self._events = [one for one in self._events if _subject(one) != _subject(event)]
                if (
                    event not in self._events
                    and event not in self._stuck
                    and len(self._events) < _MOST_EVENTS
                ):
                    self._events.append(event)
                    self._stuck.update([event] if event.what == "stuck" else [])

    def take_notes(self) -> list[str]:
        with self._events_lock:
            events, self._events = self._events, []
        before, self._before = self._before, list(self._checker.known.values())
        if self.view and (paths := self.view.newly_held()):
            events.append(ReviewEvent("held", tuple(Item("file", path, "", "") for path in paths)))
        if not events:
            return []
        # A check may have caught a file while a program wrote it again, or git passed through a commit.
        new = _items(self._before) - _items(before)
        return messages.notes(events, {item.path for item in new}, self._root)

    def begin(self, reach: Reach) -> None:
        """A command is about to start. All that has changed while the guard was shut becomes the user's."""
        self._extend(reach)
        self.check()
        self.open(reach)
        self.commands += 1

    def open(self, reach: Reach) -> None:
        if not self.is_open:
            # A process that is older than a read-only mount can still write below it.
            self.is_open, self.since_ns, self._sealed = True, time.time_ns(), reach.sealed
            self._writable, self._before = set(reach.trees), list(self._checker.known.values())
            for finder in self._finders.values():
                finder.touched.clear()
            self.authorship.begin(self._known_paths)
            self._guards.add(self)
            files.hold(self._checker.project_files)
        self._writable.update(reach.trees)

    def shut(self) -> None:
        """No process is left, and `check` has run since."""
        if self.is_open:
            self.is_open = False
            self._guards.remove(self)
            self.authorship.end()
            files.release(self._checker.project_files)
            with self._events_lock:
                struck, self._struck = self._struck, set()
            for path in struck:
                if not any(writer.can_write(path) for writer in self._guards.writers):
                    with corrections.claimed(self._folders, self.histories_of(path), path):
                        config_edit.tidy(path)

    def close(self) -> None:
        self.shut()
        for finder in self._finders.values():
            finder.close()

    def discover(self) -> None:
        """Take in the change events. The first call walks the trees, and may be made without the lock."""
        due, self.unfinished = self.unfinished, True
        for finder in self._finders.values():
            if (news := finder.news()) is not None:
                due = True
                self._note(news - self._found)
        self.unfinished = due

    def check(self) -> None:
        """Some microseconds, if no event has come."""
        self.discover()
        if not self._checker.outdated() and not self.unfinished and unchanged(self._unfollowed):
            return
        self.unfinished = True  # Until the check is through.
        self._young = {
            place: born
            for place, born in self._young.items()
            if time.monotonic() - born < _GRACE_SECONDS and self._guards.is_running(place.path)
        }
        known = self._checker.known = self._checker.check([*self._fixed, *(self._found - self._young.keys())])
        self._found -= {place for place, state in known.items() if state.stamps.get(place.path) is None}
        followed = set(self._finders)
        self._unfollowed = {
            path: stamp
            for state in known.values()
            for path, stamp in state.stamps.items()
            if not writable.covers(followed, path)
        }
        self.unfinished = bool(self._young) or not all(state.settled for state in known.values())

    def check_in_full(self) -> None:
        """Locked folders too: a command, or the last process, has ended."""
        self.check()
        for tree, finder in self._finders.items():
            # A test that is running may rely on its locked folder.
            if not finder.touched or self._guards.is_running(tree):
                continue
            if os.geteuid() == 0:  # No mode keeps root out.
                finder.touched.clear()
                continue
            checked = [path for state in self._checker.known.values() for path in state.stamps]
            opened, places = finder.unlock(self.since_ns - TICK_NS, checked)
            if opened:
                self._checker.known.clear()
                self._found |= places
                self.unfinished = True
                self.tell([ReviewEvent("unlocked", tuple(Item("notice", path, "", "") for path in opened))])
                self.check()

    def _note(self, new: Collection[Place]) -> None:
        self._found.update(new)
        for place in new:
            waits = place.kind not in ("top", "store") and self._guards.is_running(place.path)
            if waits and any(writer.may_have_written(place.path) for writer in self._guards.writers):
                self._young[place] = time.monotonic()

    def _extend(self, reach: Reach) -> None:
        if reach == self._reach:
            return
        self._reach, self.unfinished = reach, True
        if not self._checker.also_exposed.issuperset(reach.trees):
            self._checker.also_exposed.update(reach.trees)
            self._checker.known.clear()  # Files that were of no concern may be now.
        self._fixed.update(Place("top", top) for top in reach.tops)
        self._fixed.update(Place("checkout", top) for top in reach.tops)
        self._fixed.update(Place("git", tree) for tree in reach.trees)
        for tree in reach.trees:
            if len(self._finders) < _MOST_FOLLOWED and not writable.covers(set(self._finders), tree):
                self._finders[tree] = Finder(tree, self._folders, self._guards.watchers, self._on_event)


def _items(states: list[Known]) -> set[Item]:
    return {item for state in states for item in state.items}


def _subject(event: ReviewEvent) -> tuple[str, set[tuple[str, str]]]:
    return event.what, {item[1:3] for item in event.items}
