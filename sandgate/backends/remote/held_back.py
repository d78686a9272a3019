"""What a remote sandbox has in place of the host's control files, until the user applies or drops it.

Its changes to agents' folders and git's hooks go to the private copies that local sandboxes mount, and its
unsafe config keys to the list of what is held. Whatever those hold is laid over the host's files at each
upload, so it also reaches a new sandbox, and leaves one when it is discarded. The caller holds the lock of
`Sync`.
"""

import contextlib
import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from sandgate.base.folders import Folders, within
from sandgate.base.stamps import stamp
from sandgate.control import aside, copies
from sandgate.control.copies import Copies, Copy
from sandgate.control.review import ReviewEvent
from sandgate.control.survey import Item, Place
from sandgate.git import gitconfig
from sandgate.git.gitconfig import ConfigEntry
from sandgate.guest.remote.tree import FILE, State, Tree
from sandgate.policy.control_files import INERT
from sandgate.workspace.locate import Workspace


class HeldBack:
    def __init__(self, folders: Folders, workspace: Workspace, root: Path, names: Sequence[str]) -> None:
        """`names` are the folders below `root` that have private copies. All paths are from `root`."""
        self._folders, self._root = folders, str(root)
        stored = Copies(folders, copies.location(folders, workspace))
        self._copies = {name: stored.of(f"{root}/{name}") for name in names}
        self._trees = {name: Tree(copy.tree) for name, copy in self._copies.items()}
        self.states: dict[str, State | None] = {}
        """The paths at which a copy differs from the host."""
        self._keys: dict[str, dict[str, tuple[str, list[str]]]] = {}
        """By config and key, the id and the values."""
        self._index: object = None
        self._current: set[str] = set()
        """The folders that have been brought up to date since the last `refresh` began."""

    def copies(self) -> list[Copy]:
        return [copy for copy in self._copies.values() if os.path.isdir(copy.tree) and _is_plain(copy.folder)]

    def refresh(self) -> set[str]:
        """Catch up with the host and the user's answers. Returns the paths that may have changed."""
        before, self.states, self._current = {*self.states, *self._keys}, {}, set()
        for copy in self.copies():
            with contextlib.suppress(OSError):  # It is too large, and the sandbox gets the host's.
                self._follow(os.path.relpath(copy.folder, self._root))
        self._read_keys()
        return before | {*self.states, *self._keys}

    def takes(self, path: str) -> bool:
        """Whether a change of `path` goes to a copy, which it brings up to date. Raises OSError."""
        folder = self._folder_of(path)
        if folder is None or within(path, f"{folder}/worktrees") or not _is_plain(f"{self._root}/{folder}"):
            return False
        if folder not in self._current:
            self._follow(folder)
        # A new repository comes with samples of hooks.
        return path in self.states or not INERT.fullmatch(path)

    def put(self, path: str, state: State | None, content: IO[bytes], mtime_ns: int) -> None:
        tree, name = self._in_copy(path)
        if state is None:
            tree.remove(name)
        elif state.kind == FILE and content.seek(0, os.SEEK_END) > copies.LARGEST:
            raise OSError(errno.EFBIG, "it is too large to be held from the host")
        else:
            content.seek(0)
            tree.put(name, state, content, mtime_ns)
        self.states[path] = tree.state(name)

    def open(self, path: str) -> IO[bytes]:
        tree, name = self._in_copy(path)
        return tree.open(name)

    def differs(self, path: str) -> bool:
        """Whether the user has `path` to approve, as of the last `refresh`."""
        folder = self._folder_of(path)
        return folder is not None and path[len(folder) + 1 :] in self._copies[folder].held

    def keys(self, path: str) -> dict[str, list[str]]:
        """The values that are held of one git config."""
        return {key: values for key, (_, values) in self._keys.get(path, {}).items()}

    def set_keys(self, path: str, entries: Sequence[ConfigEntry], shown: set[str]) -> list[ReviewEvent]:
        """Hold `entries`, and no longer any other of the keys that the sandbox was `shown`."""
        file, events, before = f"{self._root}/{path}", [], self._keys.get(path, {})
        for key in dict.fromkeys(entry.key for entry in entries):
            items = tuple(Item("key", file, key, entry.value) for entry in entries if entry.key == key)
            if self.keys(path).get(key) != [item.value for item in items]:
                kept = aside.keep_key(self._folders, Place("git", os.path.dirname(file)), items)
                events.append(ReviewEvent("aside", items, kept))
        for key in shown.intersection(before).difference(entry.key for entry in entries):
            aside.release(self._folders, before[key][0])
        self._index = object()  # Two writes within a clock tick can leave the same stamp.
        self._read_keys()
        return events

    def _read_keys(self) -> None:
        index = stamp(aside.held_path(self._folders))
        if index == self._index:
            return
        self._keys, self._index = {}, index
        for kept, item in aside.held(self._folders).items():
            if item.kind == "key" and item.name != gitconfig.UNREADABLE and within(item.path, self._root):
                values = [one.value for one in aside.read(self._folders, kept)[1]]
                self._keys.setdefault(os.path.relpath(item.path, self._root), {})[item.name] = (kept, values)

    def _follow(self, folder: str) -> None:
        copy, tree = self._copies[folder], self._trees[folder]
        copy.follow_host()
        copy.follow_sandbox()
        self.states |= {f"{folder}/{name}": tree.state(name) for name in copy.differing()}
        self._current.add(folder)

    def _folder_of(self, path: str) -> str | None:
        return next((name for name in self._copies if path.startswith(f"{name}/")), None)

    def _in_copy(self, path: str) -> tuple[Tree, str]:
        folder = str(self._folder_of(path))
        return self._trees[folder], path[len(folder) + 1 :]


def _is_plain(folder: str) -> bool:
    """A folder, or nothing yet, with no link on the way."""
    return os.path.realpath(folder) == folder and (os.path.isdir(folder) or not os.path.lexists(folder))
