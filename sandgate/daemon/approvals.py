"""What waits for `sandgate approve`, and what the user approved: `approvals/SESSION.json`."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from sandgate import safefs
from sandgate.errors import SandgateError
from sandgate.folders import Folders

_VERSION = 1
_MOST_WAITING = 20
_LIFETIME_SECONDS = 24 * 3600


@dataclass
class Ticket:
    id: str
    command: str
    cwd: str
    reason: str
    outside: list[list[str]]
    """The words of each command that would run on the host."""
    created: float
    approved: bool = False


@dataclass
class Approvals:
    tickets: list[Ticket] = field(default_factory=list)
    prefixes: list[list[str]] = field(default_factory=list)

    def ticket(self, command: str, cwd: str, reason: str, outside: list[list[str]]) -> Ticket:
        """The ticket for exactly this command, in this folder and with these consequences; new if need be."""
        for known in self.tickets:
            if (known.command, known.cwd, known.reason) == (command, cwd, reason):
                return known
        new = Ticket(os.urandom(4).hex(), command, cwd, reason, outside, time.time())
        self.tickets = [*self.tickets[-_MOST_WAITING + 1 :], new]
        return new


def holders(folders: Folders) -> list[str]:
    """The ids of the sessions that have any."""
    with safefs.PrivateFolder(folders.state / "approvals") as folder:
        return [name.removesuffix(".json") for name in folder.names()]


@contextlib.contextmanager
def of(folders: Folders, session_id: str) -> Iterator[Approvals]:
    """A session's approvals, locked, and stored again if the block changed them."""
    name = f"{session_id}.json"
    with safefs.PrivateFolder(folders.state / "approvals") as folder, folder.locked():
        old = folder.read(name)
        found = _parse(old, f"{folder.path}/{name}") if old else Approvals()
        yield found
        if found == Approvals():
            folder.remove(name)
        elif (new := json.dumps({"version": _VERSION, **asdict(found)}).encode()) != old:
            folder.write(name, new)


def clear(folders: Folders, session_id: str) -> None:
    with safefs.PrivateFolder(folders.state / "approvals") as folder, folder.locked():
        folder.remove(f"{session_id}.json")


def _parse(data: bytes, path: str) -> Approvals:
    try:
        fields = json.loads(data)
        if fields["version"] > _VERSION:
            raise SandgateError(f"{path} is from a newer Sandgate. Upgrade, or remove it")
        tickets = [Ticket(**ticket) for ticket in fields["tickets"]]
        fresh = [ticket for ticket in tickets if time.time() - ticket.created < _LIFETIME_SECONDS]
        return Approvals(fresh, fields["prefixes"])
    except (ValueError, KeyError, TypeError):
        return Approvals()  # The user is only asked again.
