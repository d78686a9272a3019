"""Finds the login that the user's git would use, by running git's and ssh's own programs on the host.

They run from `/`, and see none of the repository's settings but those that are the user's own.
"""

import base64
import contextlib
import netrc
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from sandgate.base.errors import Refused
from sandgate.git import gitconfig
from sandgate.logins import programs
from sandgate.logins.git.recorded import Target
from sandgate.policy import Policy
from sandgate.workspace import writable

_SECONDS = 120
"""Long enough to unlock a keyring."""
_HEADER = re.compile(r"([\w-]+):\s*([ -~]+)", re.ASCII)
_SSH_OPTIONS = (
    "BatchMode=yes", "ConnectTimeout=30", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes",
    "RequestTTY=no", "SendEnv=GIT_PROTOCOL",
)  # fmt: skip


@dataclass(frozen=True)
class HttpLogin:
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)


def given(target: Target) -> HttpLogin:
    """What git sends without being asked: `http.extraHeader`."""
    headers: dict[str, str] = {}
    for value in target.settings.for_url("http", "extraheader", target.repository):
        if not value:
            headers.clear()
        elif found := _HEADER.fullmatch(value):
            headers[found[1].title()] = found[2]
    return HttpLogin(headers)


def asked(target: Target, policy: Policy) -> HttpLogin | None:
    """What git sends once the server wants a login: from the URL, `~/.netrc`, or a credential helper."""
    user, has_password, password = map(unquote, target.repository.login.partition(":"))
    pair = (
        (user, password)
        if has_password
        else _from_netrc(target, policy) or _from_helper(target, user, policy)
    )
    if pair is None and not user:
        return None
    user, password = pair or (user, "")
    encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    secret = user if password in ("", "x-oauth-basic") else password
    return HttpLogin({**given(target).headers, "Authorization": f"Basic {encoded}"}, (secret,))


def _from_netrc(target: Target, policy: Policy) -> tuple[str, str] | None:
    path = f"{policy.folders.home}/.netrc"
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        found = netrc.netrc(path).hosts.get(target.repository.host)
        if found and found[2] and writable.trusted(path, policy.folders):
            return found[0], found[2]
    return None


def _from_helper(target: Target, user: str, policy: Policy) -> tuple[str, str] | None:
    settings = [(key, value) for key, value in target.settings.entries if key.startswith("credential.")]
    settings += [("core.askpass", value) for value in target.settings.all("core.askpass")]
    for key, value in settings:
        if key.endswith((".helper", ".askpass")):
            _require_fixed(value.removeprefix("!"), policy)
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_PARAMETERS": ""}
    gitconfig.add_to_environment(env, settings)
    repository = target.repository
    question = f"protocol={repository.scheme}\nhost={repository.authority}\npath={repository.path[1:]}\n"
    question += f"username={user}\n" if user and user.isprintable() else ""
    answer = programs.run(["git", "credential", "fill"], policy, _SECONDS, stdin=question.encode(), env=env)
    fields = dict(line.partition("=")[::2] for line in os.fsdecode(answer.stdout).split("\n"))
    return (fields.get("username", ""), fields["password"]) if "password" in fields else None


def ssh_host(target: Target, policy: Policy) -> str:
    """The real name behind a host that may be an alias. No connection is made."""
    answer = programs.run(ssh_command(target, policy, "true", options=["-G"]), policy, _SECONDS)
    found = re.search(r"(?m)^hostname (\S+)$", os.fsdecode(answer.stdout))
    return (found[1] if found else target.repository.host).lower()


def ssh_command(target: Target, policy: Policy, *words: str, options: Sequence[str] = ()) -> list[str]:
    """Runs `words` on the server, with the repository's path after the first."""
    repository = target.repository
    quoted = "'" + repository.path.replace("'", "'\\''").replace("!", "'\\!'") + "'"  # As git-shell wants it.
    arguments = [
        *options,
        *(f"-o{option}" for option in _SSH_OPTIONS),
        *(["-p", str(repository.port)] if repository.port else []),
        f"{repository.user}@{repository.host}" if repository.user else repository.host,
        " ".join([words[0], quoted, *words[1:]]),
    ]
    if own := policy.env.get("GIT_SSH_COMMAND") or target.settings.get("core.sshcommand"):
        _require_fixed(own, policy)
        return ["sh", "-c", f'{own} "$@"', "ssh", *arguments]
    return [policy.env.get("GIT_SSH") or "ssh", *arguments]


def _require_fixed(command: str, policy: Policy) -> None:
    """Raises Refused if a shell command of the user's names a file that a sandbox can write."""
    try:
        words = shlex.split(re.sub(r"\$HOME\b|\$\{HOME\}", "~", command))
    except ValueError:
        raise Refused("a command in the user's git settings has an open quote. The user can fix it") from None
    for word in words:
        programs.fixed(re.sub(r"~(?=/)", lambda _: str(policy.folders.home), word), policy)
