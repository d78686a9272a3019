"""What could steer git when it runs on the host, as its remote commands do after a prompt."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sandgate.base import safefs
from sandgate.routing.model import Unproven
from sandgate.routing.reach import SandboxReach
from sandgate.workspace import locate

CHANGED_HOOKS = "it may run git hooks that a sandbox changed"
_HARMLESS_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs", "--no-replace-objects")
_HARMLESS_KEY = re.compile(r"(?i)color\.\w+=\w+|core\.quotepath=\w+|core\.pager=(?:cat)?")
_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_EXTERNAL_DIFF")
_SETTINGS_VARIABLES = "GIT_CONFIG GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_EXEC_PATH XDG_CONFIG_HOME"
_RUNS_PROGRAM = re.compile(r"--(?:rece|upl|exe|conf|templ)|ext::|file://")
_WRITTEN = ("refs", "logs", "reftable", "modules", "worktrees")
_MOST_ENTRIES = 200_000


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


def _top_level(folder: str) -> str | None:
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def _require_trust(reach: SandboxReach, folder: str) -> None:
    for name in _REDIRECTING_VARIABLES:
        if name in reach.context.env:
            raise Unproven(f"${name} changes what git uses")
    reach.require_own_settings(_SETTINGS_VARIABLES, folder)
    if reason := reach.git_distrust(Path(folder)):
        raise Unproven(reason)


def _require_unchanged_hooks(reach: SandboxReach, folder: str) -> None:
    if hooks := reach.changed_git_hooks(Path(folder)):
        raise Unproven(f"{CHANGED_HOOKS}: {', '.join(hooks)}")


def _require_no_links(top: str) -> None:
    """git reads and writes through links in these folders of its own, which a sandbox can plant."""
    found = locate.at(Path(top))
    own = {found.git_dir or f"{top}/.git", found.common_dir or f"{top}/.git"}
    pending = [f"{folder}/{name}" for folder in own for name in _WRITTEN]
    left = _MOST_ENTRIES
    while pending:
        try:
            with os.scandir(folder := pending.pop()) as entries:
                for entry in entries:
                    if (left := left - 1) < 0:
                        raise Unproven("the repository has too many refs to check for links")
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


def require_no_surprises(reach: SandboxReach, words: Sequence[str], cwd: str) -> None:
    """For git with the user's login: raise Unproven if it may run a program that a sandbox chose."""
    folder, rest = subcommand(words, cwd)
    folder = reach.resolve(folder)[0]
    _require_unchanged_hooks(reach, folder)
    if rest[:1] != ["clone"]:
        _require_trust(reach, folder)
        _require_no_links(_top_level(folder) or folder)
    if any(_RUNS_PROGRAM.match(word) or not word[:1].isprintable() for word in rest):
        raise Unproven("its arguments can name a program for git to run")
    if rest[:1] == ["clone"] and any(word.startswith(("-c", "-u")) for word in rest):
        raise Unproven("its arguments can name a program for git to run")
    remote = next((word for word in rest[1:] if not word.startswith("-")), "")
    is_path = remote.startswith((".", "/")) or os.path.lexists(os.path.join(folder, remote or "origin"))
    if rest[:1] in (["push"], ["pull"], ["fetch"]) and is_path:
        raise Unproven(f"{remote} may be a local repository, with hooks of its own")
    if reach.exposed and (folder != reach.workspace or _hooks_are_writable(folder)):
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
