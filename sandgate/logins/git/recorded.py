"""The repositories that a workspace's remotes and submodules name, as recorded outside any sandbox."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sandgate.base.folders import within
from sandgate.control import remotes
from sandgate.control.survey import Item, Known, Place
from sandgate.git.remotes import GitSettings, Repository, Settings, absolute
from sandgate.policy import Policy, tool_settings

_MOST_REPOSITORIES = 500


@dataclass(frozen=True)
class Target:
    """A repository on a server, and how the user's git would reach it."""

    repository: Repository
    settings: GitSettings
    git_dir: str = ""
    """The local repository that names it, if one does."""
    is_remote: bool = False
    """A remote names it. A submodule's URL comes with the project, and so does not open it to pushes."""

    @property
    def uses_lfs(self) -> bool:
        return bool(self.settings.get("filter.lfs.clean")) or os.path.isdir(f"{self.git_dir}/lfs")


class RecordedRemotes:
    """`update` is on every command's path, so it reads files only when a record has changed."""

    def __init__(self) -> None:
        self.targets: tuple[Target, ...] = ()
        self.rewrites: Settings = ()
        """What makes git inside use the same URL for each of them as it does outside."""
        self._made_from: object = None
        self._users: dict[str, Settings] = {}

    def update(self, known: Mapping[Place, Known], policy: Policy) -> None:
        own = {place: remotes.own_items(state) for place, state in known.items() if _counts(place, policy)}
        if (made_from := (own, known.get(Place("user", str(policy.folders.home))))) == self._made_from:
            return
        self._users = {}
        targets: list[Target] = []
        rewrites: list[tuple[str, str]] = []
        for place, items in sorted(own.items())[:_MOST_REPOSITORIES]:
            if place.kind == "git" and any(item.name.endswith("url") for item in items):
                settings = remotes.own_settings(
                    policy.folders, place.path, items, self.users(policy, place.path)
                )
                checkouts = [
                    own[one] for one in own if one.kind == "checkout" and place in known[one].related
                ]
                targets += _targets(settings, place.path, [item for one in checkouts for item in one])
                rewrites += _rewrites(settings)
        self.targets, self.rewrites = tuple(targets), tuple(dict.fromkeys(rewrites))
        self._made_from = made_from

    def users(self, policy: Policy, git_dir: str = "") -> Settings:
        """The global settings, which `includeIf` can vary by repository. Submodules go by their parent's."""
        top = git_dir.partition("/.git/")[0].removesuffix("/.git")
        if (found := self._users.get(top)) is None:
            listed = tool_settings.git_settings(
                policy.env, policy.folders, Path(git_dir) if git_dir else None, trusted=True
            )
            found = self._users[top] = tuple(listed)
        return found


def _counts(place: Place, policy: Policy) -> bool:
    """A bare repository can be among a project's tracked files, and then its author wrote its config."""
    common = str(policy.workspace.common_dir)
    if place.kind == "git":
        return within(place.path, common) or "/.git/" in f"{place.path}/"
    return place.kind == "checkout"


def _targets(settings: GitSettings, git_dir: str, modules: list[Item]) -> Iterator[Target]:
    urls = [
        url for name in settings.remotes() for push in (False, True) for url in settings.urls(name, push=push)
    ]
    own = [found for url in dict.fromkeys(urls) if (found := settings.carried(url))]
    yield from (Target(repository, settings, git_dir, True) for repository in own)
    listed = [url for _, url in settings.named("submodule", "url")] + [item.value for item in modules]
    for url in dict.fromkeys(full for one in listed for full in absolute(one, urls)):
        found = settings.carried(settings.rewritten(url))
        # Whoever wrote `.gitmodules` must not choose a host to which the user's login goes.
        if found and any(map(found.shares_server, own)):
            yield Target(found, settings, git_dir)


def _rewrites(settings: GitSettings) -> Iterator[tuple[str, str]]:
    """Not the user's rules themselves, which would also send public clones over ssh."""
    for url in settings.written_urls():
        fetched, pushed = settings.rewritten(url), settings.rewritten(url, push=True)
        for variable, new, old in (("insteadOf", fetched, url), ("pushInsteadOf", pushed, fetched)):
            if new != old and (found := Repository.parse(new)):
                yield f"url.{found.url}.{variable}", url
