"""Tells any number of consumers which paths of a folder tree may have changed.

    feed = watchers.follow(root, on_event=callback)
    dirty = feed.drain()
    for folder, names in dirty.names.items(): ...
    for folder, fd, entries in watch.walk(root, dirty.trees): ...

Paths are relative to the root, which is "". Every folder is watched, `.git` and `node_modules` too, until
half of the user's watches are taken. The rest are polled at each drain, which is slower but reports the same.
Where events are missing (no inotify, a network file system, an unreadable folder, a full queue), that part is
reported in `trees`, for the consumer to walk.

The feeds of one tree share a watcher, whose thread ends when the last of them is closed. A watcher's lock
covers its events and its feeds' changes. The lock of `Watchers` covers only the table, and never a walk.
"""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

import contextlib
import errno
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sandgate.base import inotify, safefs, threads
from sandgate.base.dirty import ARRIVED, GONE, Dirty, join
from sandgate.base.polling import PolledFolder

_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 0.01, 0.05
_REST_PER_BATCH = 30
_POLL_SECONDS = 1.0
_REST_PER_POLL = 10
"""Polling while no consumer asks takes about a tenth of the time at most."""
_FIRST_WATCHES = 64
_MOST_PATHS = 100_000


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
                self._by_root[root] = _Watcher(root, self._watches)
            return Feed(self, self._by_root[root], on_event)

    def _watches(self) -> int:
        return sum(watcher.watches for watcher in list(self._by_root.values()))

    def _remove(self, watcher: _Watcher, feed: Feed) -> None:
        with self._lock:
            if feed in watcher.feeds:
                watcher.feeds = tuple(one for one in watcher.feeds if one is not feed)
                if not watcher.feeds:
                    self._by_root.pop(watcher.root).stop()


def walk(root: Path, trees: Iterable[str] = ("",)) -> Iterator[tuple[str, int, list[os.DirEntry[str]]]]:
    """Each readable folder from `trees` down, following no link: its path, a descriptor, and its entries.

    The descriptor lasts until the next step. Remove entries from the list to keep out of them.
    """
    pending = list(trees)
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
            except PermissionError:
                continue
            finally:
                os.close(fd)


@contextlib.contextmanager
def _resting() -> Iterator[None]:
    """Let more events gather after a costly batch. A new folder that fills meanwhile raises none."""
    began = time.thread_time()
    yield
    rest = _REST_PER_BATCH * (time.thread_time() - began)
    time.sleep(min(max(rest, _BATCH_SECONDS), _LONGEST_BATCH_SECONDS))


class Feed:
    """One consumer's place in the stream of changes."""

    def __init__(self, owner: Watchers, watcher: _Watcher, on_event: Callable[[], None] | None) -> None:
        self._owner, self._watcher = owner, watcher
        self.on_change: Callable[[], object] = lambda: None
        """Is called at each change, under the watcher's lock: it may do no more than wake a thread."""
        self._dirty = Dirty([""])
        self._wake = threading.Event()
        self._closed = False
        watcher.feeds = (*watcher.feeds, self)
        if on_event is not None:
            threads.start(self, self._call_back, on_event)

    def drain(self) -> Dirty:
        """All that may have changed between the last drain and this moment. Microseconds, if nothing did."""
        with self._watcher.lock:
            self._watcher.pump(poll=True)
            dirty, self._dirty = self._dirty, Dirty()
            dirty.trees.update(self._watcher.blind)
        return dirty

    @property
    def polled(self) -> int:
        """How many folders got no watch for want of them."""
        return len(self._watcher.polled)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._owner._remove(self._watcher, self)

    def _add(self, dirty: Dirty) -> None:
        self._dirty.update(dirty)
        if self._dirty.count + len(self._dirty.trees) > _MOST_PATHS:
            self._dirty = Dirty([""])
        self._wake.set()
        self.on_change()

    def _call_back(self, on_event: Callable[[], None]) -> None:
        while not self._closed:
            woken = self._wake.wait(max(_POLL_SECONDS, _REST_PER_POLL * self._watcher.poll_seconds))
            self._wake.clear()
            if (woken or self._watcher.blind or self._watcher.polled) and not self._closed:
                try:
                    with _resting():
                        on_event()
                except Exception:
                    logging.exception("cannot act on a change in %s", self._watcher.root)


class _Watcher:
    def __init__(self, root: Path, all_watches: Callable[[], int]) -> None:
        self.root, self._all_watches = root, all_watches
        self.lock = threading.Lock()
        self.feeds: tuple[Feed, ...] = ()
        self.blind = {""}
        """The trees that give no events."""
        self.polled: dict[str, PolledFolder] = {}
        """The folders beyond our share of watches. All below one are polled too."""
        self.poll_seconds = 0.0
        self._folders: dict[int, str] = {}
        self._most_watches, self._mode = sys.maxsize, 0
        self._identity: tuple[int, int] | None = None
        self._events: inotify.Inotify | None = None
        with contextlib.suppress(OSError):
            events = inotify.Inotify()
            stopped, self._stop = os.pipe()
            self._events = events
            threads.start(self, self._listen, events.fd, stopped)

    @property
    def watches(self) -> int:
        return len(self._folders)

    def stop(self) -> None:
        if self._events is not None:
            os.close(self._stop)

    def pump(self, *, poll: bool = False) -> None:
        """Hand the queued events to every feed. The caller holds the lock."""
        if self._events is None:
            return
        dirty = Dirty()
        for watch, names in self._events.read().items():
            folder, own = self._folders.get(watch), names.pop("", 0)
            if names and folder is not None:
                dirty.add_names(folder, names)
            if own & (inotify.OVERFLOW | inotify.UNMOUNT):
                self._identity = None
            elif own and folder == "":
                dirty.add("")
                if own & inotify.IGNORED or "" in self.blind:
                    self._identity = None
            if own & inotify.IGNORED:
                self._folders.pop(watch, None)
        if poll and self.polled:
            self._poll(dirty)
        for folder, names in dirty.names.items():
            for name, mask in names.items():
                if mask & inotify.IS_FOLDER:
                    self._folder_changed(self._events, join(folder, name), mask, dirty)
        try:
            info = os.lstat(self.root)
            identity = (info.st_dev, info.st_ino)
            if info.st_mode != self._mode:  # A polled root has no parent to report this.
                self._mode = info.st_mode
                if "" in self.polled and identity == self._identity:
                    dirty.add("")
        except OSError:
            identity = (0, 0)
        if identity != self._identity:
            self._identity = identity
            dirty.trees.clear()
            dirty.trees.add("")
        if dirty.trees:
            self._watch(self._events, dirty.trees)
        if dirty:
            for feed in self.feeds:
                feed._add(dirty)

    def _poll(self, dirty: Dirty) -> None:
        began = time.thread_time()
        for folder, polled in list(self.polled.items()):
            try:
                for mask, name in polled.events():
                    dirty.add_names(folder, {name: mask})
            except OSError:
                del self.polled[folder]
                dirty.trees.add(folder)
        self.poll_seconds = time.thread_time() - began

    def _folder_changed(self, events: inotify.Inotify, path: str, mask: int, dirty: Dirty) -> None:
        if mask & ARRIVED or path in self.blind:
            dirty.trees.add(path)
        if mask & GONE:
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
            earlier, self._folders, self.blind, self.polled = self._folders, {}, set(), {}
        share, most = inotify.most_watches() // 2, self._most_watches
        pending, last = deque(trees), deque[str]()
        try:
            with safefs.folder(self.root) as top:
                while pending or last:
                    path = (pending or last).popleft()
                    for name in self._watch_one(events, top, path, share):
                        # If watches run out, let it be where the least is lost.
                        (last if name == "node_modules" else pending).append(join(path, name))
        except OSError:
            self.blind.add("")
        for watch in earlier.keys() - self._folders.keys():
            events.remove(watch)
        if self._most_watches < most and self.watches > self._most_watches:
            trees.add("")
            self._watch(events, trees)

    def _add_watch(self, events: inotify.Inotify, fd: int, path: str, share: int) -> bool:
        # The end of the share is kept for the top folders of trees that are followed later.
        room = share if self.watches < _FIRST_WATCHES else share - share // 8
        if path.rpartition("/")[0] in self.polled or self.watches >= self._most_watches:
            return False
        if self._all_watches() >= room:
            return False
        try:
            self._folders[events.add(fd)] = path
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            # Other programs hold more than the other half, and would find none left.
            self._most_watches = self.watches // 2
            return False
        return True

    def _watch_one(self, events: inotify.Inotify, top: int, path: str, share: int) -> list[str]:
        self.blind.discard(path)
        self.polled.pop(path, None)
        try:
            with safefs.folder(path, top) as fd:
                if self._add_watch(events, fd, path, share):
                    return [entry.name for entry in os.scandir(fd) if entry.is_dir(follow_symlinks=False)]
                polled = self.polled[path] = PolledFolder(f"{self.root}/{path}", fd)
                return list(polled.folders)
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
            with _resting(), self.lock:
                self.pump()
        with self.lock:
            self._events, self.blind, self.polled = None, {""}, {}
        os.close(events)
        os.close(stopped)
