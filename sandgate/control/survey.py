"""Looks at control files, following no link unseen, and remembers what would have to change to matter."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sandgate.base import safefs
from sandgate.base.stamps import Stamp, stamp
from sandgate.policy import control_files
from sandgate.workspace import writable

Kind = Literal["key", "step", "file", "link", "pointer", "remote", "hook", "notice"]
"""`key` is a config entry, `step` a line of a rebase, `link` whatever leads git to other files, and `pointer`
a `.git` file: those, and `file`, are put aside. `remote` and `hook` cost git its trust. `notice` is told."""

UNREADABLE = "(not a readable file)"
TICK_NS = 20_000_000
"""Two writes this close together may get the same time."""
_LARGEST = 4 << 20


class Place(NamedTuple):
    """`git`: a git folder. `checkout`: a folder with a `.git`. `top`: where agents and Sandgate read their
    settings. `below`: another folder with such settings. `user`: the home, for git's global config.
    `store`: a folder deep in a git folder, where a link has turned up."""

    kind: Literal["git", "checkout", "top", "below", "user", "store"]
    path: str


class Item(NamedTuple):
    kind: Kind
    path: str
    name: str
    value: str


@dataclass
class Known:
    """What a review of one place found."""

    stamps: dict[str, Stamp]
    settled: bool
    """Whether equal stamps prove that nothing has changed."""
    related: list[Place]
    items: set[Item]
    unaccepted: list[Item]


def unchanged(stamps: dict[str, Stamp]) -> bool:
    """A stamp without a time stands for a folder whose entries do not matter."""
    for path, before in stamps.items():
        now = stamp(path)
        if now != before and not (now and before and not before[0] and now[1:3] == before[1:3]):
            return False
    return True


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Survey:
    def __init__(self, exposed: Callable[[str], bool]) -> None:
        self.exposed = exposed
        """Whether any sandbox could ever write a path. No other is an item."""
        self.items: dict[Item, None] = {}
        """In the order that git would come to them."""
        self.contents: dict[str, bytes] = {}
        self.configs: list[str] = []
        self.related: list[Place] = []
        self.stamps: dict[str, Stamp] = {}
        """Each was taken before the look that it stands for."""

    def add(self, kind: Kind, path: str, name: str, value: str) -> None:
        if self.exposed(path):
            self.items[Item(kind, path, name, value)] = None

    def mode(self, path: str) -> int:
        """0 if it is missing. What merely comes and goes in a folder matters only once it is listed."""
        if path not in self.stamps:
            parent = os.path.dirname(path)
            if parent in self.stamps and self.stamps[parent] is None:
                return 0
            found = stamp(path)
            self.stamps[path] = (0, *found[1:3], 0) if found and stat.S_ISDIR(found[1]) else found
        found = self.stamps[path]
        return found[1] if found else 0

    def follow(self, path: str, kind: Kind) -> str:
        """The real path. Each link on the way is an item."""
        if "\0" in path:
            return os.devnull
        real, links = writable.resolve(path)
        self.mode(real)
        for link, target in links:
            self.mode(link)
            self.add("link" if kind in ("key", "step", "file") else kind, link, "", f"-> {target}")
        return real

    def read(self, path: str) -> bytes | None:
        """`path` is free of links."""
        found = self.stamps[path] if stat.S_ISREG(self.mode(path)) else None
        if found is None or not found[3]:
            # A sandbox can name any path, and even opening a device or a file of the kernel's has effects.
            return b"" if found else None
        try:
            return safefs.read(path, limit=_LARGEST)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO):
                raise  # That says nothing about the file.
            return None

    def content(self, path: str, kind: Kind) -> bytes | None:
        """Read a file whose lines are judged. One that cannot be read is itself an item."""
        data = self.read(path)
        if data is None and self.mode(path) and os.path.lexists(path):
            # With the stamp, accepting a socket here does not accept a config too large to read.
            self.add(kind, path, "", f"{UNREADABLE} {self.stamps[path]}")
        return data

    def file(self, path: str, kind: Kind, depth: int = 0) -> None:
        """Make an item of the file, or of each file down to `depth` if it is a folder."""
        if not self.mode(path):
            return
        real, name = self.follow(path, kind), os.path.basename(path)
        if real != path and kind == "file" and (name in control_files.GIT_HOOKS or "/.git/" in path):
            kind = "hook"  # The script behind a hook's link is an ordinary file of the project.
        if not self.exposed(real) or not (mode := self.mode(real)):
            return
        if stat.S_ISDIR(mode) and (depth or kind != "file"):
            for child in self.listing(real) if depth else ():
                if not control_files.INERT.fullmatch(child):
                    self.file(f"{real}/{child}", kind, depth - 1)
        elif (data := self.read(real)) is not None:
            self.contents[real] = data
            self.add(kind, real, name, digest(data))
        elif os.path.lexists(real):
            self.add(kind, real, name, f"{UNREADABLE} {self.stamps[real]}")

    def listing(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(path)) if self.watch_folder(path) else []
        except PermissionError:
            return list(control_files.GIT_HOOKS)  # Git needs no listing to find a hook.
        except OSError:
            return []

    def watch_folder(self, path: str) -> bool:
        """Call it before listing `path`. False if it is missing."""
        if self.mode(path) and (found := self.stamps[path]) and not found[0]:
            self.stamps[path] = stamp(path)
        return self.stamps.get(path) is not None
