"""Which of `git worktree add`, `remove` and `move` a sandbox can do."""

import os
import re
from collections.abc import Iterator, Sequence

from sandgate.base.folders import within
from sandgate.config.files import PROJECT_FILE
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.routing.model import Context
from sandgate.shell.scan import Call
from sandgate.workspace import locate


def host_need(call: Call, context: Context, folders: Sequence[str]) -> str | None:
    words = call.words
    at = next(_operands(words, 1, ("-C", "-c")), 0)
    verb = "".join(words[at + 1 : at + 2]) if words[at] == "worktree" else ""
    if verb not in ("add", "remove", "move") or words[-1] in ("-h", "--help"):
        return None
    entered = [words[n + 1] for n in range(1, min(at, 16)) if words[n] == "-C"]
    named = [words[n] for n in _operands(words, at + 2, ("-b", "-B", "--reason"))][: 1 + (verb == "move")]
    for folder in folders[:8]:
        paths = [_path([*entered, name], folder, context) for name in named]
        is_own = all(
            one and within(one, context.workspace) for one in (folder, _path(entered, folder, context))
        )
        if (
            verb == "remove"
            and is_own
            and context.view.shares_files
            and all(path and _is_absent(path, context) for path in paths)
        ):
            continue
        stays_inside = all(path and within(path, context.workspace) for path in paths)
        if (verb == "remove" or (verb == "move" and stays_inside)) and all(
            path and _is_removable_mount(path, context) for path in paths[:1]
        ):
            continue
        if verb != "add" and not all(path and _is_loose(path, context) for path in paths[:1]):
            return "removes or moves a worktree that is fixed in place inside the sandbox"
        if not stays_inside:
            return "makes a worktree outside the workspace, where a sandbox cannot write"
    return None


def _is_removable_mount(path: str, context: Context) -> bool:
    """An agent's folder that is a link is read-only inside, and a project file that is deleted comes back."""
    return (
        path in map(str, locate.other_worktrees(locate.at(context.workspace)))
        and os.path.isfile(f"{path}/.git")
        and not os.path.lexists(f"{path}/{PROJECT_FILE}")
        and not within(context.workspace, path)
        and all(os.path.realpath(f"{path}/{name}") == f"{path}/{name}" for name in AGENT_FOLDERS)
        and context.view.removes_mounts
    )


def _is_absent(path: str, context: Context) -> bool:
    """git also takes the last part of a worktree's path, which may be anywhere."""
    others = locate.other_worktrees(locate.at(context.workspace))
    return not os.path.lexists(path) and all(other.name != os.path.basename(path) for other in others)


def _is_loose(path: str, context: Context) -> bool:
    """A sandbox has a worktree as a mount of its own, unless it lies in the workspace and needs no guard."""
    if not (within(path, context.workspace) and context.view.shares_files) or context.config.sandbox.hide:
        return False
    if path == str(context.workspace):
        return False
    if not (os.path.lexists(path) or _is_absent(path, context)):
        return False
    return not any(os.path.lexists(f"{path}/{name}") for name in AGENT_FOLDERS)


def _path(steps: Sequence[str], folder: str, context: Context) -> str | None:
    steps = [re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: str(context.home), step) for step in steps]
    steps = [re.sub(r"^\$PWD\b", ".", step) for step in steps]
    if any(step.startswith("$") or not step.isprintable() or len(step) > 4096 for step in steps):
        return None
    return os.path.realpath(os.path.join(folder, *steps))


def _operands(words: Sequence[str], at: int, valued: Sequence[str]) -> Iterator[int]:
    while at < len(words):
        if not words[at].startswith("-"):
            yield at
        at += 2 if words[at] in valued else 1
