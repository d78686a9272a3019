"""Finds what changed in folders that have no watch, at the cost of one `lstat` for each path in them."""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

import contextlib
import os
import stat
import time
from collections.abc import Iterator

from sandgate.base import inotify, safefs

_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def is_fresh(info: os.stat_result) -> bool:
    """Whether it changed so lately that another write could still get the same time."""
    changed = info.st_ctime_ns
    return time.time_ns() - changed < (_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS)


class PolledFolder:
    def __init__(self, path: str, fd: int) -> None:
        self._path = path
        self._stamp = 0
        self._files: dict[str, int] = {}
        self.folders: dict[str, tuple[int, int]] = {}
        """The inode and mode of each folder in it."""
        self._list(fd)

    def events(self) -> Iterator[tuple[int, str]]:
        """The masks and names that a watch would have given since the last call.

        Raises OSError if the folder is gone or cannot be listed.
        """
        with contextlib.suppress(OSError):
            if self._unchanged():
                return
        files, folders = self._files, self.folders
        with safefs.folder(self._path) as fd:
            self._list(fd)
        for name in files.keys() - self._files.keys():
            yield inotify.DELETE, name
        for name in folders.keys() - self.folders.keys():
            yield inotify.DELETE | inotify.IS_FOLDER, name
        for name, stamp in self._files.items():
            if not stamp or files.get(name) != stamp:
                yield (inotify.MODIFY if name in files else inotify.CREATE), name
        for name, state in self.folders.items():
            if folders.get(name) != state:
                kept = name in folders and folders[name][0] == state[0]
                yield (inotify.ATTRIB if kept else inotify.CREATE) | inotify.IS_FOLDER, name

    def _unchanged(self) -> bool:
        """These calls may pass through a link, but only to decide whether to look properly."""
        path = self._path
        if os.lstat(path).st_ctime_ns != self._stamp:
            return False
        return all(os.lstat(f"{path}/{name}").st_ctime_ns == stamp for name, stamp in self._files.items())

    def _list(self, fd: int) -> None:
        stamp, files, folders = _stamp(os.fstat(fd)), {}, {}
        for name in os.listdir(fd):
            with contextlib.suppress(FileNotFoundError):
                info = os.stat(name, dir_fd=fd, follow_symlinks=False)
                if stat.S_ISDIR(info.st_mode):
                    folders[name] = (info.st_ino, info.st_mode)
                else:
                    files[name] = _stamp(info)
        self._stamp, self._files, self.folders = stamp, files, folders


def _stamp(info: os.stat_result) -> int:
    return 0 if is_fresh(info) else info.st_ctime_ns
