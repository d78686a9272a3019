"""Decides what one connection may do with a repository. Both HTTPS and ssh ask here.

A push grant's name is a ref or a pattern of refs if a prompt gave it, and a glob of branches otherwise. It
holds at the repositories in its `to`, or else at the recorded remotes. Any grant that holds at a repository
also lets LFS objects go there.
"""

import fnmatch
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sandgate.git import refs
from sandgate.git.remotes import GitSettings, Repository
from sandgate.grants import ANY, Grant
from sandgate.logins.git.packets import PushRequest, RefUpdate
from sandgate.logins.git.recorded import Target

FORGES = [Repository("https", host, None, "") for host in ("github.com", "gitlab.com", "bitbucket.org")]
_MOST_CHECKED = 200
"""Refs of one push whose ancestry is looked into."""
_URL = re.compile(r"""[^\s"'`;&|()<>=]{1,2000}""")


@dataclass(frozen=True)
class Access:
    recorded: Sequence[Target]
    users: Callable[[], GitSettings]
    """The settings for a repository that no remote names."""
    granted: Sequence[Grant]
    """Those of the running commands that the connection may belong to."""
    named: Sequence[Repository]
    """The URLs in the text of those that may fetch any repository."""
    lasting: Callable[[], Sequence[Grant]] = tuple

    def target(self, asked: Repository) -> Target | None:
        """None unless it may be read with the user's login."""
        fitting = [one for one in self.recorded if one.repository.covers(asked)]
        if fitting:
            return min(fitting, key=lambda one: (one.repository != asked, not one.is_remote))
        if found := next((one for one in granted_repositories(self.granted) if one.covers(asked)), None):
            return Target(found, self.users())
        known = (*self.named, *(target.repository for target in self.recorded), *FORGES)
        if Grant("fetch") in self.granted and any(map(asked.shares_server, known)):
            return Target(asked, self.users())
        return None

    def pushes(self, target: Target) -> list[Grant]:
        own = [one for grant in self.granted if grant.kind == "push" for one in _with_tags(grant)]
        return [
            grant
            for grant in (*own, *(one for one in self.lasting() if one.kind == "push"))
            if (target.repository.url in grant.to if grant.to else target.is_remote)
        ]

    def refusals(
        self, target: Target, push: PushRequest, adds_only: Callable[[RefUpdate], bool]
    ) -> dict[str, str]:
        """By ref, why it may not be updated and what to do. Empty if all of the push may go."""
        grants, found, checked = self.pushes(target), {}, 0
        unnamed = [one for one in push.options if not any(f"option={one}" in grant.also for grant in grants)]
        for update in push.updates:
            fitting = [grant for grant in grants if covers(grant, update.ref)]
            action, flag = "this push", ""
            if update.deletes:
                action, flag, allowed = (
                    "this deletion",
                    "--delete ",
                    any("delete" in one.also for one in fitting),
                )
            else:
                allowed = any("delete" not in one.also for one in fitting)
                if allowed and not update.creates and not any("force" in one.also for one in fitting):
                    checked += 1
                    allowed = (
                        not update.ref.startswith(refs.TAGS)
                        and checked <= _MOST_CHECKED
                        and adds_only(update)
                    )
                    action, flag = ("this push", "") if allowed else ("a forced push", "--force-with-lease ")
            if allowed and unnamed:
                action, flag, allowed = "this push option", "-o OPTION ", False
            if not allowed:
                found[update.ref] = _advice(action, flag, target, update.ref, bool(grants))
        return found


def covers(grant: Grant, ref: str) -> bool:
    if grant.name.startswith("refs/"):
        return refs.matches(grant.name, ref)
    return ref.startswith(refs.HEADS) and fnmatch.fnmatchcase(ref.removeprefix(refs.HEADS), grant.name)


def granted_repositories(grants: Iterable[Grant]) -> list[Repository]:
    """Those that a prompt named."""
    urls = [url for one in grants for url in {"fetch": (one.name,), "push": one.to}.get(one.kind, ())]
    return [found for url in urls if (found := Repository.parse(url))]


def repositories_in(text: str) -> list[Repository]:
    words = (word.removeprefix("git+") for word in _URL.findall(text[:20_000]))
    return [found for word in words if (found := Repository.parse(word))]


def summary(target: Target, push: PushRequest) -> str:
    """For the log."""
    names = [":" * one.deletes + one.ref.removeprefix(refs.HEADS) for one in push.updates[:8]]
    return f"push {' '.join(names)}{' ...' * (len(push.updates) > 8)} to {target.repository.url}"


def _with_tags(grant: Grant) -> list[Grant]:
    """`sandgate with push` serves release scripts."""
    return [grant, Grant("push", refs.TAGS + ANY)] if grant == Grant("push") else [grant]


def _advice(action: str, flag: str, target: Target, ref: str, has_grant: bool) -> str:
    settings, repository = target.settings, target.repository
    names = (
        name
        for name in settings.remotes()
        if repository in map(Repository.parse, settings.urls(name, push=True))
    )
    command = f"git push {flag}{shlex.join([next(names, repository.url), ref.removeprefix(refs.HEADS)])}"
    script = "" if has_grant or flag else ", or a script with `sandgate with push -c COMMAND`"
    return f"sandgate: the user has not approved {action}. To ask, run `{command}` by itself{script}"


def no_login(url: str) -> str:
    return (
        f"{url} gets no login, as it is not among the user's remotes. Use `sandgate with fetch -c COMMAND`; "
        "a remote that a sandbox added counts after `sandgate trust --git`"
    )
