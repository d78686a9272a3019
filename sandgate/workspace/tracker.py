"""Keeps a snapshot of a folder tree up to date, at a cost that follows what changed.

    tracker = Tracker(root, Coverage(skip=("node_modules",)), watchers)
    for path, (before, after) in tracker.refresh().items(): ...    # The first call reports every path.
    tracker.entries["src/main.py"].content

Events only say where to look: an entry always comes from the file itself, and a path stays dirty until a
refresh has got through it. A refresh first lists what has changed and then reads it, so that `admit` can
weigh it in between. A tracker has no lock. Each consumer makes its own, and uses it from one thread
at a time; they share the tree's watcher.
"""

import contextlib
import errno
import os
import stat
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from sandgate.base import safefs, watch
from sandgate.base.dirty import Dirty, join
from sandgate.workspace import access, snapshot
from sandgate.workspace.listing import SnapshotListing
from sandgate.workspace.snapshot import Change, Coverage, FileState

_MOST_LINKED = 64
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_LOCKED = (errno.EACCES, errno.EPERM)


class Tracker(SnapshotListing):
    def __init__(
        self,
        root: Path,
        coverage: Coverage,
        watchers: watch.Watchers,
        *,
        entries: Iterable[tuple[str, FileState]] = (),
        read: Callable[[int, int], tuple[bytes, int]] = snapshot.digest,
        unlock: bool = False,
        only: str = "",
    ) -> None:
        """`entries` is an earlier snapshot to go on from. `read` stands in for `snapshot.digest`.

        With `unlock`, what the user owns but may not read is made readable for a moment. With `only`, it
        keeps just that file of `root`, and looks at it on every refresh instead of watching the whole tree.
        """
        super().__init__(entries)
        self.root, self.coverage = root, coverage
        self.admit: Callable[[list[str]], Collection[str]] = lambda _: ()
        """Is told which files are about to be read, and returns those that there is no room for."""
        self.postponed: list[str] = []
        """New files that the last refresh left for `catch_up`."""
        self.left_out_changes: dict[str, list[str]] = {}
        """The left-out folders in which the last refresh met events, with what was discarded from each."""
        self.passing_names = False
        """Set when a name came and went unseen. It may have been a hard link, so `stale` is worth asking."""
        self.scans = 0
        """How many refreshes had anything to look at."""
        self._read, self._unlock, self._only = read, unlock, only
        self._all_git = root.name.endswith(".git") or snapshot.in_git(str(root))
        self._dirty = Dirty()
        self._written: set[str] = set()
        self._changed: list[str] = []
        """Known files that this refresh has yet to read."""
        self._shared_inodes: set[int] = set()
        self._feed = watchers.follow(root / only)  # A file gives no events.

    def close(self) -> None:
        self._feed.close()

    def wake_on_change(self, wake: Callable[[], object]) -> None:
        self._feed.on_change = wake

    @property
    def polled(self) -> int:
        return self._feed.polled

    def mark_dirty(self, paths: Iterable[str] = (), trees: Iterable[str] = ()) -> None:
        """Have the next refresh read `paths` again and walk `trees`, whatever the events say."""
        for path in paths:
            self._dirty.add(path)
        self._dirty.trees.update(trees)

    def refresh(self, *, postpone_over: int | None = None) -> dict[str, Change]:
        """What has changed since the last refresh. After an OSError, the next one still reports it all.

        If there are more than `postpone_over` new files, they are only listed, in `postponed`.
        """
        dirty = self._feed.drain()
        dirty.update(self._dirty)
        # A write through another of a file's names raises no event for this one.
        linked = self._linked if len(self._linked) <= _MOST_LINKED else set()
        self.restamped, self.left_out_changes = set(), {}
        if not (dirty or linked or self.postponed or self._before):
            return {}
        self.scans += 1
        self._dirty = dirty
        self.mark_dirty(self.postponed)
        # The names in other folders are left out, or are found by walking a new folder.
        known = {folder for folder in dirty.names if not folder or folder in self.entries}
        self._written = {join(folder, name) for folder in known for name in dirty.names[folder]}
        self.postponed, self._changed = [], []
        self._scan(self._written | linked, dirty.trees)
        self._read_listed(new=postpone_over is None or len(self.postponed) <= postpone_over)
        self._dirty = Dirty()
        self._note_unknown(dirty)
        return self._changes()

    def catch_up(self) -> dict[str, Change]:
        """Read the files in `postponed`."""
        self.restamped = set()
        self._read_listed(new=True)
        return self._changes()

    def sizes(self, paths: Iterable[str]) -> Iterator[tuple[str, int]]:
        """The present size of each of these files whose content is to be covered."""
        for folder, names in _by_folder(paths).items():
            top = join(folder, "")
            with self._enter(folder) as fd:
                for name in names if fd is not None else ():
                    try:
                        size = os.stat(name, dir_fd=fd, follow_symlinks=False).st_size
                    except OSError:
                        continue
                    if not self._is_large(path := top + name, size):
                        yield path, size

    def listed(self) -> list[str]:
        """The new files that wait to be read, and those that this refresh has found changed or gone."""
        return self.postponed + [path for path, old in self._before.items() if old and old.kind == "file"]

    def leave_out(self, paths: Iterable[str]) -> None:
        """Stop covering what was added to the coverage's `shed`. Nothing counts as deleted by that."""
        for path in paths:
            old = self.entries.find(path := path.rstrip("/"))
            if old is None or old.kind not in ("folder", "file"):
                continue
            try:
                info = os.lstat(self.root / path)
            except OSError:
                continue  # It has just gone, which raised an event.
            inner = list(self.below(path))
            if old.kind == "folder":
                self._put(path, FileState("left out", old.mode, 1, inode=info.st_ino))
            else:
                self._put(path, _large(info))
            for one in (path, *inner) if self.reporting else ():
                was = self._before[one]
                if one != path or was is None or was.kind == old.kind:
                    self._before[one] = self.entries.find(one)

    def stale(self) -> list[str]:
        """The files that a stat walk finds changed, for `mark_dirty`. Any thread may call it."""
        found = []
        for folder, _, listing in watch.walk(self.root):
            entries, listing[:] = list(listing), []
            for entry in entries:
                old = self.entries.find(path := join(folder, entry.name))
                if old and old.kind == "folder":
                    listing.append(entry)
                elif old and old.kind in ("file", "large"):
                    with contextlib.suppress(OSError):
                        if not old.stamp or old.stamp != snapshot.stamp_of(entry.stat(follow_symlinks=False)):
                            found.append(path)
        return found

    def _note_unknown(self, dirty: Dirty) -> None:
        """Account for the dirty names that the snapshot does not hold, and did not hold before."""
        inside: defaultdict[str, Dirty] = defaultdict(Dirty)
        expected = {"", *self.postponed, *self._before}
        for folder, names in dirty.names.items():
            top = folder
            while top and top not in self.entries:
                top = top.rpartition("/")[0]
            now = self.entries.find(top)
            if now and now.kind == "left out" and snapshot.same(now, self._before.get(top, now)):
                inside[top].add_names(folder, names)
            elif not self.passing_names:
                paths = (join(folder, name) for name in names)
                self.passing_names = any(path not in expected and path not in self.entries for path in paths)
        self.passing_names |= bool(inside)
        self.left_out_changes = {top: found.discarded() for top, found in inside.items()}

    def _read_listed(self, *, new: bool) -> None:
        self._read_files(self._changed + self.postponed if new else self._changed)
        self._changed, self.postponed = [], [] if new else self.postponed
        if inodes := self._shared_inodes:
            others = self.entries.with_inodes(inodes) if self.reporting else []
            self._scan({path for path in others if path not in self._before}, set())
            self._read_files(self._changed)
            self._changed, self._shared_inodes = [], set()

    def _read_files(self, paths: list[str]) -> None:
        unkept = self.admit(paths) if paths else ()
        for folder, names in _by_folder(paths).items():
            holder = self.entries.find(folder)
            if holder is None or holder.kind != "folder":
                continue
            with self._enter(folder) as fd:
                for name in names if fd is not None else ():
                    path = join(folder, name)
                    self._read_file(path, name, typing.cast(int, fd), path not in unkept)

    def _scan(self, paths: set[str], trees: set[str]) -> None:
        if "" in trees or "" not in self.entries:
            self._walk("")
            return
        if "" in paths:
            self._walk("", deep=False)
        walked: set[str] = set()
        for folder, names in sorted(_by_folder(paths | trees).items()):
            holder = self.entries.find(folder)
            if holder is None or holder.kind in ("file", "link", "large") or folder in walked:
                continue  # It is gone, lies in a folder that is left out, or has just been walked.
            if holder.kind != "folder":
                walked |= self._walk(folder)
                continue
            found = []
            with self._enter(folder) as fd:
                if fd is not None:
                    found = [join(folder, name) for name in names if self._look(join(folder, name), name, fd)]
            for path in found:
                known = self.entries.find(path)
                walked |= self._walk(path, deep=path in trees or known is None or known.kind != "folder")

    def _walk(self, top: str, *, deep: bool = True) -> set[str]:
        """Returns the folders that it listed."""
        pending, listed = [(top, self._mode_of(top))], set()
        while pending:
            folder, mode = pending.pop()
            old = self.entries.find(folder)
            with self._enter(folder) as fd:
                if mode is None or (fd is None and self._mode_of(folder) is None):
                    self._drop(folder)
                elif fd is None:
                    self._put(folder, FileState("unreadable", mode))
                elif not deep:
                    self._put(folder, FileState("folder", mode))
                else:
                    listing = {entry.name: entry for entry in os.scandir(fd)}
                    if self._only:
                        listing = {name: one for name, one in listing.items() if name == self._only}
                    listed.add(folder)
                    names = () if old is not None and old.kind == "folder" else listing
                    emptied = not listing and old is not None and old.kind == "left out"
                    shed = f"{folder}/" in self.coverage.shed
                    if emptied or shed or (not self._all_git and self.coverage.leaves_out(folder, names)):
                        self._put(
                            folder, FileState("left out", mode, int(bool(listing)), inode=os.fstat(fd).st_ino)
                        )
                    else:
                        self._put(folder, FileState("folder", mode))
                        inner = self._compare(folder, fd, listing)
                        pending += [(path, _folder_mode(path.rpartition("/")[2], fd)) for path in inner]
        return listed

    def _compare(self, folder: str, fd: int, listing: dict[str, os.DirEntry[str]]) -> list[str]:
        """Bring one folder's entries up to date, and return the folders in it."""
        top, known = join(folder, ""), set(self.entries.children(folder))
        paths = {top + name: entry for name, entry in listing.items()}
        for path in known - paths.keys():
            self._drop(path)
        folders, ignores = [], self.coverage.ignores
        for path, entry in paths.items():
            if path not in known and not ignores and entry.is_file(follow_symlinks=False):
                self.postponed.append(path)
            elif self._look(path, entry.name, fd):
                folders.append(path)
        return folders

    def _look(self, path: str, name: str, holder: int) -> bool:
        """Bring one path up to date, unless it is a folder: then return True."""
        old, ignores = self.entries.find(path), self.coverage.ignores
        try:
            info = os.stat(name, dir_fd=holder, follow_symlinks=False)
            target = os.readlink(name, dir_fd=holder) if stat.S_ISLNK(info.st_mode) else None
        except OSError as error:
            if error.errno not in (*_VANISHED, *_LOCKED, errno.EINVAL):
                raise
            self._drop(path)
            return False
        if ignores and ignores(path + "/" if stat.S_ISDIR(info.st_mode) else path):
            self._drop(path)
        elif stat.S_ISDIR(info.st_mode):
            return True
        elif target is not None:
            self._put(path, FileState("link", 0o777, 0, os.fsencode(target)))
        elif not stat.S_ISREG(info.st_mode):
            self._drop(path)
        elif old is None:
            self.postponed.append(path)
        elif (
            path in self._written
            or old.kind == "large"
            or not old.stamp
            or old.stamp != snapshot.stamp_of(info)
        ):
            self._written.discard(path)
            if old.kind == "folder":
                self._put(path, _large(info))  # What was in the folder is gone, whatever becomes of the file.
            self._changed.append(path)
        elif info.st_nlink > 1:
            self._note_link(path)
        return False

    def _read_file(self, path: str, name: str, holder: int, room: bool) -> None:
        try:
            fd = access.open_file(name, holder, unlock=self._unlock)
        except OSError as error:
            if error.errno in _LOCKED:
                return self._put(path, FileState("unreadable", 0))
            if error.errno in _VANISHED:
                return self._drop(path)
            raise
        try:
            info = os.fstat(fd)
            if not stat.S_ISREG(info.st_mode):
                return self._drop(path)  # It was swapped just now, which raised an event of its own.
            large = self._is_large(path, info.st_size)
            if large or not room:
                entry = _large(info)
            else:
                stamp = snapshot.stamp_of(info)
                content, size = self._read(fd, info.st_size)
                entry = FileState("file", info.st_mode & 0o7777, size, content, info.st_ino, stamp)
        finally:
            os.close(fd)
        if self.reporting and entry.kind == "file" and path not in self._before:
            old = self.entries.find(path)
            if old and old.kind == "large" and old[:5] == _large(info)[:5]:
                self._before[path] = entry  # It has not changed, only come to be covered.
        self._put(path, entry)
        if not (large or room):
            self.unkept.add(path)
        elif self.unkept:
            self.unkept.discard(path)
        if info.st_nlink > 1:
            self._shared_inodes.add(info.st_ino)
            self._note_link(path)
        return None

    def _is_large(self, path: str, size: int) -> bool:
        over = 0 < self.coverage.max_file_bytes < size and not self._all_git and not snapshot.in_git(path)
        return over or path in self.coverage.shed

    def _note_link(self, path: str) -> None:
        if not self._all_git and not snapshot.in_git(
            path
        ):  # A local clone links objects, which never change.
            self._linked.add(path)

    def _mode_of(self, folder: str) -> int | None:
        """Asked of its parent, since entering a folder may lend it permissions."""
        parent, _, name = folder.rpartition("/")
        if not folder:
            return _folder_mode(self.root, None)
        with self._enter(parent) as holder:
            return None if holder is None else _folder_mode(name, holder)

    @contextlib.contextmanager
    def _enter(self, folder: str) -> Iterator[int | None]:
        """None if it is gone or cannot be read."""
        with contextlib.ExitStack() as stack:
            try:
                if self._unlock:
                    fd = stack.enter_context(
                        access.folder(folder, stack.enter_context(access.top(self.root)))
                    )
                else:
                    fd = stack.enter_context(safefs.folder(f"{self.root}/{folder}"))
            except OSError as error:
                if error.errno not in (*_VANISHED, *_LOCKED):
                    raise
                fd = None
            yield fd


def _folder_mode(name: str | Path, holder: int | None) -> int | None:
    try:
        info = os.stat(name, dir_fd=holder, follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return info.st_mode & 0o7777 if stat.S_ISDIR(info.st_mode) else None


def _large(info: os.stat_result) -> FileState:
    mode, stamp = info.st_mode & 0o7777, snapshot.stamp_of(info)
    return FileState("large", mode, info.st_size, b"%d" % info.st_mtime_ns, info.st_ino, stamp)


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in filter(None, paths):
        folder, _, name = path.rpartition("/")
        groups[folder].append(name)
    return groups
