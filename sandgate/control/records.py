"""What is known of each place: `control/places/` in the state folder. The CLI writes here too.

A record is one file that is replaced whole, so reading it needs no lock. Whoever changes one holds
`locked(place)` from reading it to writing it, and holds no other place's lock meanwhile.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.control.survey import Item, Place, digest
from sandgate.workspace import locate

VERSION = 1
_MOST_PAST = 1000


@dataclass
class PlaceRecord:
    place: Place
    own: set[Item] = field(default_factory=set)
    """The user's. What a sandbox removes stays here, so that it may come back."""
    seen: set[Item] = field(default_factory=set)
    """All that the last look found. Only what differs from it can be credited to the user."""
    past: list[Item] = field(default_factory=list)
    """All that ever was the user's, which undo may therefore restore."""
    originals: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By path, the mode and the content as Latin-1 that replace a file which is put aside."""
    inode: int = 0

    def adopt(self, items: set[Item]) -> None:
        """Each supersedes what was the user's under its name, unless that is still there."""
        names = {item[1:3] for item in items}
        self.own = {item for item in self.own if item in self.seen or item[1:3] not in names} | items
        self.past = [*(item for item in self.past if item not in items), *sorted(items)][-_MOST_PAST:]

    def unaccepted(self) -> list[Item]:
        """What a sandbox changed that is still so. A remote that it removed has an empty value."""
        present = {item[1:3] for item in self.seen}
        # Git takes the name of a missing remote for a path, where a sandbox can have made a repository.
        removed = {
            item._replace(value="")
            for item in self.own
            if item.kind == "remote" and item.name.endswith(".url") and item[1:3] not in present
        }
        changed = {item for item in self.seen - self.own if item.kind != "notice" and not _points_back(item)}
        return sorted(changed | {item for item in removed if item.name.startswith("remote.")})


class PlaceRecords:
    def __init__(self, folder: safefs.PrivateFolder) -> None:
        self._folder = folder

    @contextlib.contextmanager
    def locked(self, place: Place) -> Iterator[None]:
        """Keep every other thread and process from changing this place's record."""
        name = f".{_name(place)}.lock"
        while True:
            with open(self._folder.open(name, os.O_RDWR | os.O_CREAT), "rb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # Else the last holder has removed it.
                    try:
                        yield
                    finally:
                        self._folder.remove(name)
                    return

    def read(self, place: Place) -> PlaceRecord | None:
        return self._read(_name(place))

    def all(self) -> list[PlaceRecord]:
        return [record for name in self._folder.names() if (record := self._read(name))]

    def write(self, record: PlaceRecord) -> None:
        fields = vars(record) | {"version": VERSION, "own": sorted(record.own), "seen": sorted(record.seen)}
        data = json.dumps(fields, sort_keys=True).encode()
        if data != self._folder.read(name := _name(record.place)):
            self._folder.write(name, data)

    def remove(self, place: Place) -> None:
        self._folder.remove(_name(place))

    def announce(self) -> None:
        """Have a running daemon look at everything again."""
        safefs.write(".edition", self._folder.fd, os.urandom(8), sync=False)

    def _read(self, name: str) -> PlaceRecord | None:
        if (data := self._folder.read(name)) is None:
            return None
        try:
            fields = json.loads(data)
            if fields["version"] != VERSION:
                raise ValueError
            own, seen, past = ([Item(*item) for item in fields[key]] for key in ("own", "seen", "past"))
            originals = {path: (mode, text) for path, (mode, text) in fields["originals"].items()}
            return PlaceRecord(Place(*fields["place"]), set(own), set(seen), past, originals, fields["inode"])
        except (ValueError, KeyError, TypeError):
            raise SandgateError(
                f"{self._folder.path / name} is damaged, or from a newer Sandgate. Upgrade, or remove it"
            ) from None


@contextlib.contextmanager
def opened(folders: Folders) -> Iterator[PlaceRecords]:
    with safefs.PrivateFolder(folders.state / "control/places") as folder:
        yield PlaceRecords(folder)


def exists(folders: Folders, place: Place) -> bool:
    return os.path.lexists(f"{folders.state}/control/places/{_name(place)}")


def edition_path(folders: Folders) -> str:
    return f"{folders.state}/control/places/.edition"


def _points_back(item: Item) -> bool:
    """As the `.git` file of a worktree or a submodule does."""
    return item.kind == "pointer" and locate.at(Path(item.path).parent).git_dir == Path(item.value)


def _name(place: Place) -> str:
    return f"{place.kind}-{digest(os.fsencode(place.path))[:32]}.json"
