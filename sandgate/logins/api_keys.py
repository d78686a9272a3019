"""API keys: a sandbox holds a placeholder, which becomes the real key at that key's own hosts.

A placeholder is no secret, and says no more of its key than the vendor's prefix and the length. It is the
same in every session, and is still recognised after its key has been replaced.
"""

import base64
import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Iterator

from sandgate.base.errors import Refused, SandgateError
from sandgate.config import hosts
from sandgate.grants import Grant
from sandgate.logins.service import Caller, Credential, HttpRequest, Origin
from sandgate.network import rules
from sandgate.policy import Policy

# Some clients check how a key begins.
_PREFIX = re.compile(
    r"sk-(?:proj-|svcacct-|ant-api\d\d-|or-v1-)?|[sr]k_(?:test|live)_|hf_|gsk_|xai-|AIza|gh[pousr]_|"
    r"github_pat_|glpat-|xox[abp]-"
)
# Anywhere else, a command could have the server store the real key, and read it back.
_AUTHENTICATION = re.compile(
    r"authorization|(?:x-)?(?:(?!meta)[a-z]+-){0,2}"
    r"(?:apikey|(?:api|auth|access|private|job|subscription|vault)-(?:key|token))"
)
_SHORTEST_COPY = 8


class ApiKeys:
    name = "secret"

    def __init__(self, policy: Callable[[], Policy], keyring: Callable[[str, Policy], str]) -> None:
        self._policy, self._keyring = policy, keyring
        self._values: dict[str, str] = {}
        """The latest that a caller had, so that a server keeps its key when another caller has none."""
        self._origins: frozenset[Origin] = frozenset()

    def prepare(self, command: Caller) -> None:
        policy, values = command.policy, {}
        for name in dict.fromkeys(grant.name for grant in granted(policy)):
            given = policy.env.get(name, "").strip() or self._keyring(name, policy).strip()
            if value := given or self._values.get(name):
                values[name] = value
                _stand_in(command.env, name, value)
        self._values = values
        usable = (grant for grant in granted(policy) if grant.name in values)
        self._origins = frozenset(origin for grant in usable for origin in _origins(grant))

    def origins(self) -> frozenset[Origin]:
        return self._origins

    def decide(self, request: HttpRequest) -> Credential | None:
        values, used = self._values, {}
        headers = {name: text for name, text in request.headers.items() if _AUTHENTICATION.fullmatch(name)}
        for grant in granted(self._policy()):
            name = grant.name
            if name not in values or request.origin not in _origins(grant):
                continue
            swapped = {header: _swapped(text, name, values[name]) for header, text in headers.items()}
            if swapped != headers:
                headers, used[name] = swapped, values[name]
            elif _pattern(name).search(request.target):
                raise Refused(f"${name} works in an authentication header, not in a URL. Send it in one")
        for name, value in used.items():
            if not (value.isascii() and value.isprintable()):
                raise SandgateError(f"${name} is not one line of ASCII, so no header can carry it")
        changed = {name: text for name, text in headers.items() if text != request.headers[name]}
        use = f"use {', '.join(used)} at {request.origin.authority}"
        return Credential(use, changed, list(used.values())) if used else None


def granted(policy: Policy) -> list[Grant]:
    """The agent's own settings can withhold a variable, whatever was granted."""
    withheld = policy.restrictions.variables
    return [grant for grant in policy.grants if grant.kind == "secret" and grant.name not in withheld]


def placeholder(name: str, value: str) -> str:
    prefix = _PREFIX.match(value)
    return f"{prefix[0] if prefix else ''}{_mark(name)}".ljust(len(value), "0")


def _mark(name: str) -> str:
    return f"sandgate{hashlib.sha256(name.encode()).hexdigest()[:12]}"


@functools.lru_cache(maxsize=64)
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(f"(?:{_PREFIX.pattern})?{_mark(name)}0*")


def _stand_in(env: dict[str, str], name: str, value: str) -> None:
    """Also where another variable holds a copy of the key."""
    env[name] = placeholder(name, value)
    if len(value) >= _SHORTEST_COPY:
        env.update({other: text.replace(value, env[name]) for other, text in env.items() if value in text})


def _origins(grant: Grant) -> Iterator[Origin]:
    """A key travels without TLS only where it does not leave this machine."""
    for host, port in map(hosts.split, grant.to):
        yield Origin("https", host, port or 443)
        if rules.is_localhost(host):
            yield Origin("http", host, port or 80)


def _swapped(header: str, name: str, value: str) -> str:
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            login = base64.b64decode(encoded, validate=True).decode()
            if (real := _pattern(name).sub(lambda _: value, login, count=2)) != login:
                return f"{scheme} {base64.b64encode(real.encode()).decode()}"
    return _pattern(name).sub(lambda _: value, header, count=1)
