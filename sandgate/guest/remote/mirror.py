"""The sandbox's side of sync: it applies the host's batches, and packs what changed here.

A batch for the host is kept until the host says that it is applied, so a lost reply loses nothing.

Each tree's `base` is what the host has given or been sent, and a change is a difference from it. The host's
changes always win: what they displace goes back in a batch, for the host to save. Callers hold `lock` for
whatever reads or changes a tree's base.
"""

from __future__ import annotations

import base64
import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator
from typing import IO, Any

from sandgate.guest.remote import batch
from sandgate.guest.remote.batch import BatchChange
from sandgate.guest.remote.handover import Handover, Inheritance
from sandgate.guest.remote.scan import MirroredTree, Rules
from sandgate.guest.remote.tree import FILE, FOLDER, State, Tree

_INLINE_BYTES = 256 << 10
_MOST_LISTED = 2000


class Mirror:
    def __init__(self, folder: str, restored: bool) -> None:
        self.handover = Handover(folder)
        self.inherited = self.handover.read() if restored else Inheritance()
        self.lock = threading.RLock()
        self.trees: dict[str, MirroredTree] = {}
        self.rules = Rules([], [], 0)
        self.discarding = False
        """What changes now is not for the host."""
        self._folder = folder
        self._waiting: list[int] = []
        self._made = 0

    def add(self, name: str, wanted: str, returns: bool) -> str:
        """Give the tree a place, at `wanted` if that can be ours alone. Returns the place."""
        if name not in self.trees:
            tree = self.trees[name] = MirroredTree(self._place(os.path.expanduser(wanted)), returns)
            tree.base = self.inherited.bases.pop(name, {})  # It tells which dependency folders are shared.
            if tree.base and returns and self.inherited.unsynced:
                tree.bootstrapped = set(self.inherited.unsynced[name])
            else:  # What an earlier guest left is only ever corrected from the host's side.
                tree.base = tree.scan(self.rules)
        return self.trees[name].root

    def mark_bootstrapped(self) -> None:
        for tree in self.trees.values():
            if tree.returns:
                tree.bootstrapped = {path for path, _ in tree.scan(self.rules).items() - tree.base.items()}

    def intact(self) -> bool:
        """False if a tree has vanished, or has been emptied while no command ran."""
        return all(
            tree.present() and (not tree.base or os.listdir(tree.root)) for tree in self.trees.values()
        )

    def places(self) -> list[str]:
        """The folders outside its own that this guest, or one before it, has made."""
        with contextlib.suppress(FileNotFoundError), open(f"{self._folder}/places", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
        return []

    def apply(self, file: IO[bytes]) -> list[tuple[str, str]]:
        """Take the host's changes. Returns the tree and path of those that another user's files keep out."""
        refused = []
        self.handover.put_back()
        with self._batch() as writer:
            for change, content in batch.read(file):
                try:
                    self._apply(writer, change, content)
                except PermissionError:
                    _take_over(self.trees[change.tree].root, change.path)
                    content.seek(0)
                    try:
                        self._apply(writer, change, content)
                    except PermissionError:
                        refused.append((change.tree, change.path))
        return refused

    def _apply(self, writer: batch.BatchWriter, change: BatchChange, content: IO[bytes]) -> None:
        """Where this side has changed too, its version is sent back."""
        tree, path = self.trees[change.tree], change.path
        now, old = tree.state(path), tree.base.get(path)
        differs = now is not None and now.kind != FOLDER and now not in (old, change.new)
        if tree.returns and differs and path not in tree.bootstrapped:
            self._pack(writer, tree, BatchChange(change.tree, path, now, old, displaced=True))
        if change.new is None:
            for kept in tree.kept:
                if kept == path or kept.startswith(path + "/"):
                    tree.remove(kept, whole=True)
            tree.remove(path)
            tree.base.pop(path, None)
            return
        if now is not None and now.kind == FOLDER and change.new.kind != FOLDER:
            self._displace_folder(writer, change.tree, path)
        self._clear_way(writer, change.tree, os.path.dirname(path))
        tree.put(path, change.new, content, change.mtime_ns)
        tree.base[path] = change.new

    def collect(self) -> dict[str, Any]:
        """Pack what has changed here. Returns the batches that the host has yet to apply."""
        room, left_out, unreadable = self.rules.limit, [], []
        self.handover.put_back()
        with self._batch() as writer:
            for name, tree in self.trees.items():
                if self.discarding or not (tree.returns and tree.present()):
                    continue
                found, tree.bootstrapped = tree.scan(self.rules), set()
                fitting, large, room = _choose(tree, found, room)
                waiting = tree.held_back(found, fitting, large)
                unreadable += tree.unreadable
                left_out += [(name, path) for path in large]
                for path in (path for path in fitting if path not in waiting):
                    with contextlib.suppress(OSError):  # It is seen again next time.
                        state = self._pack(
                            writer, tree, BatchChange(name, path, found.get(path), tree.base.get(path))
                        )
                        if state is None:
                            del tree.base[path]
                        else:
                            tree.base[path] = state
        missing = {"left_out": left_out[:_MOST_LISTED], "unreadable": unreadable[:_MOST_LISTED]}
        return {"batches": self.waiting(), **missing}

    def rebase(self) -> bool:
        """Make the trees their own base, so that the host corrects them. True if they had changed."""
        differed = False
        for tree in self.trees.values():
            old, tree.base = tree.base, tree.scan(self.rules) if tree.present() else {}
            differed |= old != tree.base
        return differed

    def waiting(self) -> list[tuple[int, int, str | None]]:
        """The number, the size and, if it is small, the content of each batch for the host."""
        listed = []
        for number in self._waiting:
            size = os.path.getsize(self.path(number))
            with open(self.path(number), "rb") as file:
                small = base64.b64encode(file.read()).decode() if size <= _INLINE_BYTES else None
            listed.append((number, size, small))
        return listed

    def acknowledge(self, applied: int) -> None:
        if any(number <= applied for number in self._waiting):
            with self.lock:
                while self._waiting and self._waiting[0] <= applied:
                    os.unlink(self.path(self._waiting.pop(0)))

    def path(self, number: int) -> str:
        return f"{self._folder}/transfer/out-{number}"

    @contextlib.contextmanager
    def _batch(self) -> Iterator[batch.BatchWriter]:
        path = self.path(self._made + 1)
        with open(path, "wb") as file:
            writer = batch.BatchWriter(file)
            try:
                yield writer
            finally:
                writer.finish()
                if writer.count:
                    self._made += 1
                    self._waiting.append(self._made)
                else:
                    os.unlink(path)

    def _pack(self, writer: batch.BatchWriter, tree: Tree, change: BatchChange) -> State | None:
        if change.new is None or change.new.kind != FILE:
            return writer.add(change)
        with tree.open(change.path) as content:
            return writer.add(change, content)

    def _displace_folder(self, writer: batch.BatchWriter, name: str, folder: str) -> None:
        tree = self.trees[name]
        if os.listdir(f"{tree.root}/{folder}"):
            for path, state in tree.scan(self.rules).items():
                if path.startswith(folder + "/") and state.kind != FOLDER and state != tree.base.get(path):
                    self._pack(writer, tree, BatchChange(name, path, state, displaced=True))
        tree.remove(folder, whole=True)

    def _clear_way(self, writer: batch.BatchWriter, name: str, folder: str) -> None:
        """A file or link may have taken the place of a folder that the host still has."""
        tree = self.trees[name]
        if folder and os.path.realpath(full := f"{tree.root}/{folder}") == full and os.path.isdir(full):
            return
        if folder:
            self._clear_way(writer, name, os.path.dirname(folder))
            if (state := tree.state(folder)) is not None and state.kind != FOLDER:
                self._pack(writer, tree, BatchChange(name, folder, state, displaced=True))
                tree.remove(folder)

    def _place(self, wanted: str) -> str:
        fallback = f"{self._folder}/work{wanted}"
        if wanted not in self.places():
            # What is there already may be another session's, or the real workspace.
            if os.path.isdir(fallback) or os.path.lexists(wanted) or not _make(wanted):
                wanted = fallback
            else:
                with open(f"{self._folder}/places", "ab") as file:
                    file.write(os.fsencode(wanted) + b"\0")
        if not os.path.isdir(wanted) and not _make(wanted):
            raise OSError(f"cannot make {wanted}")
        return os.path.realpath(wanted)


def _make(path: str) -> bool:
    """Make a folder that does not exist yet, through sudo where the template offers that."""
    try:
        os.makedirs(path)
    except PermissionError:
        _as_root("install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), "--", path)
        return os.access(path, os.W_OK)
    except OSError:
        return False
    return True


def _take_over(root: str, path: str) -> None:
    """Make `path` and the folders above it this user's, and nothing else: a server may need its own files."""
    names, own = path.split("/"), [root]
    while names and not os.path.islink(own[-1]):
        own.append(f"{own[-1]}/{names.pop(0)}")
    _as_root("chown", "-h", f"{os.getuid()}:{os.getgid()}", "--", *own)


def _as_root(*argv: str) -> None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(["sudo", "-n", *argv], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)


def _choose(tree: MirroredTree, found: dict[str, State], room: float) -> tuple[list[str], list[str], float]:
    """The changed paths that fit, those that do not, and the room that is left."""
    if found == tree.base:
        return [], [], room
    gone = sorted(tree.base.keys() - found.keys(), reverse=True)
    sizes = {path: _size(tree, path, state) for path, state in found.items() if tree.base.get(path) != state}
    fitting, large = [], []
    # Folders come before what they hold, and the largest files are the ones left out.
    for path in gone + sorted(sizes, key=lambda path: (sizes[path], path)):
        cost = sizes.get(path, 0) + batch.OVERHEAD
        if cost > room:
            large.append(path)
        else:
            fitting.append(path)
            room -= cost
    return fitting, large, room


def _size(tree: Tree, path: str, state: State) -> int:
    with contextlib.suppress(OSError):
        return os.lstat(f"{tree.root}/{path}").st_size + 1 if state.kind == FILE else 0
    return 0
