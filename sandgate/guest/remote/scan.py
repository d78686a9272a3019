"""Finds what a tree in the sandbox holds now, and which of its folders are the sandbox's own dependencies."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from sandgate.base import watch
from sandgate.base.dirty import Dirty
from sandgate.guest.remote.tree import FOLDER, State, Tree

_OBJECT = re.compile(r"(?:^|/)objects/(?:[0-9a-f]{2}/|pack/pack-)")
_WORTH_WATCHING = 2000
"""Fewer paths are walked in a few milliseconds, and watches are left to the user's own tools."""


class Rules(NamedTuple):
    names: list[str]
    markers: list[str]
    """A folder of one of the names, or that holds one of these files, is a dependency folder."""
    limit: float
    """The most bytes in one batch for the host."""


class _TreeListing(NamedTuple):
    states: dict[str, State]
    folders: list[str]
    kept: list[str]
    unreadable: tuple[str, ...] = ()
    marked: bool = False
    linked: bool = False
    """It holds a file with a second name, and a write through that raises no event here."""


class MirroredTree(Tree):
    def __init__(self, root: str, returns: bool) -> None:
        super().__init__(root)
        self.returns = returns
        self.base: dict[str, State] = {}
        """What the host has given, or has been sent."""
        self.kept: list[str] = []
        self.unreadable: list[str] = []
        self.bootstrapped: set[str] = set()
        """What the bootstrap wrote, until that is sent. The host's version replaces it without a conflict."""
        self._large: set[str] = set()
        self._undeleted: set[str] = set()
        self._inode = os.stat(root).st_ino
        self._feed: watch.Feed | None = None
        self._listings: dict[str, _TreeListing] = {}
        self._rules: Rules | None = None

    def present(self) -> bool:
        try:
            return os.stat(self.root).st_ino == self._inode
        except OSError:
            return False

    def held_back(self, found: dict[str, State], fitting: list[str], large: list[str]) -> set[str]:
        """The changes that must not reach the host without the `large` ones.

        What was deleted as one of those appeared may have been moved or packed into it. And a git folder
        that lacks a pack is sound only as it was.
        """
        gone = {path for path in fitting if path not in found}
        if not self._large.issuperset(large):
            self._undeleted |= gone
        self._large, self._undeleted = set(large), self._undeleted & gone if large else set()
        held = set(self._undeleted)
        if any(map(self._in_git, large)):
            held |= {
                path for path in filter(self._in_git, fitting) if path in gone or not _OBJECT.search(path)
            }
        return held

    def _in_git(self, path: str) -> bool:
        return ".git/" in f"{self.root}/{path}"

    def scan(self, rules: Rules) -> dict[str, State]:
        if self._feed is None and len(self.base) > _WORTH_WATCHING:
            self._feed = watch.Watchers().follow(Path(self.root))
        dirty = self._feed.drain() if self._feed and rules == self._rules else Dirty([""])
        self._rules = rules
        for folder in dirty.names:
            self._listings.pop(folder, None)
        found = self._walk(rules, dirty.trees)
        if "" not in dirty.trees and any(listing.linked for listing in self._listings.values()):
            found = self._walk(rules, {""})
        return found

    def _walk(self, rules: Rules, changed: set[str]) -> dict[str, State]:
        found: dict[str, State] = {}
        earlier, self._listings, self.kept, self.unreadable = self._listings, {}, [], []
        pending = [("", False)]
        while pending:
            folder, afresh = pending.pop()
            afresh = afresh or folder in changed
            listing = self._listings[folder] = (not afresh and earlier.get(folder)) or self._list(
                folder, rules
            )
            if listing.marked and folder not in self.base:
                del found[folder]
            found.update(listing.states)
            self.kept += listing.kept
            self.unreadable += listing.unreadable
            pending += [(path, afresh) for path in listing.folders]
        return found

    def _list(self, folder: str, rules: Rules) -> _TreeListing:
        prefix = folder + "/" if folder else ""
        try:
            with os.scandir(f"{self.root}/{folder}") as listing:
                entries = {entry.name: entry for entry in listing}
        except (FileNotFoundError, NotADirectoryError):
            return _TreeListing({}, [], [])
        except OSError:  # What cannot be read is not deleted.
            known = {path: state for path, state in self.base.items() if path.startswith(prefix)}
            return _TreeListing(known, [], [], (folder,))
        in_git = self._in_git(prefix)
        marked = folder and not in_git and any(name in entries for name in rules.markers)
        # A marker does not take away a folder that the host has files of.
        if marked and not any(prefix + name in self.base for name in entries):
            return _TreeListing({}, [], [folder], marked=True)
        states, kept, unreadable, linked = {}, [], [], False
        for name, entry in entries.items():
            path = prefix + name
            try:
                info = entry.stat(follow_symlinks=False)
                if name in rules.names and stat.S_ISDIR(info.st_mode) and not (in_git or path in self.base):
                    kept.append(path)
                    continue
                linked |= stat.S_ISREG(info.st_mode) and info.st_nlink > 1 and not in_git
                state = self.state(path, info)
            except FileNotFoundError:
                continue
            except OSError:
                state = self.base.get(path)
                unreadable.append(path)
            if state is not None:
                states[path] = state
        folders = [path for path, state in states.items() if state.kind == FOLDER]
        return _TreeListing(states, folders, kept, tuple(unreadable), linked=linked)
