"""Works out from the claims who made each change that a snapshot found.

A claim is *open* while its call may be under way, or its writer has the file open or mapped. When it closes,
the path is stamped. The stamps form a chain: the snapshot, what each writer found, what each left, and what
is there now. A claim that left what it found changed nothing, and is dropped. A break in the chain means that
someone without a claim wrote too, most likely the user.

Claims and their closings stay in their file until the changes that they explain are stored, so a new daemon
reads the same chain. The timeline's lock covers all that is here; the file's own lock covers appending and
rewriting.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sandgate.base import safefs
from sandgate.base.dirty import above
from sandgate.protocol import claims
from sandgate.protocol.claims import Stamp
from sandgate.workspace.snapshot import Change, FileState

_TICK_NS = 20_000_000
"""File times come from a clock that may be this coarse."""
_UNKNOWN: Stamp = [0] * 5
"""The stamp of a path in a folder that cannot be entered."""


class Authors(NamedTuple):
    writers: set[str]
    others: bool
    """Someone without a claim changed it too."""


@dataclass(slots=True)
class _Claimed:
    found: Stamp | None
    """What its first writer found, if that is known."""
    open: dict[str, tuple[Stamp | None, int]] = field(default_factory=dict)
    """By writer: what it found, and when."""
    writers: set[str] = field(default_factory=set)
    """Those whose claims have closed."""
    left: Stamp = field(default_factory=list)
    latest: int = 0
    """When it was last claimed."""
    closed: int = 0
    broken: bool = False
    source: str = ""
    tree: bool = False


class Claims:
    def __init__(self, folder: safefs.PrivateFolder, root: str) -> None:
        self._folder, self._top = folder, f"{root}/"
        self._fd = folder.open(claims.FILE, os.O_RDWR | os.O_CREAT)
        self._offset = 0
        self._paths: dict[str, _Claimed] = {}
        self._open: set[str] = set()
        self._trees: set[str] = set()
        self._looked = self._looking = 0
        self._late: set[str] = set()
        self.blind: set[str] = set()
        """The writers that named a path which could not be read."""

    def close(self) -> None:
        os.close(self._fd)

    def appender(self) -> int:
        """A new descriptor for `claims.append`."""
        return self._folder.open(claims.FILE, os.O_WRONLY | os.O_APPEND)

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def unread(self) -> int:
        """In bytes."""
        return max(0, self.size() - self._offset)

    def any_open(self) -> bool:
        return bool(self._open)

    def paths(self) -> Collection[str]:
        return self._paths.keys()

    def rewritten(self) -> list[str]:
        """The paths of closed claims, less those that their first writer made."""
        return [path for path, one in self._paths.items() if one.found != [] and not one.open]

    def count(self) -> int:
        """Of the claimed paths, the very latest included."""
        self._read()
        return len(self._paths)

    def only_added(self, writer: str) -> list[str]:
        """The paths that it has made and left, or none if it has claimed any that was there before."""
        added = []
        for path, one in self._paths.items():
            if writer in one.writers or writer in one.open:
                if one.found != []:
                    return []
                if one.left or one.open:
                    added.append(path)
        return [] if writer in self.blind else added

    def is_by(self, writer: str, path: str) -> bool:
        """Whether it has claimed the path or a tree above it."""
        if (own := self._paths.get(path)) and (writer in own.writers or writer in own.open):
            return True
        return any(writer in one.writers or writer in one.open for one in self._covering(path))

    def wrote_within(self, writer: str, folder: str) -> bool:
        below = f"{folder}/"
        return self.is_by(writer, folder) or any(
            path.startswith(below) and (writer in one.writers or writer in one.open)
            for path, one in self._paths.items()
        )

    def settle(self, active: Callable[[], Iterable[tuple[str, str]]]) -> None:
        """Close the claims that are over. `active` lists the others, by writer and absolute path."""
        self._read()
        if not self._open:
            return
        going_on = {(writer, path.removeprefix(self._top)) for writer, path in active()}
        stamps = {path: self._stamp(path) for path in self._open}
        now = time.time_ns()
        # A call that began meanwhile may already be in those stamps.
        unsure = self._read()
        for writer, path in going_on:
            # It may have been renamed, or be another process's descriptor by now.
            self._claim(path, None).open.setdefault(writer, (None, 0))
        closed = {
            path: stamp
            for path, stamp in stamps.items()
            if path not in unsure and self._close(path, stamp, now, going_on)
        }
        if closed:
            self._append(claims.closing(now, closed))

    def inherit(self, end: float) -> None:
        """Take up a dead daemon's claims. Its sandboxes were gone by `end`, and wrote nothing later."""
        self.settle(lambda: ())
        for one in self._paths.values():
            one.broken |= bool(one.left) and one.left[4] > end * 1e9

    def begin_look(self) -> None:
        """The snapshot is about to be refreshed. Claims that are closed by now end with this look."""
        self._looking, self._late = time.time_ns(), set(self._open)

    def attribute(
        self, changes: Mapping[str, Change], known: Callable[[str], FileState | None]
    ) -> dict[str, Authors]:
        """The authors of each change that anyone claims. `known` gives an unchanged path's entry."""
        self._late |= self._read()
        if not self._paths:
            return {}
        stamps = {path: self._stamp(path) for path in changes if self._trees or path in self._paths}
        self._late |= self._read()

        def edited_before(path: str) -> bool:
            """Whether its first writer found something other than the last snapshot held."""
            one, old = self._paths.get(path), changes[path].before if path in changes else known(path)
            if one is None or one.found is None or self._moved(path):
                return False
            if not one.found:
                return old is not None
            if old is None:  # It is new, unless it lies where the snapshot does not look.
                return 0 < self._looked < one.found[4] + _TICK_NS
            resized = old.kind == "file" and (old.size, old.mode) != (one.found[2], one.found[1] & 0o7777)
            return resized or 0 < self._looked < min(one.found[3:])

        found: dict[str, Authors] = {}
        for path, now in stamps.items():
            own, writers, others = self._paths.get(path), set[str](), False
            # The snapshot may have caught a passing state, such as a temporary name, that no stamp shows.
            passing = bool(now) != (changes[path].after is not None)
            for one in (covering := self._covering(path)):
                writers |= one.writers
                writers.update(
                    writer
                    for writer, seen in one.open.items()
                    if passing or one is not own or not _unchanged(*seen, now)
                )
            if not writers:
                continue
            if own is None:
                # Renaming a folder leaves the times of what it holds as they were.
                others = bool(now) and 0 < self._looked < now[4] and not self._claimed_earlier(path)
                others |= bool(now) and all(not one.open and now[4] > one.closed for one in covering)
            else:
                others = own.broken or edited_before(path) or self._edited_after(path, own, now)
                others = others or bool(own.source and edited_before(own.source))
            found[path] = Authors(writers, others)
        for path in changes.keys() - found.keys():
            if writers := self._indirect(path, changes[path]):
                found[path] = Authors(writers, False)
        return found

    def end_look(self) -> None:
        """Drop the claims whose changes are stored now."""
        self._looked, self.blind = self._looking, set()
        if not (self._paths or self._offset):
            return
        with self._locked():
            self._late |= self._read_locked()
            kept: dict[str, _Claimed] = {}
            for path in self._late & self._paths.keys():
                one = self._paths[path]
                # What each found is of no more use: the snapshot may hold a part of what it did.
                opened: dict[str, tuple[Stamp | None, int]] = dict.fromkeys(one.open, (None, 0))
                kept[path] = _Claimed(None, opened, source=one.source, tree=one.tree)
            data = b"".join(
                claims.line(writer, os.path.join(self._top, path), None, "", one.tree)
                for path, one in kept.items()
                for writer in one.open
            )
            os.pwrite(self._fd, data, 0)
            os.ftruncate(self._fd, len(data))
            self._offset = len(data)
        self._paths, self._open, self._late = kept, set(kept), set()
        self._trees &= self._open

    def _close(self, path: str, left: Stamp, moment: int, going_on: Collection[tuple[str, str]] = ()) -> bool:
        """Close its claims, but for those that are `going_on`. Returns whether none is open any more."""
        one = self._paths[path]
        for writer in list(one.open):
            if (writer, path) in going_on:
                continue
            if not _unchanged(*one.open.pop(writer), left) or self._in_transit(path):
                one.writers.add(writer)
        if not one.open:
            one.left, one.closed = left, moment
            self._open.remove(path)
            if not one.writers:
                del self._paths[path]
        return not one.open

    def _append(self, line: bytes) -> None:
        """Add a line that only a new daemon is to read. On a full disk, that does without it.

        The supervisor would wait for the file's lock, and only the rewriting, which is ours, needs that.
        """
        with contextlib.suppress(OSError), safefs.closing(self.appender()) as fd:
            written = os.write(fd, line)
            end = os.lseek(fd, 0, os.SEEK_CUR)
            earlier = os.pread(self._fd, end - written - self._offset, self._offset)
            self._offset = end
            self._take(earlier)

    def _edited_after(self, path: str, own: _Claimed, now: Stamp) -> bool:
        if own.open or own.left[:4] == now[:4] or _UNKNOWN in (own.left, now):
            return False
        if self._moved(path):
            return bool(now) and now[4] > own.closed
        with contextlib.suppress(OSError):
            if now and os.lstat(os.path.join(self._top, path)).st_nlink > 1:
                return not self._by_inode(now[0], path)
        return True

    def _indirect(self, path: str, change: Change) -> set[str]:
        """The writers of a path that changes by what is done to another."""
        before, after = change
        if before and after and before.kind == after.kind == "file" and before.inode == after.inode:
            return self._by_inode(after.inode, path)
        if any(entry and entry.kind == "left out" for entry in change) and before and after:
            below = [one for name, one in self._paths.items() if name.startswith(f"{path}/")]
            return {writer for one in below for writer in (*one.writers, *one.open)}
        return set()

    def _by_inode(self, inode: int, path: str) -> set[str]:
        """Who has claimed the file under another name that it still has."""
        with contextlib.suppress(OSError):
            if os.lstat(os.path.join(self._top, path)).st_nlink > 1:
                names = [
                    one
                    for name, one in self._paths.items()
                    if name != path and (one.found or [0])[0] == inode
                ]
                return {writer for one in names for writer in (*one.writers, *one.open)}
        return set()

    def _covering(self, path: str) -> list[_Claimed]:
        found = [self._paths[path]] if path in self._paths else []
        return (
            found + [self._paths[top] for top in above(path) if top in self._trees] if self._trees else found
        )

    def _in_transit(self, path: str) -> bool:
        """Its stamps say nothing of what was done to it, since it or a folder above it was renamed."""
        return path in self._trees or self._moved(path)

    def _moved(self, path: str) -> bool:
        return bool(self._trees) and not self._trees.isdisjoint(above(path))

    def _claimed_earlier(self, path: str) -> bool:
        """Under a name that it had before a folder above it was renamed."""
        pending, seen = [path], {path}
        while pending and len(seen) < 100:
            name = pending.pop()
            if name in self._paths:
                return True
            for top in self._trees.intersection(above(name)):
                earlier = self._paths[top].source + name[len(top) :]
                if self._paths[top].source and earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
        return False

    def _claim(self, path: str, found: Stamp | None) -> _Claimed:
        one = self._paths.get(path)
        if one is None:
            one = self._paths[path] = _Claimed(found)
        elif not (one.open or found is None or one.left == _UNKNOWN or self._moved(path)):
            one.broken |= found[:4] != one.left[:4]
        self._open.add(path)
        return one

    def _read(self) -> set[str]:
        """Take in the new claims, and return their paths."""
        if not self.unread():
            return set()
        with self._locked():
            data = self._new_bytes()
        return self._take(data)

    def _read_locked(self) -> set[str]:
        return self._take(self._new_bytes())

    def _new_bytes(self) -> bytes:
        data = os.pread(self._fd, self.unread(), self._offset)
        self._offset += len(data)
        return data

    def _take(self, data: bytes) -> set[str]:
        paths = set()
        for writer, path, moment, found, source, tree in claims.parse(data):
            if writer == claims.CLOSED:
                for name in self._open.intersection(found):
                    if self._paths[name].latest < moment:  # A later claim may have come first in the file.
                        self._close(name, found[name], moment)
                continue
            if path == claims.ANYWHERE:
                self.blind.add(writer)
                continue
            path = (path + "/").removeprefix(self._top)[:-1]
            one = self._claim(path, found)
            one.open.setdefault(writer, (found, moment))
            one.latest = moment
            one.source = source.removeprefix(self._top) or one.source
            if tree:
                one.tree = True
                self._trees.add(path)
            paths.add(path)
        return paths

    def _stamp(self, path: str) -> Stamp:
        try:
            return claims.stamp(os.lstat(path if path[:1] == "/" else self._top + path))
        except PermissionError:
            return _UNKNOWN
        except OSError:
            return []

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._fd, fcntl.LOCK_UN)


def _unchanged(found: Stamp | None, moment: int, now: Stamp) -> bool:
    """A file that was fresh when it was found could have been written again without a new time."""
    return found == now and not (now and stat.S_ISREG(now[1]) and moment - now[4] < _TICK_NS)
