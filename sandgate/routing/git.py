"""What routing knows of git beyond its table: which repository a command uses, and what that could run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.base.folders import within
from sandgate.git import gitconfig, keys
from sandgate.policy.secret_files import is_secret
from sandgate.routing import programs, tables
from sandgate.routing.files import Files
from sandgate.routing.model import Unproven
from sandgate.routing.options import Arguments
from sandgate.routing.values import TOKEN, Expected, Match
from sandgate.workspace import locate

CHANGED_HOOKS = "it may run git hooks that a sandbox changed"
_HARMLESS_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs", "--no-replace-objects")
_HARMLESS_KEY = re.compile(r"(?i)color\.\w+=\w+|core\.quotepath=\w+|core\.pager=(?:cat)?")
_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_EXTERNAL_DIFF")
_SETTINGS_VARIABLES = "GIT_CONFIG GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_EXEC_PATH XDG_CONFIG_HOME"
_RUNS_PROGRAM = re.compile(r"--(?:rece|upl|exe|conf|templ)|ext::|file://")
_HEAD = re.compile(rb"ref: refs/|[0-9a-f]{40}")
_BRANCH = re.compile(rb"ref: refs/heads/(\w[\w./+@-]*)\n?")


def subcommand(words: Sequence[str], cwd: str) -> tuple[str, Sequence[str]]:
    """The folder in which git will work, and its words from the subcommand on."""
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] != "--version":
        option, value = words[at], words[at + 1] if at + 1 < len(words) else ""
        if option == "-C" and not isinstance(value, Match | Expected) and len(cwd) < 4096:
            cwd = os.path.join(cwd, value)
        elif option not in _HARMLESS_OPTIONS and not (option == "-c" and _HARMLESS_KEY.fullmatch(value)):
            raise Unproven(f"git's option {option} can change what it runs")
        at += 1 if option in _HARMLESS_OPTIONS else 2
    return cwd, words[at:]


def top_level(folder: str) -> str | None:
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def require_trust(files: Files, folder: str) -> None:
    for name in _REDIRECTING_VARIABLES:
        if name in files.context.env:
            raise Unproven(f"${name} changes what git uses")
    programs.require_own_settings(files, _SETTINGS_VARIABLES, folder)
    if reason := files.git_distrust(Path(folder)):
        raise Unproven(reason)


def require_unchanged_hooks(files: Files, folder: str, named: str = "") -> None:
    if hooks := [hook for hook in files.changed_git_hooks(Path(folder)) if hook.endswith(named)]:
        raise Unproven(f"{CHANGED_HOOKS}: {', '.join(hooks)}")


def repository(files: Files, folder: str) -> str:
    """The top of the repository that git will use, which the sandbox must see too."""
    top = top_level(folder)
    if top is None or not within(top, files.workspace):
        raise Unproven("it is not in a repository of the workspace")
    if os.path.isdir(dot_git := f"{top}/.git"):
        has_folders = all(os.access(f"{dot_git}/{name}", os.X_OK) for name in ("objects", "refs"))
        if not (has_folders and _HEAD.match(_read(Path(dot_git, "HEAD")))):
            raise Unproven(f"git may pass over {dot_git} for a repository further up")
    return top


def require_no_links(files: Files, top: str, names: str) -> None:
    """git reads and writes through links in these folders of its own, which a sandbox can plant."""
    if not names:
        return
    found = locate.at(Path(top))
    own = {found.git_dir or f"{top}/.git", found.common_dir or f"{top}/.git"}
    pending = [f"{folder}/{name}" for folder in own for name in names.split()]
    while pending:
        try:
            with os.scandir(folder := pending.pop()) as entries:
                for count, entry in enumerate(entries):
                    files.spend(count % 50 == 0)
                    # The record of a submodule covers these.
                    if entry.name in ("objects", "hooks") and "/refs/" not in entry.path:
                        continue
                    if entry.is_symlink():
                        raise Unproven(f"git would follow the link {entry.path}")
                    if entry.is_dir():
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            raise Unproven(f"{folder} cannot be listed") from None


def prove_revisions(
    files: Files, folder: str, top: str, operands: Sequence[str], *, names_only: bool
) -> None:
    """Operands are revisions or paths in the repository. Given others, `git diff` compares any two files."""
    if files.context.config.sandbox.hide:
        files.look(top, folder, below=True)
    for path in dict.fromkeys(operand.replace(TOKEN, text) for operand in operands for text in ("", "0")):
        if not names_only and any(is_secret(part.replace("*", "")) for part in path.split(":")):
            raise Unproven(f"{path} may hold secrets")
        inside = within(os.path.normpath(os.path.join(folder, path)), top)
        if not inside or not within(files.look(path, folder), top):
            raise Unproven(f"{path} is outside the repository")


def prove_remote(files: Files, folder: str, arguments: Arguments) -> None:
    """The remote must be a configured one: git takes any other name for a path, or looks it up in a file."""
    repository = locate.at(Path(top_level(folder) or folder))
    places = [Path(folder), repository.root]
    if repository.common_dir:
        places += [repository.common_dir / "remotes", repository.common_dir / "branches"]
    for name in (*arguments.operands[:1], "origin"):
        endings = ("", ".git", ".bundle")
        uncertain = TOKEN in name or isinstance(name, Match)
        if uncertain or any(os.path.lexists(place / (name + end)) for place in places for end in endings):
            raise Unproven(f"git may take the remote {name} for a local path")
    require_unchanged_hooks(files, folder)


def require_no_added_login(files: Files) -> None:
    """git prints a remote's address as the user's `url.*.insteadOf` rewrites it, password included."""
    home, env = files.context.home, files.context.env
    if any(name.startswith("GIT_CONFIG_") and secrets.secret_value(value) for name, value in env.items()):
        raise Unproven("it may print a login that a GIT_CONFIG_ variable adds to addresses")
    pending = [
        Path(env.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")),
        Path(env.get("GIT_CONFIG_GLOBAL", home / ".gitconfig")),
        Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git/config"),
    ]
    while pending:
        files.spend(40)
        path = pending.pop()
        for key, value, *_ in gitconfig.parse(_read(Path(os.path.realpath(path)))):
            if key.startswith("url.") and secrets.secret_value(key):
                raise Unproven(f"it would print a login that {path} adds to addresses")
            if keys.INCLUDE.fullmatch(key):
                pending.append(home / value[2:] if value.startswith("~/") else path.parent / value)


def current_branch(top: str) -> str | None:
    git_dir = locate.at(Path(top)).git_dir
    match = _BRANCH.fullmatch(_read(git_dir / "HEAD")) if git_dir else None
    return match[1].decode() if match else None


def require_no_surprises(files: Files, words: Sequence[str], cwd: str) -> None:
    """For git with the user's login: prove that it runs no program that a sandbox chose."""
    folder, rest = subcommand(words, cwd)
    folder = files.resolve(folder, cwd)[0]
    require_unchanged_hooks(files, folder)
    if rest[:1] != ["clone"]:
        require_trust(files, folder)
        require_no_links(files, top_level(folder) or folder, tables.readers()["git fetch"].opens)
    if any(_RUNS_PROGRAM.match(word) or not word[:1].replace(TOKEN, "0").isprintable() for word in rest):
        raise Unproven("its arguments can name a program for git to run")
    if rest[:1] == ["clone"] and any(word.startswith(("-c", "-u")) for word in rest):
        raise Unproven("its arguments can name a program for git to run")
    remote = next((word for word in rest[1:] if not word.startswith("-")), "")
    is_path = remote.startswith((".", "/")) or os.path.lexists(os.path.join(folder, remote or "origin"))
    if rest[:1] in (["push"], ["pull"], ["fetch"]) and (is_path or TOKEN in remote):
        raise Unproven(f"{remote.replace(TOKEN, '…')} may be a local repository, with hooks of its own")
    if files.exposed and (folder != files.workspace or _hooks_are_writable(folder)):
        raise Unproven("the sandboxed part could change the git hooks that it runs")


def _hooks_are_writable(folder: str) -> bool:
    """`.git/hooks` is read-only in a sandbox, but a folder that `core.hooksPath` names may not be."""
    common = locate.at(Path(folder)).common_dir
    return common is None or b"hookspath" in _read(common / "config").lower()


def _read(path: Path) -> bytes:
    try:
        return safefs.read(path)
    except OSError:
        return b""
