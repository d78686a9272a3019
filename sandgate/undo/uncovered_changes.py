"""Notices changes in the folders that a command can write, but is not recorded in."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sandgate.base import watch
from sandgate.base.dirty import Dirty
from sandgate.base.folders import within
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.workspace import writable

_MOST_FOLLOWED = 8


class UncoveredChanges:
    """One sandbox's worktrees and opened folders. The control-file check watches the same ones."""

    def __init__(self, folders: Sequence[str], watchers: watch.Watchers, timelines: OpenTimelines) -> None:
        self._watchers, self._timelines = watchers, timelines
        self._innermost_first = sorted(folders, key=len, reverse=True)
        known = set(folders)
        tops = [
            one for one in folders if os.path.isdir(one) and not writable.covers(known, os.path.dirname(one))
        ]
        self._held = {top: self._watchers.follow(Path(top)) for top in tops[:_MOST_FOLLOWED]}

    def close(self) -> None:
        for feed in self._held.values():
            feed.close()

    @contextlib.contextmanager
    def watching(self, covered: set[str], tell: Callable[[str, list[str]], None]) -> Iterator[None]:
        """`tell` gets each folder that changed during the block outside `covered`, and what it lost."""
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            feeds = {
                top: stack.enter_context(contextlib.closing(self._watchers.follow(Path(top))))
                for top in self._held
                if not writable.covers(covered, top)
            }
            for feed in feeds.values():
                feed.drain()
            yield
            changed = {
                os.path.join(top, folder, name): events
                for top, feed in feeds.items()
                for folder, names in feed.drain().names.items()
                for name, events in names.items()
                if name
            }
        changed = {path: events for path, events in changed.items() if not writable.covers(covered, path)}
        for folder in self._innermost_first if changed else ():
            inside = Dirty()
            for path in [path for path in changed if within(path, folder)]:
                inside.add(path, changed.pop(path))
            # Another agent's commands in its own worktree are recorded there.
            if inside and not self._timelines.used_since(Path(folder), began):
                tell(folder, inside.discarded())
