"""Tells any number of consumers which paths of a folder tree may have changed.

    feed = watchers.follow(root, on_event=callback)
    dirty = feed.drain()
    for path in dirty.paths: ...
    for tree in dirty.trees:
        for folder, fd, entries in watch.walk(root, tree): ...

Paths are relative to the root, which is "". Every folder is watched, `.git` and `node_modules` too. Where
events are missing (no inotify, no watches left, a network file system, an unreadable folder, a full queue),
that part is reported in `trees`, for the consumer to walk.

The feeds of one tree share a watcher, whose thread ends when the last of them is closed. A watcher's lock
covers its events and its feeds' sets. The lock of `Watchers` covers only the table, and never a walk.
"""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

import contextlib
import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sandgate.base import inotify, safefs, threads

_BATCH_SECONDS = 0.01
_POLL_SECONDS = 1.0
_MOST_PATHS = 100_000
_ARRIVED = inotify.CREATE | inotify.MOVED_TO
_GONE = inotify.DELETE | inotify.MOVED_FROM


class Dirty(NamedTuple):
    paths: set[str]
    """Made, written, removed, renamed or given another mode. A removed folder stands for all in it."""
    trees: set[str]
    """Folders in which anything may have changed: new or moved ones, and those that give no events."""


class Watchers:
    """One watcher for each tree that is followed."""

    def __init__(self) -> None:
        self._by_root: dict[Path, _Watcher] = {}
        self._lock = threading.Lock()

    def follow(self, root: Path, on_event: Callable[[], None] | None = None) -> Feed:
        """Start following `root`, a path free of links. It returns at once; the first drain names all of it.

        `on_event` is called in a thread of its own soon after each change, and every second while events are
        missing anywhere. It should drain the feed.
        """
        with self._lock:
            if root not in self._by_root:
                self._by_root[root] = _Watcher(root)
            return Feed(self, self._by_root[root], on_event)

    def _remove(self, watcher: _Watcher, feed: Feed) -> None:
        with self._lock:
            if feed in watcher.feeds:
                watcher.feeds = tuple(one for one in watcher.feeds if one is not feed)
                if not watcher.feeds:
                    self._by_root.pop(watcher.root).stop()


def walk(root: Path, tree: str = "") -> Iterator[tuple[str, int, list[os.DirEntry[str]]]]:
    """Each readable folder from `tree` down, following no link: its path, a descriptor, and its entries.

    The descriptor lasts until the next step. Remove entries from the list to keep out of them.
    """
    pending = [tree]
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        safefs.folder(root) as top,
    ):
        while pending:
            path = pending.pop()
            try:
                fd = safefs.open_folder(path, top)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            try:
                entries = list(os.scandir(fd))
                yield path, fd, entries
                pending += [join(path, one.name) for one in entries if one.is_dir(follow_symlinks=False)]
            finally:
                os.close(fd)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def above(path: str) -> Iterator[str]:
    """The folders that hold `path`, the nearest first."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def discarded(paths: set[str], removed: set[str]) -> list[str]:
    """The topmost `removed` paths that were not replaced: no other of `paths` is beside or above them.

    A package manager or a compiler that drops its old files also writes new ones there.
    """
    excuses = removed and removed | {path.rpartition("/")[0] for path in paths - removed}
    return sorted(path for path in removed if excuses.isdisjoint(above(path)))


class Feed:
    """One consumer's place in the stream of changes."""

    def __init__(self, owner: Watchers, watcher: _Watcher, on_event: Callable[[], None] | None) -> None:
        self._owner, self._watcher = owner, watcher
        self.removed: set[str] = set()
        """Those of the last drain's paths that were deleted or moved away, and never made or replaced."""
        self._dirty = Dirty(set(), {""})
        self._gone: set[str] = set()
        self._arrived: set[str] = set()
        self._wake = threading.Event()
        self._closed = False
        watcher.feeds = (*watcher.feeds, self)
        if on_event is not None:
            threads.start(self, self._call_back, on_event)

    def drain(self) -> Dirty:
        """All that may have changed between the last drain and this moment. Microseconds, if nothing did."""
        with self._watcher.lock:
            self._watcher.pump()
            dirty, self._dirty = self._dirty, Dirty(set(), set())
            dirty.trees.update(self._watcher.blind)
            self.removed, self._gone, self._arrived = self._gone - self._arrived, set(), set()
        return dirty

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._owner._remove(self._watcher, self)

    def _add(self, dirty: Dirty, gone: set[str], arrived: set[str]) -> None:
        self._gone |= gone
        self._arrived |= arrived
        self._dirty.paths.update(dirty.paths)
        self._dirty.trees.update(dirty.trees)
        if len(self._dirty.paths) + len(self._dirty.trees) > _MOST_PATHS:
            self._dirty, self._gone, self._arrived = Dirty(set(), {""}), set(), set()
        self._wake.set()

    def _call_back(self, on_event: Callable[[], None]) -> None:
        while not self._closed:
            woken = self._wake.wait(_POLL_SECONDS)
            self._wake.clear()
            if (woken or self._watcher.blind) and not self._closed:
                try:
                    on_event()
                except Exception:
                    logging.exception("cannot act on a change in %s", self._watcher.root)


class _Watcher:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.lock = threading.Lock()
        self.feeds: tuple[Feed, ...] = ()
        self.blind = {""}
        """The trees that give no events."""
        self._folders: dict[int, str] = {}
        self._identity: tuple[int, int] | None = None
        self._events: inotify.Inotify | None = None
        with contextlib.suppress(OSError):
            events = inotify.Inotify()
            stopped, self._stop = os.pipe()
            self._events = events
            threads.start(self, self._listen, events.fd, stopped)

    def stop(self) -> None:
        if self._events is not None:
            os.close(self._stop)

    def pump(self) -> None:
        """Hand the queued events to every feed. The caller holds the lock."""
        if self._events is None:
            return
        dirty = Dirty(set(), set())
        gone: set[str] = set()
        arrived: set[str] = set()
        for watch, mask, name in self._events.read():
            folder = self._folders.get(watch)
            if name and folder is not None:
                path = join(folder, os.fsdecode(name))
                dirty.paths.add(path)
                if mask & (_GONE | _ARRIVED):
                    (gone if mask & _GONE else arrived).add(path)
                if mask & inotify.IS_FOLDER:
                    self._folder_changed(self._events, path, mask, dirty)
            elif mask & (inotify.OVERFLOW | inotify.UNMOUNT):
                self._identity = None
            elif folder == "":
                dirty.paths.add("")
                if mask & inotify.IGNORED or "" in self.blind:
                    self._identity = None
            if mask & inotify.IGNORED:
                self._folders.pop(watch, None)
        try:
            info = os.lstat(self.root)
            identity = (info.st_dev, info.st_ino)
        except OSError:
            identity = (0, 0)
        if identity != self._identity:
            self._identity = identity
            dirty.trees.clear()
            dirty.trees.add("")
        if dirty.trees:
            self._watch(self._events, dirty.trees)
        if dirty.paths or dirty.trees:
            for feed in self.feeds:
                feed._add(dirty, gone, arrived)

    def _folder_changed(self, events: inotify.Inotify, path: str, mask: int, dirty: Dirty) -> None:
        if mask & _ARRIVED or path in self.blind:
            dirty.trees.add(path)
        if mask & _GONE:
            self.blind.discard(path)
        if mask & inotify.MOVED_FROM:
            below = path + "/"
            self.blind = {tree for tree in self.blind if not tree.startswith(below)}
            for watch in [key for key, at in self._folders.items() if at == path or at.startswith(below)]:
                events.remove(watch)
                del self._folders[watch]

    def _watch(self, events: inotify.Inotify, trees: set[str]) -> None:
        """Each folder is watched before it is listed, so that nothing can arrive unseen in between."""
        earlier = {}
        if "" in trees:
            earlier, self._folders, self.blind = self._folders, {}, set()
        pending, last = deque(trees), deque[str]()
        try:
            with safefs.folder(self.root) as top:
                while pending or last:
                    path = (pending or last).popleft()
                    for name in self._watch_one(events, top, path):
                        # If watches run out, let it be where the least is lost.
                        (last if name == "node_modules" else pending).append(join(path, name))
        except OSError:
            self.blind.add("")
        for watch in earlier.keys() - self._folders.keys():
            events.remove(watch)

    def _watch_one(self, events: inotify.Inotify, top: int, path: str) -> list[str]:
        self.blind.discard(path)
        try:
            with safefs.folder(path, top) as fd:
                self._folders[events.add(fd)] = path
                return [entry.name for entry in os.scandir(fd) if entry.is_dir(follow_symlinks=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            self.blind.add(path)
            return []

    def _listen(self, events: int, stopped: int) -> None:
        with self.lock:
            self.pump()
        poller = select.poll()
        poller.register(events, select.POLLIN)
        poller.register(stopped, select.POLLIN)
        while stopped not in dict(poller.poll()):
            with self.lock:
                self.pump()
            time.sleep(_BATCH_SECONDS)
        with self.lock:
            self._events, self.blind = None, {""}
        os.close(events)
        os.close(stopped)
