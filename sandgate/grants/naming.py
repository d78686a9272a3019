"""Turns what a user types into a grant. Each function raises SandgateError, with the fix."""

import os
import re
from collections.abc import Sequence

from sandgate.base.errors import SandgateError
from sandgate.base.secrets import secret_name, secret_value
from sandgate.config import hosts
from sandgate.grants import LOGINS, Grant, secret_hosts

_SCHEMES = ("http", "https")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BRANCHES = re.compile(r"(?!-)[^\0- ~^:\\\x7f]{1,250}")


def is_path(target: str) -> bool:
    return "://" not in target and ("/" in target or target.startswith((".", "~")))


def host(target: str) -> Grant:
    if _VARIABLE.fullmatch(target) and target.isupper() and ("_" in target or secret_name(target)):
        raise SandgateError(
            f"{target} looks like a variable. For a key, use `sandgate allow --secret {target}`; "
            f"to pass the value itself, `sandgate allow --env {target}`"
        )
    scheme, is_url, rest = target.partition("://")
    try:
        entry = hosts.entry(rest.partition("/")[0].rpartition("@")[2] if is_url else target)
    except ValueError as error:
        every = '. For every public host, set network.mode to "public"' if target == "*" else ""
        raise SandgateError(f"{error}{every or '. Write it like example.org or localhost:5432'}") from None
    if is_url and scheme not in _SCHEMES:
        raise SandgateError(f"name the host alone, not a URL: sandgate allow {entry}")
    if target.partition(":")[0].isdigit():
        raise SandgateError(f"{target} is a number. For a port of this machine, write localhost:PORT")
    if "." not in target and os.path.lexists(target) and entry.host != "localhost":
        raise SandgateError(f"{target} could be a path or a host. Write ./{target} or {target}:PORT")
    return Grant("host", str(entry))


def variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name) or secret_value(name):
        # Not echoed: a shell that expanded `$NAME` has put the secret here.
        raise SandgateError("give the variable's name alone, such as OPENAI_API_KEY, with no $ and no value")
    return name


def secret(name: str, to: Sequence[str]) -> Grant:
    where = tuple(dict.fromkeys(host(one).name for one in to)) or secret_hosts.KNOWN.get(variable(name))
    if not where:
        raise SandgateError(f"say where {name} is used: sandgate allow --secret {name} --to HOST")
    if any(one.startswith("*") for one in where):
        raise SandgateError("a secret goes only to hosts that are named in full. Give --to for each")
    return Grant("secret", variable(name), where)


def push(branches: str) -> Grant:
    if not _BRANCHES.fullmatch(branches):
        raise SandgateError(f"--push takes a branch or a glob, such as 'agent/*', not {branches!r}")
    return Grant("push", branches.removeprefix("refs/heads/"))


def logins(names: str) -> tuple[Grant, ...]:
    """The list that `sandgate with` takes."""
    wanted = [name.strip() for name in names.split(",")]
    if unknown := [name for name in wanted if name not in LOGINS]:
        raise SandgateError(f"{unknown[0]!r} is not a grant. Choose from {', '.join(LOGINS)}")
    return tuple(Grant(kind) for kind in LOGINS if kind in wanted)
