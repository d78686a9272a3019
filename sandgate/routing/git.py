"""Git's commands that reach a remote: the grants that they need inside, or why they need the host."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from sandgate.base import secrets
from sandgate.git import keys, refs
from sandgate.git.remotes import Repository
from sandgate.grants import Grant
from sandgate.routing import git_push
from sandgate.routing.cd import UNKNOWN_FOLDER
from sandgate.routing.git_push import Checkout, PlannedPush
from sandgate.routing.model import Context, Need, Unproven
from sandgate.shell.scan import Call
from sandgate.shell.wrappers import layers
from sandgate.workspace import locate

HOOKS_OUTSIDE = "the repository's hooks run outside too"
_ON_THE_HOST = "reaches a remote with your git credentials"
_HARMLESS_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs", "--no-replace-objects")
_HARMLESS_KEY = re.compile(r"(?i)color\.\w+=\w+|core\.quotepath=\w+|core\.pager=(?:cat)?")
_VALUED_FIRST = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_VALUED = re.compile(
    r"-[bojsXPmcu]|--(depth|deepen|filter|branch|origin|name|prefix|message|jobs|reference|shallow-since|"
    r"strategy(-option)?|sort|config|template|refmap|format|output|include|exclude)"
)
_FETCHES = (
    "fetch", "pull", "ls-remote", "remote show", "remote update", "remote prune", "submodule update",
    "submodule add", "subtree pull", "subtree add", "lfs pull", "lfs fetch",
)  # fmt: skip
_COPIES = ("clone", "archive")
"""They need a login only for an ssh URL."""
_PUSHES = ("push", "subtree push", "lfs push", "lfs lock", "lfs unlock")
_OWN_TRANSPORT = re.compile(
    r"(?i)(GIT_SSH(_COMMAND)?|core\.sshcommand)=|--(upload-pack|receive-pack|exec|signed)"
)
_MOST_FOLDERS = 8
_MOST_NAMED = 3


@dataclass(frozen=True)
class _RemoteCall:
    verb: str
    arguments: Sequence[str]
    steps: Sequence[str]
    """The folders of `-C`."""
    settings: Sequence[str]
    """Those of `-c`."""

    def folder(self, start: str, home: Path) -> str:
        steps = [re.sub(r"^~(?=/|$)", lambda _: str(home), step) for step in self.steps]
        if start == UNKNOWN_FOLDER or any(git_push.is_unknown(one) or not one.isprintable() for one in steps):
            return UNKNOWN_FOLDER
        return os.path.normpath(os.path.join(start, *steps))


def subcommand(words: Sequence[str], cwd: str) -> tuple[str, list[str]]:
    """The folder in which git will work, and its words from the subcommand on."""
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] != "--version":
        option, value = words[at], words[at + 1] if at + 1 < len(words) else ""
        if option == "-C" and value.isprintable() and len(cwd) < 4096:
            cwd = os.path.join(cwd, value)
        elif option not in _HARMLESS_OPTIONS and not (option == "-c" and _HARMLESS_KEY.fullmatch(value)):
            raise Unproven(f"git's option {option} can change what it runs")
        at += 1 if option in _HARMLESS_OPTIONS else 2
    return cwd, list(words[at:])


def host_need(call: Call, context: Context, folders: Collection[str]) -> str | None:
    """Why the gateway cannot carry it, completing "it ..."."""
    parts = _parts(call)
    if parts.verb not in (*_FETCHES, *_COPIES, *_PUSHES):
        return None
    carries = context.view.has_gateway and context.config.network.mode != "off"
    own_transport = any(map(_OWN_TRANSPORT.match, (*call.assignments, *parts.settings, *parts.arguments)))
    if parts.verb in _COPIES:
        found = Repository.parse(_operand(parts) or "")
        return _ON_THE_HOST if found and found.scheme == "ssh" and (own_transport or not carries) else None
    if not carries or own_transport:
        return _ON_THE_HOST
    for start in sorted(folders)[:_MOST_FOLDERS]:
        if (folder := parts.folder(start, context.home)) != UNKNOWN_FOLDER:
            checkout = _checkout(parts, folder, context)
            if not all(_is_carried(one, checkout, folder, context) for one in _remotes(parts, checkout)):
                return f"{_ON_THE_HOST}, in a way that the gateway cannot carry"
    return None


def outside_warning(context: Context, folder: str) -> str:
    changes = context.view.git_changes(Path(folder))
    more = f" and {len(changes) - _MOST_NAMED} more" * (len(changes) > _MOST_NAMED)
    named = f", and a sandbox changed {', '.join(changes[:_MOST_NAMED])}{more}"
    return HOOKS_OUTSIDE + (f"{named} (`sandgate trust --git` accepts that)" if changes else "")


def require_users_own(context: Context, words: Sequence[str], cwd: str, *, by_rule: bool) -> None:
    """Hooks run project files, so git on the host always asks, unless a `host` rule of the user's says."""
    folder = subcommand(words, cwd)[0]
    if not by_rule or context.view.git_changes(Path(folder)):
        raise Unproven(outside_warning(context, folder))


def needs(call: Call, context: Context, folders: Collection[str]) -> Iterator[Need]:
    """Fetching from a recorded remote needs nothing."""
    parts = _parts(call)
    if parts.verb == "submodule foreach":
        for inner in layers(" ".join(word for word in parts.arguments if word not in ("--recursive", "-q"))):
            if inner.program == "git" and _parts(inner).verb == "push":
                yield from (replace(need, call=call) for need in needs(inner, context, [UNKNOWN_FOLDER]))
    for start in sorted(folders)[:_MOST_FOLDERS] if parts.verb in (*_FETCHES, *_COPIES, *_PUSHES) else ():
        folder = parts.folder(start, context.home)
        if parts.verb in _PUSHES:
            yield from _push_needs(call, parts, folder, context)
        elif (url := _operand(parts)) and ":" in url and not git_push.is_unknown(url):
            settings = _checkout(parts, folder, context).settings
            found = Repository.parse(settings.rewritten(url))
            if found and found.scheme == "ssh" and found not in _recorded(Checkout(settings)):
                yield Need(call, (Grant("fetch", found.url),), f"read {found.url} with your ssh key")


def _push_needs(call: Call, parts: _RemoteCall, folder: str, context: Context) -> Iterator[Need]:
    checkout = _checkout(parts, folder, context)
    planned, settings = _planned(parts, checkout), checkout.settings
    remote, is_url = planned.remote, ":" in planned.remote
    added = any(one.words[-4:-1] == ["remote", "add", remote] for one in context.earlier)
    is_path = "/" in remote or remote.startswith(".") or os.path.lexists(os.path.join(folder, remote))
    if git_push.is_unknown(remote) or (folder == UNKNOWN_FOLDER and not is_url and not is_path):
        to, place, is_own = [], "any of your remotes", True
    elif remote in settings.changed or added:
        return
    elif is_url or remote in settings.remotes():
        to = [found for url in settings.urls(remote, push=True) if (found := Repository.parse(url))]
        urls, is_own = ", ".join(one.url for one in to), _recorded(checkout).issuperset(to)
        place = urls if is_url else f"{remote} ({urls})"
        if not to:
            return
    elif is_path:
        return
    else:  # The repository may be yet to be made, or be chosen by a variable.
        to, place, is_own = [], "any of your remotes", True
    where = tuple(one.url for one in to)
    options = tuple(f"option={one}" for one in planned.options)
    if parts.verb.startswith("lfs"):
        locks = parts.verb != "lfs push"
        effect = f"{'change LFS locks' if locks else 'upload LFS objects'} at {place}"
        yield Need(call, (Grant("push", "", where, ("locks",) * locks),), effect, by_rule=is_own)
    elif planned.rules and (options or not is_own or not all(_is_granted(r, context) for r in planned.rules)):
        grants = tuple(
            Grant("push", rule.pattern, where, (*[rule.action] * (rule.action != "push"), *options))
            for rule in planned.rules
        )
        effect = f"{git_push.describe(planned.rules)} at {place}"
        effect += "".join(f", with the option {secrets.mask(one)}" for one in planned.options)
        # A rule such as `git push:*` was not written for a push that may overwrite any ref.
        sweeping = any(rule.action != "push" and "*" in rule.pattern for rule in planned.rules)
        hidden = any(git_push.is_unknown(word) or "*" in word for word in parts.arguments)
        yield Need(call, grants, effect, by_rule=is_own and not (sweeping or hidden))


def _is_granted(rule: refs.RefRule, context: Context) -> bool:
    globs = [grant.name for grant in context.grants if grant.kind == "push" and not context.read_only]
    branch = rule.pattern.removeprefix(refs.HEADS)
    return rule.action == "push" and branch != rule.pattern and any(fnmatchcase(branch, one) for one in globs)


def _planned(parts: _RemoteCall, checkout: Checkout) -> PlannedPush:
    if parts.verb == "push":
        return git_push.plan(parts.arguments, checkout)
    operands = _operands(parts)
    if parts.verb == "subtree push" and len(operands) == 2:
        forced, name = operands[1].startswith("+"), operands[1].lstrip("+").rpartition(":")[2]
        return git_push.plan([operands[0], f"{'+' * forced}HEAD:{name}"], checkout)
    named = operands[0] if operands and parts.verb == "lfs push" else checkout.default_remote(push=True)
    return PlannedPush(named, ())


def _parts(call: Call) -> _RemoteCall:
    words, at, given = call.words, 1, {option: list[str]() for option in _VALUED_FIRST}
    while at < len(words) - 1 and words[at].startswith("-"):
        given.get(words[at], []).append(words[at + 1])
        at += 2 if words[at] in given else 1
    size = 2 if words[at : at + 1] in (["remote"], ["submodule"], ["subtree"], ["lfs"]) else 1
    arguments = words[at + size :]
    verb = "" if arguments in (["-h"], ["--help"]) else " ".join(words[at : at + size])
    return _RemoteCall(verb, arguments, given["-C"], given["-c"])


def _operands(parts: _RemoteCall) -> list[str]:
    words = [part for word in parts.arguments for part in word.split("=", word.startswith("--remote="))]
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not word.startswith("-") and not _VALUED.fullmatch(before)
    ]


def _operand(parts: _RemoteCall) -> str | None:
    """The remote or the URL, if the command names one."""
    local = parts.verb == "archive" and not any(word.startswith("--remote") for word in parts.arguments)
    return None if local or parts.verb == "submodule update" else next(iter(_operands(parts)), None)


def _checkout(parts: _RemoteCall, folder: str, context: Context) -> Checkout:
    """In a folder that is not known, or not there yet, nor is the branch."""
    start = Path(os.path.realpath(context.cwd if folder == UNKNOWN_FOLDER else folder))
    top = next((one for one in (start, *start.parents) if os.path.lexists(one / ".git")), start)
    place = locate.at(top)
    settings = context.view.git_settings(place)
    given = [(key.lower(), value) for key, _, value in (one.partition("=") for one in parts.settings)]
    entries = (*settings.entries, *(pair for pair in given if keys.harmless(pair[0])))
    checkout = Checkout(replace(settings, entries=entries))
    if place.git_dir and os.path.isdir(folder):
        checkout.common_dir, checkout.branch = place.common_dir, refs.current_branch(place.git_dir)
        for earlier in context.earlier:
            if earlier.program == "git":
                other = _parts(earlier)
                checkout.follow([other.verb, *other.arguments] if other.steps == parts.steps else [])
            elif earlier.program == "gh" and "checkout" in earlier.words[:3]:
                checkout.branch = None
    return checkout


def _recorded(checkout: Checkout) -> set[Repository | None]:
    settings = checkout.settings
    urls = (
        url for name in settings.remotes() for push in (False, True) for url in settings.urls(name, push=push)
    )
    return set(map(Repository.parse, urls))


def _remotes(parts: _RemoteCall, checkout: Checkout) -> list[str]:
    if parts.verb in _PUSHES:
        remote = _planned(parts, checkout).remote
    else:
        remote = _operand(parts) or checkout.default_remote(push=False)
    every = parts.verb == "remote update" or (parts.verb not in _PUSHES and "--all" in parts.arguments)
    return checkout.settings.remotes() if every or git_push.is_unknown(remote) else [remote]


def _is_carried(remote: str, checkout: Checkout, folder: str, context: Context) -> bool:
    """What a sandbox made or can write needs no carrying: git finds it inside, with no login."""
    settings = checkout.settings
    if remote in settings.changed:
        return True
    special = ("vcs", "uploadpack", "receivepack", "proxy", "lfsurl")
    if settings.get("lfs.url") or any(settings.get(f"remote.{remote}.{key}") for key in special):
        return False
    for url in {*settings.urls(remote), *settings.urls(remote, push=True)}:
        if ":" in url.removeprefix("file://").partition("/")[0]:
            if not settings.carried(url):
                return False
        elif remote in settings.remotes():
            path = os.path.join(
                folder, re.sub(r"^file://|^~(?=/)", lambda m: str(context.home) * (m[0] == "~"), url)
            )
            if not context.view.writable(os.path.realpath(path)):
                return False
    return True
