"""Git's and Git LFS's requests over HTTP, each matched to a repository and to a read or a write.

As git does, it asks for a login only once the server wants one, so a public remote unlocks no keyring. A
login is kept in memory for a few minutes, or until the server turns it down.
"""

import functools
import json
import re
import time
from collections.abc import Callable
from dataclasses import replace

from sandgate.base.errors import Refused
from sandgate.git.remotes import Repository
from sandgate.logins.git import access, credentials, lfs, packets
from sandgate.logins.git.credentials import HttpLogin
from sandgate.logins.git.recorded import Target
from sandgate.logins.git.session import GitSession
from sandgate.logins.service import PORTS, Body, Credential, HttpRequest, Reply
from sandgate.network import rules

_KEPT_SECONDS = 300
_SMART = re.compile(r"(?P<path>[^?]*)/(?P<first>info/refs\?service=)?git-(?P<service>upload|receive)-pack")
_LFS = re.compile(r"(?P<path>[^?]*)/(?P<call>objects/batch|locks(?:\?.*|/verify|/[\w-]+/unlock)?)")
# A server could take a path with one of these for another.
_AMBIGUOUS = re.compile(r"//|/\.\.?(?:/|$)|[\\;#]|%(?:2[35ef]|3[bf]|5c|[01])", re.IGNORECASE)
_KEPT_HEADERS = re.compile(
    r"accept(-language)?|authorization|cache-control|content-(type|encoding)|git-protocol|pragma|range|user-agent"
)
_ACTIONS = {"GET": "download", "PUT": "upload", "POST": "verify"}


class GitOverHttp:
    def __init__(self, session: GitSession) -> None:
        self._session = session
        self.explained: set[str] = set()
        """The origins of which a note has said that the user's login fails."""
        self._logins: dict[tuple[Repository, str], tuple[float, HttpLogin | None]] = {}

    def decide(self, request: HttpRequest) -> Credential | Reply | None:
        if link := self._session.links.find(request.origin, request.target, _ACTIONS.get(request.method, "")):
            return self._transfer(request, link)
        if _AMBIGUOUS.search(request.path):
            return None
        if found := _LFS.fullmatch(request.target):
            return self._lfs(request, found["path"], found["call"])
        found = _SMART.fullmatch(request.target)
        if not found or request.method != ("GET" if found["first"] else "POST"):
            return None
        if not found["first"] and request.headers.get("content-type") != _type(found["service"], "request"):
            return None
        if not (target := self._target(request, _repository(request, found["path"]))):
            return None
        url = target.repository.url
        if found["service"] == "upload":
            return self._with_login(request, target, f"fetch {url}")
        if found["first"]:  # Git shows a rejection only once it has been told the refs.
            return self._with_login(request, target, f"list the refs of {url}")
        return self._push(request, target)

    def _target(self, request: HttpRequest, asked: Repository) -> Target | None:
        return self._session.access(request.commands()).target(asked)

    def _push(self, request: HttpRequest, target: Target) -> Credential | Reply | None:
        if "content-encoding" in request.headers:
            raise Refused("a compressed push cannot be checked. Use `git push`")
        push, result = packets.read_push(_reader(request.body)), {"Content-Type": _type("receive", "result")}
        if not push.updates:  # Git probes before a large push, to learn whether it needs a login.
            return Reply(f"list the refs of {target.repository.url}", 200, b"", result, refused=False)
        if reasons := self._session.refusals(request.commands(), target, push):
            return Reply(access.summary(target, push), 200, push.rejection(reasons), result)
        return self._with_login(request, target, access.summary(target, push), write=True)

    def _lfs(self, request: HttpRequest, path: str, call: str) -> Credential | Reply | None:
        links, is_batch = self._session.links, call == "objects/batch"
        endpoints = {one: links.find(request.origin, path, f"api {one}") for one in lfs.OPERATIONS}
        endpoint = endpoints["download"] or endpoints["upload"]
        if request.method not in (("POST",) if is_batch else ("GET", "POST")):
            return None
        if not endpoint and not path.endswith("/info/lfs"):
            return None
        asked = endpoint.repository if endpoint else _repository(request, path.removesuffix("/info/lfs"))
        if not (target := self._target(request, asked)):
            return None
        operation = "upload" if request.method == "POST" else "download"
        if is_batch:
            operation = lfs.operation(request.body.peek(lfs.MOST_BYTES + 1))
        use = f"LFS {operation if is_batch else 'locks'} at {target.repository.url}"
        grants = self._session.access(request.commands()).pushes(target) if operation == "upload" else []
        if is_batch and operation == "upload" and not grants:
            return _not_approved(use)
        locks = not is_batch and request.method == "POST" and call != "locks/verify"
        if locks and not any("locks" in grant.also for grant in grants):
            return _not_approved(use)
        endpoint = endpoints[operation] or endpoint
        decision: Credential | Reply | None
        if endpoint:
            decision = replace(self._for_link(request, endpoint, use), keeps=_KEPT_HEADERS.fullmatch)
        else:
            decision = self._with_login(request, target, use, write=operation == "upload")
        if is_batch and isinstance(decision, Credential):
            return replace(decision, rewrite=functools.partial(links.keep_actions, asked, operation))
        return decision

    def _transfer(self, request: HttpRequest, link: lfs.Link) -> Credential | Reply | None:
        if not (target := self._target(request, link.repository)):
            return None
        use = f"LFS {link.operation} at {target.repository.url}"
        if link.operation == "upload" and not self._session.access(request.commands()).pushes(target):
            return _not_approved(use)
        own = request.origin.authority == target.repository.authority and "?" not in request.target
        if not link.headers and own and request.origin.scheme == target.repository.scheme:
            return self._with_login(request, target, use, write=link.operation == "upload")
        return self._for_link(request, link, use)

    def _for_link(self, request: HttpRequest, link: lfs.Link, use: str) -> Credential:
        """A remote's server must not open this machine or its network to a sandbox, by linking to them."""
        pair = request.origin.host, self._session.links.ssh_hosts.get(link.repository, link.repository.host)
        same = pair[0] == pair[1] or all(map(rules.is_localhost, pair))
        return Credential(use, link.headers, public_only=not same)

    def _with_login(
        self, request: HttpRequest, target: Target, use: str, *, write: bool = False
    ) -> Credential | Reply | None:
        key, plain = (target.repository, target.git_dir), credentials.given(target)
        since, login = self._logins.get(key, (0.0, None))
        has_own = "authorization" in request.headers
        if "Authorization" in plain.headers:
            login = plain
        elif (login is None and (write or has_own)) or (since and time.monotonic() - since > _KEPT_SECONDS):
            login = self._look_up(target)

        if login is None and has_own:  # Such as a key that the user allowed, which another service adds.
            return None

        def answered(status: int) -> Reply | None:
            if status != 401:
                return None
            if login is None and self._look_up(target):
                return Reply(use, 307, headers={"Location": f"{request.origin}{request.target}"})
            self._logins.pop(key, None)
            problem = "was turned down by" if login else "is missing for"
            message = (
                f"the user's git login {problem} {target.repository.authority}. The user can log in with "
                f"`git ls-remote {target.repository.url}` in their own terminal"
            )
            self._session.note(message, request.commands())
            self.explained.add(str(request.origin))
            return Reply(use, 403, f"sandgate: {message}\n".encode()) if login else None

        chosen = login or plain
        return Credential(use, chosen.headers, chosen.secrets, _KEPT_HEADERS.fullmatch, answered)

    def _look_up(self, target: Target) -> HttpLogin | None:
        login = credentials.asked(target, self._session.policy())
        self._logins[target.repository, target.git_dir] = time.monotonic(), login
        return login


def _repository(request: HttpRequest, path: str) -> Repository:
    scheme, host, port = request.origin
    return Repository(scheme, host, None if port == PORTS[scheme] else port, path)


def _type(service: str, part: str) -> str:
    return f"application/x-git-{service}-pack-{part}"


def _reader(body: Body) -> Callable[[int], bytes]:
    """Reads ahead in growing steps, and leaves all of it to go to the server."""
    held, at = b"", 0

    def read(size: int) -> bytes:
        nonlocal held, at
        if (at := at + size) > len(held):
            held = body.peek(2 * at)
        return held[at - size : at]

    return read


def _not_approved(use: str) -> Reply:
    message = (
        "sandgate: the user has not approved this. To ask, run the git command by itself, or a script with "
        "`sandgate with push -c COMMAND`"
    )
    return Reply(use, 403, json.dumps({"message": message}).encode(), {"Content-Type": "application/json"})
