"""`leases/KEY.json` in the state folder: what a provider cannot tell again about a session's sandbox.

It is apart from the session's file because a one-command session has none, and outlives the daemon too.
"""

import dataclasses
import json
from dataclasses import dataclass, field

from sandgate.base import safefs
from sandgate.base.folders import Folders

_VERSION = 1


@dataclass(frozen=True)
class Ticket:
    sandbox: str
    labelled: str
    """The key of the session in its labels, which cannot be changed: another's, if it was a warm one."""
    token: str = field(default="", repr=False)
    """Opens this sandbox's ports, and nothing else."""
    version: int = _VERSION


def read(folders: Folders, key: str) -> Ticket | None:
    """A damaged one counts as none: the sandbox is then replaced if it cannot be reached."""
    with _folder(folders) as folder:
        data = folder.read(f"{key}.json")
    try:
        ticket = Ticket(**json.loads(data or b""))
    except (ValueError, TypeError):
        return None
    texts = all(isinstance(one, str) for one in (ticket.sandbox, ticket.labelled, ticket.token))
    return ticket if texts and ticket.version == _VERSION else None


def write(folders: Folders, key: str, ticket: Ticket) -> None:
    with _folder(folders) as folder:
        folder.write(f"{key}.json", json.dumps(dataclasses.asdict(ticket)).encode())


def remove(folders: Folders, key: str) -> None:
    with _folder(folders) as folder:
        folder.remove(f"{key}.json")


def stored(folders: Folders) -> dict[str, Ticket]:
    """By the key of the session that holds it."""
    with _folder(folders) as folder:
        keys = [name.removesuffix(".json") for name in folder.names()]
    return {key: ticket for key in keys if (ticket := read(folders, key))}


def _folder(folders: Folders) -> safefs.PrivateFolder:
    return safefs.PrivateFolder(folders.state / "leases")
