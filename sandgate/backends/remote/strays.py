"""Our sandboxes at the providers, whether or not a daemon holds them."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from sandgate.backends.remote import gateway, lease, tickets
from sandgate.backends.remote.credentials import Credentials
from sandgate.backends.remote.provider import KINDS, Access, Labels
from sandgate.backends.worker_table import WorkerTable
from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import Config


class Found(NamedTuple):
    access: Access
    id: str
    session: str
    """The key of the session that had it."""

    def end(self, workers: WorkerTable, folders: Folders) -> None:
        try:
            gateway.ask_with_retries(workers, self.access, "destroy", self.id)
        except SandgateError as error:
            raise SandgateError(gateway.explain(self.access, error)) from None
        for key, ticket in tickets.stored(folders).items():
            if ticket.sandbox == self.id:
                tickets.remove(folders, key)


def used(folders: Folders) -> list[str]:
    """The providers at which a sandbox of ours may be left."""
    with safefs.PrivateFolder(folders.state / "providers") as marks:
        return [name for name in marks.names() if name in KINDS]


def none_left(folders: Folders, name: str) -> None:
    with safefs.PrivateFolder(folders.state / "providers") as marks, contextlib.suppress(OSError):
        marks.remove(name)


def find(
    workers: WorkerTable, name: str, folders: Folders, config: Config, env: Mapping[str, str], labels: Labels
) -> list[Found]:
    access = Credentials(name, folders).access(config.remote, env)
    labels = lease.owner_label(folders) | labels
    try:
        listed: dict[str, Labels] = gateway.ask_with_retries(workers, access, "find", labels)
    except SandgateError as error:
        raise SandgateError(gateway.explain(access, error)) from None
    ours = lease.matching(listed, labels)
    holders = {ticket.sandbox: key for key, ticket in tickets.stored(folders).items()}
    return [
        Found(access, one, holders.get(one, theirs.get(lease.SESSION, ""))) for one, theirs in ours.items()
    ]
