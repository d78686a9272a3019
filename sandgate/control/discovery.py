"""Finds the places with control files anywhere in a folder tree, from its change events."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from sandgate.base import safefs, watch
from sandgate.base.dirty import above, join
from sandgate.base.folders import Folders, within
from sandgate.control import places, records
from sandgate.control.survey import Place
from sandgate.policy import control_files
from sandgate.workspace import access

_OF_GIT_FOLDER = frozenset({"HEAD", "objects", "refs", "commondir", "worktrees"})
_OF_SETTINGS = frozenset({".envrc", ".mcp.json", "opencode.json", *control_files.AGENT_FOLDERS})
_TELLING = _OF_GIT_FOLDER | _OF_SETTINGS | {".git"}
_OTHERS_CODE = frozenset({"node_modules", "site-packages", "vendor"})


class Finder:
    def __init__(
        self, root: str, folders: Folders, watchers: watch.Watchers, on_event: Callable[[], None] | None
    ) -> None:
        self._root, self._folders = root, folders
        self.touched: set[str] = set()
        """The folders in which something has changed, until `unlock` has looked at them."""
        self._git_folders: set[str] = set()
        """Those that have been walked as such."""
        self._feed = watchers.follow(Path(root), on_event)

    def news(self) -> set[Place] | None:
        """Places that may be new since the last call. None if nothing at all has changed."""
        dirty = self._feed.drain()
        if not dirty:
            return None
        found: set[Place] = set()
        self.touched.update(dirty.names)
        for folder, names in dirty.names.items():
            for name in _TELLING.intersection(names):
                walked = folder in self._git_folders
                found.update(self._places(folder, {name}))
                if not walked and folder in self._git_folders:
                    dirty.trees.add(folder)  # Links may have been laid before it became one.
            path = f"{self._root}/{folder}"
            in_store = not control_files.GIT_STORES.isdisjoint(path.split("/"))
            if in_store and any(os.path.islink(f"{self._root}/{join(folder, name)}") for name in names):
                found.update(self._stores(folder))
        if dirty.trees:
            found.update(self._walk([tree for tree in dirty.trees if dirty.trees.isdisjoint(above(tree))]))
        return found

    def unlock(self, since_ns: int, checked: Collection[str]) -> tuple[list[str], set[Place]]:
        """Open the locked folders that hold a place or a `checked` path. Returns them, and the places.

        What is in one cannot be checked, and would pass for the user's once the user had opened it.
        """
        modes: dict[str, int] = {}
        found: set[Place] = set()
        looked: set[str] = set()
        while self.touched:
            pending, self.touched = _with_ancestors(self.touched) - looked, set()
            looked |= pending
            for folder in sorted(pending):
                path = f"{self._root}/{folder}".rstrip("/")
                with contextlib.suppress(OSError):
                    if _locked(info := os.lstat(path), since_ns):
                        _set_mode(path, info.st_mode | access.LIST)
                        modes[path] = info.st_mode
                        found.update(self._walk([folder]))
        needed = [*checked, *(place.path for place in found)]
        for path in reversed(list(modes)):
            if not any(within(one, path) for one in needed):
                with contextlib.suppress(OSError):
                    _set_mode(path, modes.pop(path))
        return list(modes), found

    def close(self) -> None:
        self._feed.close()

    def _walk(self, trees: list[str]) -> Iterator[Place]:
        unlisted = set(trees)
        for folder, _, entries in watch.walk(Path(self._root), trees):
            unlisted.discard(folder)
            self.touched.add(folder)
            self._git_folders.discard(folder)
            if any(map(os.DirEntry.is_symlink, entries)):
                yield from self._stores(folder)
            unlisted.update([join(folder, one.name) for one in entries if one.is_dir(follow_symlinks=False)])
            if telling := {entry.name for entry in entries if entry.name in _TELLING}:
                yield from self._places(folder, telling)
        self.touched |= unlisted
        for folder in unlisted:  # Git can enter a folder that cannot be listed.
            there = {name for name in _TELLING if os.path.lexists(f"{self._root}/{folder}/{name}")}
            yield from self._places(folder, there)

    def _places(self, folder: str, present: set[str]) -> Iterator[Place]:
        path = f"{self._root}/{folder}".rstrip("/")
        if ".git" in present:
            yield Place("checkout", path)
        if present & _OF_GIT_FOLDER:
            self._git_folders.discard(folder)
            if places.is_git_folder(path):
                self._git_folders.add(folder)
                yield Place("git", path)
        if present - _OF_GIT_FOLDER:
            if records.exists(self._folders, top := Place("top", path)):
                yield top
            elif present & _OF_SETTINGS and self._is_projects_own(folder):
                yield Place("below", path)

    def _stores(self, folder: str) -> Iterator[Place]:
        if places.is_store(path := f"{self._root}/{folder}".rstrip("/")):
            yield Place("store", path)

    def _is_projects_own(self, folder: str) -> bool:
        """A clone or a package comes with its settings, as it would on the host."""
        if not folder or _OTHERS_CODE.intersection(folder.split("/")):
            return False
        while folder and not os.path.lexists(f"{self._root}/{folder}/.git"):
            folder = folder.rpartition("/")[0]
        return not folder


def _locked(info: os.stat_result, since_ns: int) -> bool:
    """Nothing can have changed in a folder that nobody could enter since before then."""
    if not stat.S_ISDIR(info.st_mode) or info.st_mode & access.LIST == access.LIST:
        return False
    return bool(info.st_mode & stat.S_IXUSR) or info.st_ctime_ns >= since_ns


def _set_mode(path: str, mode: int) -> None:
    with safefs.folder(os.path.dirname(path)) as holder:
        access.set_mode(os.path.basename(path), holder, stat.S_IMODE(mode))


def _with_ancestors(folders: set[str]) -> set[str]:
    found = {""}
    for folder in folders:
        while folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found
