"""The grants of calls that were routed and have not run yet: `grants/calls.json` in the state folder.

The hook cannot see the user's answer, so it files an offer and names its id in the rewritten command. Only a
yes makes the agent run that command. The id is no secret: an offer serves one session and one exact text,
once, and the hook routes afresh whatever an agent types. The file outlives the daemon, since a prompt may
wait for hours. Each change holds the folder's lock.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

from sandgate.base import safefs
from sandgate.base.errors import Refused
from sandgate.base.folders import Folders
from sandgate.grants import Grant

_FILE = "calls.json"
_VERSION = 1
_LIFETIME_SECONDS = 12 * 3600
_MOST_OFFERS = 200


@dataclass
class Offer:
    id: str
    session: str
    """Empty for `sandgate with`, whose session is yet to be made."""
    texts: list[str]
    """The digest of each routed part of the call that has not started."""
    grants: tuple[Grant, ...]
    asker: str | None = None
    """If it waits for a prompt: the agent or subagent whose next step shows that the answer was no."""
    record: str = ""
    """The token of its prompt's record in the log."""
    created: float = field(default_factory=time.time)


def new_id() -> str:
    return os.urandom(4).hex()


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def offer(folders: Folders, new: Offer) -> None:
    with _editing(folders) as offers:
        offers[:] = [*offers[1 - _MOST_OFFERS :], new]


def claim(folders: Folders, offer_id: str, session: str, text: str) -> Offer:
    """The offer for a command that is about to start. Raises Refused."""
    with _editing(folders) as offers:
        for one in offers:
            if (one.id, one.session) == (offer_id, session) and digest(text) in one.texts:
                one.texts.remove(digest(text))
                return one
    raise Refused("this call's grant has expired or was used. Run the command again, without sandbox_exec")


def withdraw(folders: Folders, session: str, which: Callable[[Offer], bool] = lambda _: True) -> None:
    if os.access(f"{folders.state}/grants/{_FILE}", os.F_OK):
        with _editing(folders) as offers:
            offers[:] = [one for one in offers if not (one.session == session and which(one))]


@contextlib.contextmanager
def _editing(folders: Folders) -> Iterator[list[Offer]]:
    with safefs.PrivateFolder(folders.state / "grants") as folder, folder.locked():
        old = folder.read(_FILE)
        offers = _parse(old or b"")
        yield offers
        left = [asdict(one) for one in offers if one.texts]
        if not left:
            folder.remove(_FILE)
        elif (new := json.dumps({"version": _VERSION, "offers": left}).encode()) != old:
            safefs.write(_FILE, folder.fd, new, sync=False)


def _parse(data: bytes) -> list[Offer]:
    """What cannot be read has expired, and the user is only asked again."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if (fields := json.loads(data))["version"] == _VERSION:
            return [
                Offer(**one | {"grants": tuple(map(Grant.load, one["grants"]))})
                for one in fields["offers"]
                if one["created"] > time.time() - _LIFETIME_SECONDS
            ]
    return []
