"""What waits for `sandgate approve`, and what the user approved: `approvals/approvals.json`."""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.routing.model import STANDALONE, STEERED

_FILE = "approvals.json"
_VERSION = 1
_MOST_TICKETS = 50
_LIFETIME_SECONDS = 24 * 3600


@dataclass
class Ticket:
    agent: str
    session: str
    """Empty once the session has ended. The agent's next one may then use it, as a one-shot run must."""
    command: str
    cwd: str
    reason: str
    outside: list[list[str]]
    """The words of each command that asks. Empty if they are not all known."""
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    created: float = field(default_factory=time.time)
    approved: bool = False

    def stands_for(self, other: "Ticket") -> bool:
        """The reason counts too, since it names what a sandbox has changed. Older tickets lack its ending."""
        mine, theirs = (
            (one.agent, one.command, one.cwd, one.reason.removesuffix(STEERED).removesuffix(STANDALONE))
            for one in (self, other)
        )
        return mine == theirs and self.session in ("", other.session)


@dataclass
class Prefix:
    session: str
    words: list[str]
    created: float = field(default_factory=time.time)


@dataclass
class Approvals:
    tickets: list[Ticket] = field(default_factory=list)
    prefixes: list[Prefix] = field(default_factory=list)

    def spend(self, wanted: Ticket) -> bool:
        """Whether the user approved this. A one-use approval is then used up."""
        prefixes = [prefix.words for prefix in self.prefixes if prefix.session == wanted.session]
        by_prefix = covers(prefixes, wanted.outside)
        found = next((t for t in self.tickets if t.stands_for(wanted) and (t.approved or by_prefix)), None)
        if found:
            self.tickets.remove(found)
        return by_prefix or found is not None

    def file(self, wanted: Ticket) -> Ticket:
        """The ticket that waits for this: an earlier one, or else `wanted`."""
        found = next((ticket for ticket in self.tickets if ticket.stands_for(wanted)), wanted)
        found.session = wanted.session
        if found is wanted:
            self.tickets = [*self.tickets[1 - _MOST_TICKETS :], wanted]
        return found

    def find(self, ticket_id: str) -> Ticket:
        for ticket in self.tickets:
            if ticket.id == ticket_id:
                return ticket
        raise SandgateError(
            f"no command waits under the id {ticket_id!r}. `sandgate approve` lists those that do"
        )

    def approve_prefix(self, text: str, asker: Ticket | str) -> Prefix:
        """For the session of this ticket, or with this id."""
        try:
            words = shlex.split(text)
        except ValueError:
            words = []
        if not words or any("*" in word for word in words):
            raise SandgateError(f"a prefix is a command's first words, such as 'git push', not {text!r}")
        if isinstance(asker, Ticket):
            once = f"`sandgate approve {asker.id}` allows one use"
            if not asker.session:
                raise SandgateError(f"the session that asked has ended. {once}")
            if not any(covers([words], [command]) for command in asker.outside):
                cause = "does not start a part of it that asks" if asker.outside else "cannot cover all of it"
                raise SandgateError(f"{text!r} {cause}. {once}")
        self.prefixes.append(Prefix(asker if isinstance(asker, str) else asker.session, words))
        return self.prefixes[-1]

    def waiting(self) -> list[Ticket]:
        def covered(ticket: Ticket) -> bool:
            return covers(
                [one.words for one in self.prefixes if one.session == ticket.session], ticket.outside
            )

        return [ticket for ticket in self.tickets if not (ticket.approved or covered(ticket))]

    def end(self, session: str) -> None:
        self.prefixes = [prefix for prefix in self.prefixes if prefix.session != session]
        for ticket in self.tickets:
            if ticket.session == session:
                ticket.session = ""


def covers(prefixes: Sequence[list[str]], commands: Sequence[list[str]]) -> bool:
    return bool(commands) and all(any(words[: len(p)] == p for p in prefixes) for words in commands)


@contextlib.contextmanager
def held(folders: Folders) -> Iterator[Approvals]:
    """The approvals, locked, and stored again if the block changed them."""
    with safefs.PrivateFolder(folders.state / "approvals") as folder, folder.locked():
        old = folder.read(_FILE)
        found = _parse(old, f"{folder.path}/{_FILE}") if old else Approvals()
        yield found
        if found == Approvals():
            folder.remove(_FILE)
        elif (new := json.dumps({"version": _VERSION, **asdict(found)}).encode()) != old:
            folder.write(_FILE, new)


def _parse(data: bytes, path: str) -> Approvals:
    oldest = time.time() - _LIFETIME_SECONDS
    try:
        fields = json.loads(data)
        if fields["version"] > _VERSION:
            raise SandgateError(f"{path} is from a newer Sandgate. Upgrade, or remove it")
        return Approvals(
            [Ticket(**ticket) for ticket in fields["tickets"] if ticket["created"] > oldest],
            [Prefix(**prefix) for prefix in fields["prefixes"] if prefix["created"] > oldest],
        )
    except (ValueError, KeyError, TypeError):
        return Approvals()  # The user is only asked again.
