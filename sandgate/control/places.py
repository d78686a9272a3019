"""What there is to look at in each kind of place."""

import contextlib
import os
import re
import shlex
import stat
from collections.abc import Callable

from sandgate.base.folders import Folders
from sandgate.control.survey import Kind, Place, Survey, digest
from sandgate.git import gitconfig, index, keys
from sandgate.git.gitconfig import ConfigEntry
from sandgate.policy import control_files

STEP = re.compile(rb"^[ \t\r]*(?:exec|x)[ \t\r][^\n]*\n?", re.MULTILINE)
_BUILT_IN_STRATEGY = re.compile(r"(ort|recursive|resolve|octopus|ours|subtree)\s*")
_INDEX = re.compile(r"index|sharedindex\.[0-9a-f]+")
_SYMBOLIC_REF = re.compile(r"refs/(?!.*\.\.).*")
_DEEPEST_INCLUDE = 10


def look(place: Place, folders: Folders, exposed: Callable[[str], bool]) -> Survey:
    survey = Survey(exposed)
    if place.kind == "user":
        _user_config(survey, folders)
    elif not stat.S_ISDIR(survey.mode(place.path)) or os.path.realpath(place.path) != place.path:
        return survey
    elif place.kind == "git":
        _git(survey, place.path, folders)
    elif place.kind == "checkout":
        _checkout(survey, place.path)
    elif place.kind == "store":
        _links_to_put_aside(survey, place.path)
    elif place.kind == "top":
        _settings(survey, place.path, "file")
    elif not survey.mode(f"{place.path}/.git"):
        _settings(survey, place.path, "notice")
    return survey


def is_git_folder(path: str, has: Callable[[str], object] = os.path.lexists) -> bool:
    """Whether git could take it for one, or for the common folder of one."""
    if path.endswith("/.git"):
        return True
    if has(f"{path}/objects") and has(f"{path}/refs"):
        return bool(has(f"{path}/HEAD") or has(f"{path}/worktrees"))
    return bool(has(f"{path}/HEAD") and has(f"{path}/commondir"))


def is_store(folder: str) -> bool:
    """Whether git keeps files in it. A git folder itself, with its hooks, is a place of its own."""
    parts = folder.split("/")
    holders = ("/".join(parts[:at]) for at, name in enumerate(parts) if name in control_files.GIT_STORES)
    return any(map(is_git_folder, holders)) and not is_git_folder(folder.removesuffix("/hooks"))


def _settings(survey: Survey, top: str, kind: Kind) -> None:
    groups: dict[tuple[str, ...], Kind] = {control_files.SETTINGS: kind, control_files.REPORTED: "notice"}
    for known, its_kind in groups.items():
        for name in known:
            first = f"{top}/{name.partition('/')[0]}"
            if mode := survey.mode(first):
                if stat.S_ISLNK(mode) and "/" in name:
                    survey.follow(first, its_kind)
                survey.file(f"{top}/{name.rstrip('/')}", its_kind, depth=2 * name.endswith("/"))
    for name in control_files.AGENT_FOLDERS:
        # Its commands, skills and agents can carry hooks too.
        if set(survey.listing(f"{top}/{name}")) - {"worktrees"}:
            survey.add("notice", f"{top}/{name}", "", "")


def _checkout(survey: Survey, folder: str) -> None:
    dot_git = f"{folder}/.git"
    mode = survey.mode(dot_git)
    target = dot_git
    if stat.S_ISLNK(mode):
        target = survey.follow(dot_git, "remote")
    if stat.S_ISREG(survey.mode(target)):
        # Git reads up to a NUL, and no file of over 1 MiB.
        text = os.fsdecode(survey.read(target) or b"").rstrip("\r\n").partition("\0")[0]
        if not text.startswith("gitdir: "):
            return
        target = survey.follow(os.path.join(folder, text.removeprefix("gitdir: ")), "remote")
    if target != dot_git:
        survey.mode(target)
        survey.add("pointer", dot_git, "", target)
    if mode:
        survey.related.append(Place("git", target))
        _submodules(survey, folder, target)
        for entry in gitconfig.parse(survey.read(modules := f"{folder}/.gitmodules") or b""):
            if entry.key.startswith("submodule.") and entry.key.endswith(".url"):
                survey.add("remote", modules, entry.key, entry.value)


def _submodules(survey: Survey, folder: str, git_dir: str) -> None:
    """`git status` enters each repository that the index names, wherever that is."""
    for path in (f"{git_dir}/{name}" for name in survey.listing(git_dir) if _INDEX.fullmatch(name)):
        survey.mode(path)
        for name in filter(None, index.gitlinks(path)):
            survey.related.append(Place("checkout", survey.follow(os.path.join(folder, name), "remote")))


def _git(survey: Survey, git_dir: str, folders: Folders) -> None:
    if not is_git_folder(git_dir, survey.mode):
        return
    # What belongs to another place is read for its effect here, and is no item of this one.
    elsewhere = Survey(lambda _: False)
    entries = _user_config(elsewhere, folders)
    common = _common_folder(survey, git_dir)
    if common != git_dir:
        survey.related.append(Place("git", common))
        entries += _config(elsewhere, f"{common}/config", common, folders)
    for name in ("config", "config.worktree"):
        entries += _config(survey, f"{git_dir}/{name}", git_dir, folders)
    survey.stamps = elsewhere.stamps | survey.stamps

    if survey.mode(hooks := f"{git_dir}/hooks"):
        real = survey.follow(hooks, "file")
        survey.file(real, "file" if real == hooks else "hook", depth=2)
    installed = any(not control_files.INERT.fullmatch(name) for name in survey.listing(f"{common}/hooks"))
    _programs(survey, entries, _working_folder(survey, git_dir, entries), folders, installed)
    _unfinished_work(survey, git_dir)
    _object_sources(survey, git_dir)
    _links_to_put_aside(survey, git_dir)
    for name in survey.listing(f"{git_dir}/worktrees"):
        survey.related.append(Place("git", f"{git_dir}/worktrees/{name}"))


def _common_folder(survey: Survey, git_dir: str) -> str:
    """Only a linked worktree has a reason to keep its config elsewhere, and then two folders up."""
    if not survey.mode(path := f"{git_dir}/commondir"):
        return git_dir
    data = survey.content(real := survey.follow(path, "file"), "link")
    if data is None:
        return git_dir
    common = survey.follow(os.path.join(git_dir, os.fsdecode(data).rstrip("\r\n")), "file")
    if f"{common}/worktrees" != os.path.dirname(git_dir):
        survey.contents[real] = data
        survey.add("link", real, "commondir", digest(data))
    return common


def _working_folder(survey: Survey, git_dir: str, entries: list[ConfigEntry]) -> str:
    """Where hooks run, and relative programs are found."""
    if back := survey.read(f"{git_dir}/gitdir"):
        return os.path.dirname(os.path.join(git_dir, os.fsdecode(back).rstrip("\r\n")))
    named = [os.path.join(git_dir, entry.value) for entry in entries if entry.key == "core.worktree"]
    return named[-1] if named else git_dir.removesuffix("/.git")


def _user_config(survey: Survey, folders: Folders) -> list[ConfigEntry]:
    bases = dict.fromkeys((folders.home / ".config", folders.config.parent))
    paths = ["/etc/gitconfig", *(f"{base}/git/config" for base in bases), f"{folders.home}/.gitconfig"]
    return [entry for path in paths for entry in _config(survey, path, "", folders)]


def _config(survey: Survey, path: str, git_dir: str, folders: Folders, depth: int = 0) -> list[ConfigEntry]:
    """The file's entries and those of all that it includes, whatever the condition."""
    real = survey.follow(path, "key")
    if real in survey.configs or depth > _DEEPEST_INCLUDE:
        return []
    if (data := survey.content(real, "link")) is None:
        return []
    entries = gitconfig.parse(data)
    survey.configs.append(real)
    survey.contents[real] = data
    remotes = keys.remote_names(entries)
    for entry in entries:
        usual = entry.key == "core.worktree" and keys.leads_back(entry.value, git_dir)
        if usual:
            survey.follow(os.path.join(git_dir, entry.value), "remote")
        elif kind := keys.sort(entry, remotes):
            survey.add(kind, real, entry.key, entry.value)
    for entry in [entry for entry in entries if keys.INCLUDE.fullmatch(entry.key)]:
        included = _expand(entry.value, os.path.dirname(path), folders)
        entries += _config(survey, included, git_dir, folders, depth + 1)
    return entries


def _expand(value: str, base: str, folders: Folders) -> str:
    if value.startswith("~/"):
        return f"{folders.home}{value[1:]}"
    return os.path.join(base, os.path.expanduser(value))


def _programs(
    survey: Survey, entries: list[ConfigEntry], top: str, folders: Folders, installed: bool
) -> None:
    """The project's own files that the user's settings make git run."""
    for entry in entries:
        if entry.key == "core.hookspath" and entry.value:
            hooks = survey.follow(_expand(entry.value, top, folders), "hook")
            if not hooks.endswith("/.git/hooks"):
                survey.file(hooks, "hook", depth=2)
            if hooks.endswith("/_"):  # Husky's stubs run the scripts one folder up.
                survey.file(os.path.dirname(hooks), "hook", depth=1)
        elif keys.RUN_WHEN_READING.fullmatch(entry.key):
            try:
                words = shlex.split(entry.value.removeprefix("!"))
            except ValueError:
                words = entry.value.split()
            for word in words[:20]:
                survey.file(survey.follow(_expand(word, top, folders), "hook"), "hook")
    for name in control_files.HOOK_SETTINGS if installed else ():
        survey.file(survey.follow(f"{top}/{name}", "hook"), "hook")


def _unfinished_work(survey: Survey, git_dir: str) -> None:
    """`git rebase --continue` and `git cherry-pick --continue` run what these files name."""
    for name in ("rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"):
        if not survey.mode(f"{git_dir}/{name.partition('/')[0]}"):
            continue
        real = survey.follow(f"{git_dir}/{name}", "step")
        data = survey.content(real, "link") or b""
        if name.endswith("todo"):
            survey.contents[real] = data
            for line in STEP.findall(data):
                survey.add("step", real, "exec", os.fsdecode(line).strip())
        elif name.endswith("opts"):
            survey.contents[real] = data
            for entry in gitconfig.parse(data):
                named = entry.key in ("options.strategy", gitconfig.UNREADABLE)
                if named and not _BUILT_IN_STRATEGY.fullmatch(entry.value):
                    survey.add("key", real, entry.key, entry.value)
        elif data and not _BUILT_IN_STRATEGY.fullmatch(os.fsdecode(data)):
            survey.file(real, "file")


def _object_sources(survey: Survey, git_dir: str) -> None:
    """Whatever would have git read another repository, or connect somewhere else."""
    survey.follow(f"{git_dir}/objects/info", "remote")
    for name in ("objects/info/alternates", "objects/info/http-alternates", "remotes", "branches"):
        survey.file(f"{git_dir}/{name}", "remote", depth=1)
    for folder in (git_dir, f"{git_dir}/objects", f"{git_dir}/objects/pack", f"{git_dir}/info"):
        for link in _links(survey, folder):
            survey.follow(link, "remote")


def _links_to_put_aside(survey: Survey, folder: str) -> None:
    """Git writes through a link in place of a log or of COMMIT_EDITMSG, to wherever it leads."""
    for link in _links(survey, folder):
        with contextlib.suppress(OSError):
            target = os.readlink(link)
            if not (link.endswith("/HEAD") and _SYMBOLIC_REF.fullmatch(target)):  # core.preferSymlinkRefs
                survey.add("link", link, "", f"-> {target}")


def _links(survey: Survey, folder: str) -> list[str]:
    if stat.S_ISDIR(survey.mode(folder)) and survey.watch_folder(folder):
        try:
            with os.scandir(folder) as entries:
                return [entry.path for entry in entries if entry.is_symlink()]
        except OSError:
            survey.add("remote", folder, "", "(cannot be listed)")
    return []
