"""Git LFS: keeps on the host the tokens that its servers hand out, and adds each to its own requests.

A server answers `git-lfs-authenticate` and each batch request with links, and headers to send to them. The
sandbox gets the links without the secret headers. One lock guards what is remembered.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from sandgate.base import secrets
from sandgate.base.errors import Refused
from sandgate.git.remotes import Repository
from sandgate.logins.service import Origin

MOST_BYTES = 4 << 20
OPERATIONS = ("download", "upload")
_MOST_LINKS = 20_000
_MOST_ORIGINS = 64


@dataclass(frozen=True)
class Link:
    repository: Repository
    operation: str
    headers: Mapping[str, str] = field(repr=False)


class LfsLinks:
    def __init__(self) -> None:
        self.origins: frozenset[Origin] = frozenset()
        self.ssh_hosts: dict[Repository, str] = {}
        """The real host of each repository that is reached over ssh."""
        self._links: OrderedDict[tuple[Origin, str, str], Link] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, origin: Origin, target: str, purpose: str) -> Link | None:
        """`purpose` is an action's name, or for an endpoint `api` and its operation."""
        with self._lock:
            return self._links.get((origin, unquote(target), purpose))

    def keep_endpoint(self, answer: bytes, repository: Repository, operation: str) -> bytes:
        """Takes and returns the output of `git-lfs-authenticate`."""
        fields = _object(answer)
        fields["href"] = str(fields.get("href", "")).rstrip("/")
        self._keep(fields, repository, operation, f"api {operation}")
        return json.dumps(fields).encode()

    def keep_actions(self, repository: Repository, operation: str, answer: bytes) -> bytes:
        """Takes and returns the answer to a batch request."""
        fields, names = _object(answer), ("download",) if operation == "download" else ("upload", "verify")
        try:
            for one in fields.get("objects") or ():
                older = one.pop("_links", None)  # The same under its former name. A server may send both.
                actions = one.pop("actions", None) or older or {}
                if kept := {name: actions[name] for name in names if actions.get(name)}:
                    one |= {"actions": kept, "authenticated": True}
                for name, action in kept.items():
                    self._keep(action, repository, operation, name)
        except (AttributeError, TypeError):
            raise _malformed() from None
        return json.dumps(fields).encode()

    def _keep(self, action: dict[str, Any], repository: Repository, operation: str, purpose: str) -> None:
        try:
            origin, parts = Origin.of(action["href"]), urlsplit(action["href"])
            headers = {str(name): str(value) for name, value in (action.get("header") or {}).items()}
        except (LookupError, ValueError, AttributeError, TypeError):
            raise _malformed() from None
        hidden = {name.title(): value for name, value in headers.items() if _is_secret(name)}
        action["header"] = {name: value for name, value in headers.items() if not _is_secret(name)}
        target = unquote(parts.path + f"?{parts.query}" * bool(parts.query))
        with self._lock:
            if origin not in self.origins and len(self.origins) >= _MOST_ORIGINS:
                raise Refused("the LFS server names too many hosts. Reset the session")
            self.origins |= {origin}
            self._links[origin, target, purpose] = Link(repository, operation, hidden)
            self._links.move_to_end((origin, target, purpose))
            if len(self._links) > _MOST_LINKS:
                self._links.popitem(last=False)


def operation(body: bytes) -> str:
    """That of a batch request. Some servers ignore a key's case, and differ on which of two counts."""
    try:
        pairs = json.loads(body.decode(), object_pairs_hook=tuple) if len(body) <= MOST_BYTES else None
    except (ValueError, RecursionError):
        pairs = None
    named = [value for key, value in pairs if key.casefold() == "operation"] if type(pairs) is tuple else []
    if len(named) != 1 or named[0] not in OPERATIONS:
        raise Refused("this is not an LFS batch request that can be checked. Use `git lfs`")
    return str(named[0])


def _is_secret(header: str) -> bool:
    return header.lower() in ("authorization", "cookie") or secrets.secret_name(header)


def _object(answer: bytes) -> dict[str, Any]:
    try:
        found = json.loads(answer)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise _malformed()
    return found


def _malformed() -> Refused:
    return Refused("the LFS server's answer is not understood. Use `sandgate host` for this command")
