"""Private copies of agents' folders and `.git/hooks`, which a sandbox gets in place of the host's.

A copy is kept in step one way. Its `base` says what each path held on the host at the last sync. A path that
the host has changed since is copied in, and a sandbox's version that this replaces is put aside. Any other
difference is the sandbox's, and is held: nothing here writes to the host. Both trees are untrusted, so all
access is by descriptor. The `flock` of a copy's folder orders the daemon's threads and the CLI, and no other
lock is taken under it but that of the store of `aside`.
"""

import contextlib
import errno
import json
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sandgate.base import safefs, watch
from sandgate.base.dirty import above, join
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.base.stamps import Stamp, stamp
from sandgate.control import aside
from sandgate.control.survey import TICK_NS, Item, Place, digest, unchanged
from sandgate.workspace.locate import Workspace

LARGEST = 32 << 20
_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 20_000
_STATE = "base.json"
_FOLDER = "folder"


class Content(NamedTuple):
    """A file's mode and bytes, or a link's and its target."""

    mode: int
    data: bytes

    @property
    def signature(self) -> str:
        """As for git, only one bit of a file's mode counts."""
        kind = "link" if stat.S_ISLNK(self.mode) else "program" if self.mode & 0o100 else "file"
        return f"{kind} {digest(self.data)}"


def read(path: str) -> Content | None:
    """None if there is no file or link."""
    parent, name = os.path.split(path)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), safefs.folder(parent) as holder:
        mode = os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            return Content(mode, os.fsencode(os.readlink(name, dir_fd=holder)))
        if stat.S_ISREG(mode):
            return Content(mode, safefs.read(name, holder, limit=LARGEST))
    return None


def write(path: str, content: Content | None) -> None:
    """Replace or remove a file or link, following no link."""
    parent, name = os.path.split(path)
    with safefs.folder(parent, create=0o777 if content else None) as holder:
        if content and not stat.S_ISLNK(content.mode):
            safefs.write(name, holder, content.data, mode=content.mode & 0o777, sync=False)
            return
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=holder)
        if content:
            os.symlink(os.fsdecode(content.data), name, dir_fd=holder)


class _Tree:
    """One side of a copy. It reads again only the files whose stamps have changed."""

    def __init__(self, root: str, *, ours: bool, hooks: bool) -> None:
        self.root, self._ours, self._hooks = root, ours, hooks
        self.entries: dict[str, str] = {}
        """Signatures, by path from the root."""
        self._known: dict[str, tuple[Stamp, str]] = {}
        self._stamps: dict[str, Stamp] | None = None

    def changed(self) -> bool:
        stamps = self._stamps
        return stamps is None or not unchanged(stamps)

    def forget(self) -> None:
        self._stamps = None

    def scan(self, skip: str | None) -> None:
        self._stamps, recent = None, time.time_ns() - TICK_NS
        known: dict[str, tuple[Stamp, str]] = {}
        stamps, size = {self.root: stamp(self.root)}, 0
        if self._ours and os.lstat(self.root).st_mode & 0o700 != 0o700:
            os.chmod(self.root, 0o755)
        for folder, fd, entries in watch.walk(Path(self.root)):
            entries[:] = [entry for entry in entries if join(folder, entry.name) != skip]
            for entry in entries:
                name = join(folder, entry.name)
                with contextlib.suppress(FileNotFoundError):
                    info = entry.stat(follow_symlinks=False)
                    now = (info.st_ctime_ns, info.st_mode, info.st_ino, info.st_size)
                    size += min(info.st_size, LARGEST)
                    if size > _MOST_BYTES or len(known) >= _MOST_ENTRIES:
                        raise OSError(errno.EFBIG, "it holds too much", self.root)
                    # Packages come and go whole, and are too many to look at for each command.
                    # Nothing runs git's samples.
                    if "/node_modules/" not in f"/{folder}/" and not (
                        self._hooks and name.endswith(".sample")
                    ):
                        stamps[f"{self.root}/{name}"] = now
                    before, signature = self._known.get(name, (None, ""))
                    if before != now:
                        signature = self._signature(name, fd, info)
                    known[name] = (now if now[0] < recent else None, signature)
        self._known = known
        self.entries = {name: signature for name, (_, signature) in known.items() if signature}
        if all(found is None or found[0] < recent for found in stamps.values()):
            self._stamps = stamps

    def _signature(self, name: str, holder: int, info: os.stat_result) -> str:
        needed = 0o700 if stat.S_ISDIR(info.st_mode) else 0o400
        if self._ours and info.st_mode & needed != needed:
            with contextlib.suppress(ValueError, NotImplementedError):  # It has become a link.
                mode = stat.S_IMODE(info.st_mode) | needed
                os.chmod(os.path.basename(name), mode, dir_fd=holder, follow_symlinks=False)
        if stat.S_ISDIR(info.st_mode):
            return _FOLDER
        if self._ours and info.st_size > LARGEST:
            return f"large {info.st_size}"
        content = read(f"{self.root}/{name}")
        return content.signature if content else ""


class Copy:
    def __init__(self, folders: Folders, home: Path, folder: str) -> None:
        """`folder` is the host's, and `home` holds the copy and its state."""
        self.folder, self.tree = folder, str(home / "tree")
        self.held: dict[str, str] = {}
        """As of the last sync: by path from the folder, a value that changes when either side does."""
        self._folders, self._home = folders, home
        hooks = folder.endswith(".git/hooks")
        self._host = _Tree(folder, ours=False, hooks=hooks)
        self._inside = _Tree(self.tree, ours=True, hooks=hooks)

    def follow_host(self) -> None:
        if self._host.changed() or not os.path.isdir(self.tree):
            self.sync()

    def follow_sandbox(self) -> None:
        if self._inside.changed():
            self.sync()

    def sync(self) -> None:
        with self._synced():
            pass

    def differing(self) -> list[str]:
        """As `held`, with the folders that only one side has."""
        host, inside = self._host.entries, self._inside.entries
        return [name for name in host | inside if host.get(name) != inside.get(name)]

    def wait_until_quiet(self) -> None:
        """What a program writes between a sync and the mount that follows would vanish for a moment."""
        for _ in range(5):
            self.follow_host()
            if not self._host.changed():
                return
            time.sleep(TICK_NS / 1e9)

    @contextlib.contextmanager
    def keeping(self, path: str) -> Iterator[None]:
        """The block takes a sandbox's file off the host. It stays in the copy, and is thereby held."""
        name = os.path.relpath(path, self.folder)
        with self._synced() as base:
            yield
            base.pop(name, None)
            if now := read(path):
                base[name] = now.signature
            self._host.forget()
            self._inside.forget()

    def discard(self, names: list[str]) -> None:
        with self._synced() as base:
            base.update(dict.fromkeys(names, "discarded"))  # As if the host had changed them since.
        self.sync()

    @contextlib.contextmanager
    def _synced(self) -> Iterator[dict[str, str]]:
        """Holds the lock, and stores the base as the block leaves it."""
        with safefs.PrivateFolder(self._home) as home, home.locked():
            with contextlib.suppress(FileExistsError):
                os.mkdir("tree", 0o755, dir_fd=home.fd)
                home.remove(_STATE)
            stored = _state(home)
            # Agents keep whole worktrees there, which are shared as they are.
            shared = stamp(f"{self.folder}/worktrees")
            skip = "worktrees" if shared and stat.S_ISDIR(shared[1]) else None
            self._host.scan(skip)
            self._inside.scan(skip)
            base = dict(self._host.entries)
            try:
                if self._bring_in(stored[1] if stored else {}, base):
                    self._inside.scan(skip)
                if skip:
                    self._make_folders(skip)
            except OSError:
                self._host.forget()
                raise
            host, inside = self._host.entries, self._inside.entries
            pairs = {name: (host.get(name, _FOLDER), inside.get(name, _FOLDER)) for name in host | inside}
            self.held = {name: f"{old} {new}" for name, (old, new) in pairs.items() if old != new}
            try:
                yield base
            finally:
                if stored != (self.folder, base):
                    home.write(
                        _STATE, json.dumps({"version": 1, "folder": self.folder, "base": base}).encode()
                    )

    def _bring_in(self, before: dict[str, str], now: dict[str, str]) -> bool:
        inside = self._inside.entries
        due = sorted(name for name in before | now if before.get(name) != now.get(name) != inside.get(name))
        for name in reversed(due):
            if inside.get(name) not in (None, _FOLDER, before.get(name)):
                self._put_aside(name)
            if name not in now:
                parent, leaf = os.path.split(f"{self.tree}/{name}")
                # A folder stays if the sandbox has files in it.
                with contextlib.suppress(OSError), safefs.folder(parent) as holder:
                    (os.rmdir if inside.get(name) == _FOLDER else os.unlink)(leaf, dir_fd=holder)
        for name in filter(now.__contains__, due):
            self._make_folders(name if now[name] == _FOLDER else os.path.dirname(name))
            if content := read(f"{self.folder}/{name}"):
                if inside.get(name) == _FOLDER:
                    for below in [one for one in inside if within(one, name)]:
                        self._put_aside(below)
                    self._remove(name)
                write(f"{self.tree}/{name}", content)
                now[name] = content.signature
        return bool(due)

    def _make_folders(self, name: str) -> None:
        for step in [*reversed(list(above(name))), name][1:]:
            try:
                os.close(safefs.open_folder(f"{self.tree}/{step}", create=0o777))
            except NotADirectoryError:
                self._put_aside(step)
                self._remove(step)
                os.close(safefs.open_folder(f"{self.tree}/{step}", create=0o777))

    def _remove(self, name: str) -> None:
        parent, leaf = os.path.split(f"{self.tree}/{name}")
        with safefs.folder(parent) as holder:
            safefs.remove_tree(leaf, holder)

    def _put_aside(self, name: str) -> None:
        with contextlib.suppress(OSError):
            if content := read(f"{self.tree}/{name}"):
                place, item = self.item(name, content)
                aside.keep(self._folders, place, [item], content.data, content.mode)

    def item(self, name: str, content: Content) -> tuple[Place, Item]:
        """What a survey would make of the file, were it on the host."""
        path, parent = f"{self.folder}/{name}", os.path.dirname(self.folder).removesuffix("/.github")
        in_git = self.folder == f"{parent}/hooks"
        place = Place("git" if in_git else "top", parent)
        if stat.S_ISLNK(content.mode):
            return place, Item("link", path, "", f"-> {os.fsdecode(content.data)}")
        return place, Item("file", path, os.path.basename(path), digest(content.data))


class Copies:
    """Those of one repository, which all its sessions share."""

    def __init__(self, folders: Folders, path: Path) -> None:
        self._folders, self._path = folders, path
        self._by_folder: dict[str, Copy] = {}

    def of(self, folder: str) -> Copy:
        return self._by_folder.get(folder) or self._by_folder.setdefault(
            folder, Copy(self._folders, self._path / digest(os.fsencode(folder))[:16], folder)
        )

    def stored(self) -> list[Copy]:
        """Less those whose worktree has gone, which are deleted."""
        found = []
        with safefs.PrivateFolder(self._path) as store:
            for name in store.names():
                with safefs.PrivateFolder(self._path / name) as home:
                    state = _state(home)
                if state and os.path.lexists(os.path.dirname(state[0]).removesuffix("/.github")):
                    found.append(self.of(state[0]))
                elif state:
                    safefs.remove_tree(name, store.fd)
        return found


def location(folders: Folders, workspace: Workspace) -> Path:
    return folders.state / "control/copies" / workspace.repository_key


def _state(home: safefs.PrivateFolder) -> tuple[str, dict[str, str]] | None:
    if (data := home.read(_STATE)) is None:
        return None
    try:
        fields = json.loads(data)
        if fields["version"] != 1:
            raise ValueError
        return fields["folder"], dict(fields["base"])
    except (ValueError, KeyError, TypeError):
        raise SandgateError(
            f"{home.path} is damaged, or from a newer Sandgate. Upgrade, or remove it"
        ) from None
