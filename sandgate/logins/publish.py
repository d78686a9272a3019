"""npm registries: a command with a publish grant gets the user's token added to its uploads."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sandgate.grants import ANY, npm_logins
from sandgate.logins.service import Caller, Credential, HttpRequest, Origin, Reply

_PLACEHOLDER = "npm_sandgate"
_PACKAGE = re.compile(r"(?:@[\w~-][\w.~-]*/)?(?!-$)[\w~-][\w.~-]*", re.ASCII)
_READ = re.compile(r"-/whoami|(?!-/|/)(?!(?:.*/)?\.\.?(?:/|$))[\w@.~/+-]+", re.ASCII)


class _Login(NamedTuple):
    command: Caller
    origin: Origin
    folder: str
    token: str


class Publishing:
    name = "publish"

    def __init__(self, running: Sequence[Caller], put: Callable[[bytes], str]) -> None:
        """`running` is the sandbox's own list. `put` gives it a file, and returns its path there."""
        self._running, self._put = running, put
        self._known: dict[Caller, list[_Login]] = {}

    def prepare(self, command: Caller) -> None:
        for ended in [one for one in list(self._known) if one not in self._running]:
            self._known.pop(ended, None)
        if not any(grant.kind == "publish" for grant in command.grants):
            return
        tokens, logins = npm_logins.tokens(command.policy.env, command.policy.folders), []
        for registry, token in tokens.items():
            with contextlib.suppress(ValueError):
                folder = urllib.parse.urlsplit(registry).path + "/"
                logins.append(_Login(command, Origin.of(f"https:{registry}"), folder, token))
                # npm's key has no scheme. Without TLS, the token goes only to this machine.
                if (plain := Origin.of(f"http:{registry}")).host in ("localhost", "127.0.0.1", "::1"):
                    logins.append(_Login(command, plain, folder, token))
        self._known[command] = logins
        # npm will not publish without a token. A variable for it has a name that /bin/sh would drop.
        settings = "".join(f"{registry}/:_authToken={_PLACEHOLDER}\n" for registry in tokens)
        # A container lacks the user's .npmrc, so a private package would go to the public registry.
        settings += npm_logins.destinations(command.policy.env, command.policy.folders)
        command.env.pop("NPM_CONFIG_GLOBALCONFIG", None)
        command.env["npm_config_globalconfig"] = self._put(settings.encode())

    def origins(self) -> set[Origin]:
        return {one.origin for command in list(self._running) for one in self._known.get(command, ())}

    def decide(self, request: HttpRequest) -> Credential | Reply | None:
        path = urllib.parse.unquote(request.path)
        logins = [
            one
            for command in request.commands()
            for one in self._known.get(command, ())
            if command in self._running and one.origin == request.origin and path.startswith(one.folder)
        ]
        if not logins or "authorization" not in request.headers:
            return None
        login = max(logins, key=lambda one: len(one.folder))
        rest, headers = path[len(login.folder) :], {"Authorization": f"Bearer {login.token}"}
        if request.method in ("GET", "HEAD") and _READ.fullmatch(rest) and "upgrade" not in request.headers:
            return Credential(f"read the registry {request.origin.authority}", headers)
        names = {grant.name for one in logins for grant in one.command.grants if grant.kind == "publish"}
        if request.method == "PUT" and _PACKAGE.fullmatch(rest) and names & {ANY, rest}:
            return Credential(f"publish {rest} at {request.origin.authority}", headers)
        use = f"{request.method} {rest[:200]} at {request.origin.authority}"
        cause = f"this command may publish {', '.join(sorted(names))}, and was not allowed to {use}"
        body = json.dumps({"error": f"sandgate: {cause}".replace("publish *", "publish packages")}).encode()
        return Reply(use, 403, body, {"Content-Type": "application/json"})
