"""The forge: gh holds a placeholder, and each request is checked against its command's grants.

Every command that has a forge grant gets a placeholder of its own, which is dead once the command has ended.
A forge answers a request for a log or a file with a redirect to signed storage. That one URL is then open to
the command, with no login added. `_lock` guards only the table of running commands.
"""

import contextlib
import json
import os
import re
import threading
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass, field

from sandgate.base import safefs
from sandgate.base.errors import Refused, SandgateError
from sandgate.grants import forge
from sandgate.logins.service import Caller, Credential, HttpRequest, Origin, Reply
from sandgate.policy import Policy
from sandgate.workspace import writable

_GITHUB = "github.com"
_MARK = "gho_sandgate"
_MOST_QUERY_BYTES = 1 << 20
_MOST_REDIRECTS = 256
_GH_SECONDS = 60
_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


@dataclass
class _Access:
    """One command's."""

    command: Caller
    hosts: dict[Origin, str]
    """The forge that each origin belongs to, as gh names it."""
    placeholder: str = field(default_factory=lambda: _MARK + os.urandom(14).hex())
    tokens: dict[str, str] = field(default_factory=dict)
    redirects: tuple[tuple[Origin, str], ...] = ()


class Forge:
    name = "forge"

    def __init__(self, running: Sequence[Caller]) -> None:
        """`running` is the sandbox's own list, which changes."""
        self._running = running
        self._known: list[_Access] = []
        self._lock = threading.Lock()

    def prepare(self, command: Caller) -> None:
        if not any(grant.kind == "forge" for grant in command.grants) or not (
            names := _logins(command.policy)
        ):
            return
        access = _Access(command, {origin: name for name in names for origin in _origins(name)})
        with self._lock:
            self._known = [*self._live(), access]
        for name in _TOKEN_VARIABLES:
            command.env.pop(name, None)
        command.env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0"}
        command.env |= {
            "GH_TOKEN" if _is_cloud(name) else "GH_ENTERPRISE_TOKEN": access.placeholder for name in names
        }
        if (host := _default_host(names, command.policy)) != _GITHUB:
            command.env.setdefault("GH_HOST", host)

    def origins(self) -> set[Origin]:
        return {origin for one in self._live() for origin in (*one.hosts, *(to for to, _ in one.redirects))}

    def decide(self, request: HttpRequest) -> Credential | Reply | None:
        live, sent = self._live(), request.headers.get("authorization", "").rpartition(" ")[2]
        if request.method == "GET" and any((request.origin, request.target) in a.redirects for a in live):
            return Credential("download from the forge", {}, keeps=lambda name: name != "authorization")
        path = _api_path(request, live)
        if not sent.startswith(_MARK) or path is None:
            return None
        access = next((one for one in live if one.placeholder == sent and request.origin in one.hosts), None)
        try:
            if access is None:
                raise Refused("the command that was given this login has ended")
            return _credential(access, request, path)
        except SandgateError as error:
            body = json.dumps({"message": f"sandgate: {error}"}).encode()
            use = str(error).partition(". ")[0]
            return Reply(use, 403, body, {"Content-Type": "application/json"})

    def _live(self) -> list[_Access]:
        return [one for one in self._known if one.command in self._running]


def _credential(access: _Access, request: HttpRequest, path: str) -> Credential:
    acts, host = _acts(request, path), access.hosts[request.origin]
    names = [grant.name for grant in access.command.grants if grant.kind == "forge"]
    if missing := [act for act in acts if not forge.allows(names, act)]:
        raise Refused(
            f"this command was not allowed to {missing[0][:200]}. Run the gh command that does it by "
            "itself, so that the user is asked, or use: sandgate with forge -c COMMAND"
        )
    if host not in access.tokens:
        access.tokens[host] = _token(host, access.command.policy)
    headers = {"Authorization": f"token {access.tokens[host]}"}
    if path == "graphql":  # As a form, the same bytes could be another query.
        headers["Content-Type"] = "application/json"

    def redirected(location: str) -> None:
        with contextlib.suppress(ValueError):
            url, to = urllib.parse.urlsplit(location), Origin.of(location)
            if not acts and to not in access.hosts and to.scheme in ("https", request.origin.scheme):
                target = url.path + f"?{url.query}" * bool(url.query)
                access.redirects = (*access.redirects[-_MOST_REDIRECTS:], (to, target))

    return Credential(f"{', '.join(acts) or 'read'} at {host}", headers, redirected=redirected)


def _acts(request: HttpRequest, path: str) -> list[str]:
    """What it does beyond reading."""
    query = urllib.parse.unquote(request.target.partition("?")[2])
    if re.search(r"(?:^|/)\.{0,2}/|/\.\.?$|[\\;\0-\x1f]", path) or re.search("(?:^|[&;])_method=", query):
        raise Refused("the forge might read this URL in another way than Sandgate does")
    if not path.lower().startswith("graphql"):
        is_read = forge.is_read(request.method, path) and "upgrade" not in request.headers
        has_body = "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"
        return [] if is_read and not has_body else [forge.request(request.method, path)]
    try:
        if (request.method, path, query) != ("POST", "graphql", "") or "content-encoding" in request.headers:
            raise ValueError("it is not a plain POST")
        if len(data := request.body.peek(_MOST_QUERY_BYTES + 1)) > _MOST_QUERY_BYTES:
            raise ValueError("it is over 1 MiB")
        body = json.loads(data.decode(), object_pairs_hook=_without_repeats)
        if not isinstance(body, dict) or body.keys() - {"query", "variables", "operationName"}:
            raise ValueError("it is not one query with its variables")
        if not isinstance(body.get("query"), str):
            raise ValueError("it has no query")
        return forge.graphql_acts(body["query"])
    except (ValueError, RecursionError) as error:
        raise Refused(f"this GraphQL request cannot be checked: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it repeats a key")
    return found


def _api_path(request: HttpRequest, live: Sequence[_Access]) -> str | None:
    """Decoded, from the API's root. None for an Enterprise server's other pages, and for its git."""
    path = urllib.parse.unquote(request.path)
    if any(_is_cloud(one.hosts[request.origin]) for one in live if request.origin in one.hosts):
        return path[1:].removesuffix("/")
    found = re.fullmatch(r"/api/(?:(?:v3|uploads)(?:/|$)|(?=graphql))(.*)", path, re.DOTALL)
    return found[1].removesuffix("/") if found else None


def _is_cloud(host: str) -> bool:
    return host == _GITHUB or host.endswith(".ghe.com")


def _origins(host: str) -> list[Origin]:
    with contextlib.suppress(ValueError):
        prefixes = ("api.", "uploads.") if _is_cloud(host) else ("",)
        return [Origin.of(f"https://{prefix}{host}") for prefix in prefixes]
    return []


def _logins(policy: Policy) -> list[str]:
    """The forges that the user's gh is logged in to."""
    env, text = policy.env, b""
    config = env.get("XDG_CONFIG_HOME") or f"{policy.folders.home}/.config"
    if path := writable.trusted(f"{env.get('GH_CONFIG_DIR') or f'{config}/gh'}/hosts.yml", policy.folders):
        with contextlib.suppress(OSError):
            text = safefs.read(path)
    names = [name.decode().lower() for name in re.findall(rb"(?m)^\"?(\w[\w.:-]*?)\"?:(?:\s|$)", text)]
    names += [_GITHUB] if env.get("GH_TOKEN") or env.get("GITHUB_TOKEN") else []
    names += [env["GH_HOST"].lower()] if env.get("GH_HOST") else []
    return list(dict.fromkeys(names))


def _default_host(names: Sequence[str], policy: Policy) -> str:
    """gh has no list of its logins inside, so it is told which of them the project's remotes are on."""
    remotes = ""
    if len(names) > 1 and (common := policy.workspace.common_dir):
        with contextlib.suppress(OSError):
            remotes = safefs.read(common / "config").decode(errors="replace").lower()
    return min(
        names, key=lambda name: (not re.search(rf"[@/]{re.escape(name)}[:/]", remotes), name != _GITHUB)
    )


def _token(host: str, policy: Policy) -> str:
    """gh knows where it keeps it: a variable, its own file or the keyring."""
    from sandgate.logins import programs

    answer = programs.run(["gh", "auth", "token", "--hostname", host], policy, _GH_SECONDS)
    token = answer.stdout.decode(errors="replace").strip()
    if answer.status or not re.fullmatch(r"[!-~]+", token):
        raise SandgateError(f"gh has no login for {host}. The user can run: gh auth login --hostname {host}")
    return token
