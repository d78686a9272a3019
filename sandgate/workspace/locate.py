"""Finds the workspace and its git folders from the files alone, without running git."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.folders import Folders, within

_KERNEL_TREES = ("/proc", "/sys")
_SOCKET_FOLDERS = ("/dev", "/dev/shm", "/run", "/run/user", f"/run/user/{os.geteuid()}", "/tmp", "/var")
_SYSTEM_TREES = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin")
_SYSTEM_FOLDERS = re.compile(
    r"/(usr(/local)?(/(s?bin|lib\w*|share|include|etc))?|var(/(tmp|lib|log|cache|spool))?"
    r"|tmp|opt|home|Users|mnt|media|srv|root|private(/tmp)?)"
)
CREDENTIAL_FOLDERS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".config/gh",
    ".config/gcloud", ".local/share/keyrings",
)  # fmt: skip


@dataclass(frozen=True)
class Workspace:
    root: Path
    git_dir: Path | None = None
    """Where HEAD and the index are: `root/.git`, or a linked folder that points back to `root`."""
    common_dir: Path | None = None
    """Where objects, config and hooks are. It differs from `git_dir` in a linked worktree."""
    only: str = ""
    """For the history of a single file that was opened for writing: its name in `root`."""

    @property
    def place(self) -> Path:
        """What its history is filed under."""
        return self.root / self.only if self.only else self.root

    @property
    def key(self) -> str:
        """Names this workspace's folder in Sandgate's state."""
        return _digest(self.place)

    @property
    def repository_key(self) -> str:
        """The same for all worktrees of one repository, and before and after `git init`."""
        common = self.common_dir
        return _digest(self.place if common is None else common.parent if common.name == ".git" else common)


def find(start: Path, folders: Folders) -> Workspace | None:
    """The git top level above `start`, else `start` itself; None if neither can be a workspace."""
    candidates = _candidates(os.path.realpath(start), folders)
    for here in candidates:
        with contextlib.suppress(OSError):
            info = os.lstat(f"{here.root}/.git")
            # Another user's `.git` in a shared parent must not widen the workspace.
            if info.st_uid == os.geteuid() or info.st_uid == os.stat(start).st_uid:
                return here if stat.S_ISDIR(info.st_mode) else at(here.root)
    return Workspace(candidates[0].root) if candidates and os.path.isdir(start) else None


@functools.lru_cache(maxsize=256)
def _candidates(start: str, folders: Folders) -> list[Workspace]:
    """`start` and the parents that could be a workspace, each as it would be with a `.git` folder."""
    fit = itertools.takewhile(lambda folder: not unfit(folder, folders), (Path(start), *Path(start).parents))
    return [Workspace(folder, folder / ".git", folder / ".git") for folder in fit]


def unfit(folder: Path, folders: Folders, *, write: bool = True) -> str | None:
    """Why a sandbox may never be given `folder`, if so."""
    path = str(folder)

    def touches(other: str | Path) -> bool:
        return within(other, path) or within(path, other)

    if within(folders.home, path):
        return "it holds your home folder"
    if touches(folders.state) or (write and (touches(folders.config) or touches(folders.data))):
        return "it holds Sandgate's own files"
    if path in _SOCKET_FOLDERS or any(within(path, tree) for tree in _KERNEL_TREES):
        return "it is a system folder"
    if write and (_SYSTEM_FOLDERS.fullmatch(path) or any(within(path, tree) for tree in _SYSTEM_TREES)):
        return "it is a system folder"
    if write and any(touches(f"{folders.home}/{name}") for name in CREDENTIAL_FOLDERS):
        return "it holds credentials"
    return None


def at(root: Path) -> Workspace:
    """The workspace whose top is `root`."""
    dot_git = root / ".git"
    if dot_git.is_dir() and not dot_git.is_symlink():
        return Workspace(root, dot_git, dot_git)
    git_dir = _pointer(dot_git, "gitdir: ")
    if git_dir is not None:
        # The common folder follows from the position: the `commondir` file is sandbox-writable.
        linked = git_dir.parent.name == "worktrees" and _pointer(git_dir / "gitdir") == dot_git
        if linked and _is_repository(git_dir.parent.parent):
            return Workspace(root, git_dir, git_dir.parent.parent)
        if _submodule_worktree(git_dir) == root and _is_repository(git_dir):
            return Workspace(root, git_dir, git_dir)
    return Workspace(root)


def other_worktrees(workspace: Workspace) -> list[Path]:
    """The repository's other working folders, each of which points back to it."""
    common = workspace.common_dir
    if common is None:
        return []
    found = [common.parent] if common.name == ".git" else []
    with contextlib.suppress(OSError):
        for name in os.listdir(common / "worktrees"):
            dot_git = _pointer(common / "worktrees" / name / "gitdir")
            if dot_git and _pointer(dot_git, "gitdir: ") == common / "worktrees" / name:
                found += [dot_git.parent] if dot_git.name == ".git" else []
    return [folder for folder in found if folder != workspace.root]


def _is_repository(folder: Path) -> bool:
    """A sandbox can write both pointers, so the folder to be shared must itself show what it is.

    Files that a sandbox publishes could make /tmp look like one. Two marks are enough, as undo needs to find
    a repository that a command has damaged.
    """
    if str(folder) in _SOCKET_FOLDERS or _SYSTEM_FOLDERS.fullmatch(str(folder)):
        return False
    return sum(os.path.lexists(folder / mark) for mark in ("HEAD", "objects", "refs")) >= 2


def _pointer(file: Path, prefix: str = "") -> Path | None:
    try:
        text = os.fsdecode(safefs.read(file, limit=4096)).rstrip("\r\n")
    except OSError:
        return None
    if not text.startswith(prefix) or "\0" in text:
        return None
    return Path(os.path.realpath(file.parent / text.removeprefix(prefix)))


def _submodule_worktree(git_dir: Path) -> Path | None:
    try:
        found = re.search(rb"^\s*worktree\s*=\s*([^\0\n]+?)\s*$", safefs.read(git_dir / "config"), re.M)
    except OSError:
        return None
    return Path(os.path.realpath(git_dir / os.fsdecode(found[1]).strip('"'))) if found else None


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
