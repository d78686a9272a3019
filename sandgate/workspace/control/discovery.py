"""Finds the places with control files anywhere in a folder tree, from its change events."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from sandgate.folders import Folders
from sandgate.workspace import watch
from sandgate.workspace.control import names, places, records
from sandgate.workspace.control.survey import Place

_OF_GIT_FOLDER = frozenset({"HEAD", "objects", "refs", "commondir", "worktrees"})
_OF_SETTINGS = frozenset({".envrc", ".mcp.json", "opencode.json", *names.AGENT_FOLDERS})
_TELLING = _OF_GIT_FOLDER | _OF_SETTINGS | {".git"}
_OTHERS_CODE = frozenset({"node_modules", "site-packages", "vendor"})


class Finder:
    def __init__(self, root: str, folders: Folders, on_event: Callable[[], None] | None) -> None:
        self._root, self._folders = root, folders
        self._feed = watch.follow(Path(root), on_event)

    def news(self) -> set[Place] | None:
        """Places that may be new since the last call. None if nothing at all has changed."""
        dirty = self._feed.drain()
        if not dirty.paths and not dirty.trees:
            return None
        found: set[Place] = set()
        for path in dirty.paths:
            folder, _, name = path.rpartition("/")
            if name in _TELLING:
                found.update(self._places(folder, {name}))
        for tree in dirty.trees:
            if not _has_ancestor_in(tree, dirty.trees):
                found.update(self._walk(tree))
        return found

    def close(self) -> None:
        self._feed.close()

    def _walk(self, tree: str) -> Iterator[Place]:
        unlisted = {tree}
        for folder, _, entries in watch.walk(Path(self._root), tree):
            unlisted.discard(folder)
            unlisted.update(
                watch.join(folder, one.name) for one in entries if one.is_dir(follow_symlinks=False)
            )
            if telling := _TELLING.intersection(entry.name for entry in entries):
                yield from self._places(folder, set(telling))
        for folder in unlisted:  # Git can enter a folder that cannot be listed.
            there = {name for name in _TELLING if os.path.lexists(f"{self._root}/{folder}/{name}")}
            yield from self._places(folder, there)

    def _places(self, folder: str, present: set[str]) -> Iterator[Place]:
        path = f"{self._root}/{folder}".rstrip("/")
        if ".git" in present:
            yield Place("checkout", path)
        if present & _OF_GIT_FOLDER and places.is_git_folder(path):
            yield Place("git", path)
        if present - _OF_GIT_FOLDER:
            if records.exists(self._folders, top := Place("top", path)):
                yield top
            elif present & _OF_SETTINGS and self._is_projects_own(folder):
                yield Place("below", path)

    def _is_projects_own(self, folder: str) -> bool:
        """A clone or a package comes with its settings, as it would on the host."""
        if not folder or _OTHERS_CODE.intersection(folder.split("/")):
            return False
        while folder and not os.path.lexists(f"{self._root}/{folder}/.git"):
            folder = folder.rpartition("/")[0]
        return not folder


def _has_ancestor_in(tree: str, trees: set[str]) -> bool:
    while tree:
        tree = tree.rpartition("/")[0]
        if tree in trees:
            return True
    return False
