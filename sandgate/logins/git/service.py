"""Git's service at the gateway. Its state is replaced whole, never changed, so it takes no lock."""

import functools
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from sandgate.base import secrets
from sandgate.config import hosts
from sandgate.control.survey import Known, Place
from sandgate.git import gitconfig
from sandgate.git.remotes import GitSettings, Repository
from sandgate.grants import Grant
from sandgate.guest import git_ssh
from sandgate.logins import log
from sandgate.logins.git import access, ancestry
from sandgate.logins.git.access import Access
from sandgate.logins.git.lfs import LfsLinks
from sandgate.logins.git.packets import PushRequest, RefUpdate
from sandgate.logins.git.recorded import RecordedRemotes, Target
from sandgate.logins.service import PORTS, Caller, Credential, HttpRequest, Origin, Reply
from sandgate.network import variables
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage

if TYPE_CHECKING:
    from sandgate.logins.git.https import GitOverHttp

_WANTED_LOGIN = re.compile(
    rb"could not read (?:Username|Password) for '(https?://[!-&(-~]{1,200})'|"
    rb"ssh: (?:Could not resolve hostname|connect to host) ([\w.-]{1,200}).*\s+fatal: Could not read"
)


class GitHost(Protocol):
    """What the service needs of its sandbox."""

    @property
    def running(self) -> Sequence[Caller]: ...

    def policy(self) -> Policy: ...

    def lasting_grants(self) -> Sequence[Grant]: ...

    def repositories(self) -> Mapping[Place, Known]: ...

    @property
    def own_command(self) -> Callable[[], str]:
        """Gives the shell text that starts guest/inside.py in the sandbox."""

    def run_inside(self, start: StartMessage, output: Callable[[bytes], None]) -> None: ...

    def tell(self, message: str, commands: Sequence[Caller]) -> None: ...


class Git:
    name = "git"

    def __init__(self, host: GitHost) -> None:
        self.links, self.policy, self.note = LfsLinks(), host.policy, host.tell
        self._host, self._recorded = host, RecordedRemotes()
        self._origins: frozenset[Origin] = frozenset()

    def prepare(self, command: Caller) -> None:
        self._recorded.update(self._host.repositories(), command.policy)
        recorded = [target.repository for target in self._recorded.targets]
        lfs = [target.repository for target in self._recorded.targets if target.uses_lfs]
        self._origins = _origins([*(one for one in recorded if one.scheme != "ssh"), *lfs])
        gitconfig.add_to_environment(command.env, [*self._recorded.rewrites, *self._shorthands(command)])
        if _has_login(command) or any(one.scheme == "ssh" for one in recorded):
            proxy = variables.READ_ONLY_PROXY if command.start.read_only else variables.PROXY
            command.env |= {
                "GIT_SSH_COMMAND": f"{self._host.own_command()} {git_ssh.OPTION}",
                "GIT_SSH_VARIANT": "ssh",
                git_ssh.PROXY_VARIABLE: f"{proxy.address}:{proxy.port}",
            }

    def _shorthands(self, command: Caller) -> list[tuple[str, str]]:
        """The user's rewriting, for the URLs that a prompt named."""
        named = access.granted_repositories(command.grants)
        rules = self._users().named("url", "insteadof") if named else []
        return [
            (f"url.{one.url}.insteadOf", start + one.url.removeprefix(plain))
            for base, start in rules
            for one in named
            if one.url.startswith(plain := secrets.without_logins(base)) and secrets.mask(start) == start
        ]

    def finish(self, command: Caller, output: bytes) -> None:
        """Git's own words for a missing login name no way forward."""
        if found := _WANTED_LOGIN.search(output):
            place = secrets.without_logins((found[1] or found[2]).decode())
            if place not in self._http.explained:
                self.note(access.no_login(f"this repository at {place}"), [command])
            self._http.explained.discard(place)

    def origins(self) -> Collection[Origin]:
        found = self._origins | self.links.origins
        for command in filter(_has_login, list(self._host.running)):
            found |= _granted_origins(command.grants, command.text)
        return found

    def decide(self, request: HttpRequest) -> Credential | Reply | None:
        return self._http.decide(request)

    @functools.cached_property
    def _http(self) -> "GitOverHttp":
        from sandgate.logins.git.https import GitOverHttp

        return GitOverHttp(self)

    def access(self, commands: Sequence[Caller]) -> Access:
        live = [one for one in commands if one in self._host.running]
        # A grant that lasts also serves background processes, but never a read-only command's.
        reads_only = any(one.start.read_only for one in commands)
        return Access(
            self._recorded.targets,
            self._users,
            [grant for one in live for grant in one.grants],
            [found for one in live if _has_login(one) for found in access.repositories_in(one.text)],
            tuple if reads_only else self._host.lasting_grants,
        )

    def _users(self) -> GitSettings:
        policy = self.policy()
        return GitSettings(self._recorded.users(policy, str(policy.workspace.common_dir or "")))

    def refusals(
        self, commands: Sequence[Caller], target: Target, push: PushRequest, cwd: str = ""
    ) -> dict[str, str]:
        same = [one.git_dir for one in self._recorded.targets if one.repository == target.repository]
        root = str(self.policy().workspace.root)
        # Relative, since a container may keep the workspace elsewhere.
        places = (os.path.relpath(one, root) for one in (*same, *(str(one.cwd) for one in commands), root))
        folders = [root, *filter(None, [cwd]), *places]
        env: dict[str, str] = {
            name: one.env[name] for one in commands for name in ("PATH", "HOME") if name in one.env
        }

        def adds_only(update: RefUpdate) -> bool:
            return ancestry.adds_only(update.old, update.new, folders, env, self._host.run_inside)

        return self.access(commands).refusals(target, push, adds_only)

    def log(self, use: str, status: int, refused: bool) -> None:
        log.write_use(
            self.policy(), self.name, use, "ssh", status, refused=refused or status != 0, listed=True
        )


def _has_login(command: Caller) -> bool:
    return any(grant.kind in ("fetch", "push") for grant in command.grants)


@functools.lru_cache(maxsize=16)
def _granted_origins(grants: tuple[Grant, ...], text: str) -> frozenset[Origin]:
    named = access.granted_repositories(grants)
    if Grant("fetch") in grants:
        named += [*access.repositories_in(text), *access.FORGES]
    return _origins(named)


def _origins(repositories: Sequence[Repository]) -> frozenset[Origin]:
    """For ssh, where LFS usually is. Its real place is told too late to make a command trust the gateway."""
    return frozenset(
        Origin("https", hosts.normal(one.host), PORTS["https"])
        if one.scheme == "ssh"
        else Origin(one.scheme, one.host, one.port or PORTS[one.scheme])
        for one in repositories
    )
