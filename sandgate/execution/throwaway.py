"""`--copy`: a disposable copy of the workspace, kept in the state folder.

The copy is made by descriptor and follows no link, since a sandbox may be changing the workspace meanwhile.
Its folder stays under `flock` while it is in use, and is created and locked under the lock of the parent
folder. So a copy that can be locked was left by a killed daemon, and `recover` may remove it.
"""

import contextlib
import errno
import fcntl
import logging
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from sandgate.base import safefs, threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.git import gitconfig
from sandgate.policy import Policy
from sandgate.workspace.locate import Workspace

_OF_ONE_WORKTREE = ("worktrees", "HEAD", "index", "logs", "config.worktree", "modules")


class CopyRejected(SandgateError):
    """The workspace is too large to copy, or a part of it cannot be read."""


@contextlib.contextmanager
def copy(policy: Policy, keep: bool, notes: list[str]) -> Iterator[Path]:
    """The copy's path, for the length of the block. If it is kept, `notes` says where."""
    workspace, name = policy.workspace, os.urandom(6).hex()
    place = policy.folders.state / ("kept" if keep else "copies")
    with safefs.PrivateFolder(place) as copies, contextlib.ExitStack() as stack:
        with copies.locked():
            holder = stack.enter_context(safefs.folder(name, copies.fd, create=0o700))
            fcntl.flock(holder, fcntl.LOCK_EX)  # Tells it from one that a killed daemon left.
        with contextlib.ExitStack() as removal:
            removal.callback(_remove, name, copies.fd)
            _fill(holder, workspace, policy.config.sandbox.copy_mb)
            yield place / name / workspace.root.name
            if keep:
                removal.pop_all()
                notes.append(f"the copy is kept in {place / name / workspace.root.name}")


def is_kept(policy: Policy) -> bool:
    return policy.source is not None and policy.source.parents[1].name == "kept"


def recover(folders: Folders) -> None:
    """Remove, in the background, the copies that a killed daemon left."""

    def sweep() -> None:
        with safefs.PrivateFolder(folders.state / "copies") as copies:
            with copies.locked():
                names = copies.names()
            for name in names:
                with contextlib.suppress(OSError), safefs.folder(name, copies.fd) as holder:
                    fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(name, copies.fd)

    if os.path.isdir(folders.state / "copies"):
        threads.start(folders, sweep)


def _remove(name: str, holder: int) -> None:
    try:
        safefs.remove_tree(name, holder)
    except OSError:
        logging.exception("cannot remove the copy %s", name)


def _fill(holder: int, workspace: Workspace, megabytes: int) -> None:
    copier, top = _Copier(megabytes), workspace.root.name
    git_dir, common = workspace.git_dir, workspace.common_dir
    try:
        if git_dir is None or common is None or git_dir == workspace.root / ".git":
            copier.tree(workspace.root, top, holder)
            return
        # A linked worktree or a submodule becomes a repository of its own, so git never reaches the real one.
        copier.tree(workspace.root, top, holder, skip=[".git"])
        if common != git_dir:
            shared = [name for name in os.listdir(common) if name.islower() and name not in _OF_ONE_WORKTREE]
            copier.tree(common, f"{top}/.git", holder, skip=set(os.listdir(common)) - {*shared, "config"})
        copier.tree(git_dir, f"{top}/.git", holder, skip=["commondir", "gitdir", "locked", "worktrees"])
        with safefs.folder(f"{top}/.git", holder) as git:
            for name in {"config", "config.worktree"}.intersection(os.listdir(git)):
                data = safefs.read(name, git)
                ties = [
                    entry for entry in gitconfig.parse(data) if entry.key in ("core.worktree", "core.bare")
                ]
                safefs.write(name, git, gitconfig.without(data, ties), sync=False)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some space" if full else "Make it readable, or move it out of the workspace"
        raise CopyRejected(f"--copy cannot copy {copier.current}: {error.strerror}. {fix}") from None
    except RecursionError:
        raise CopyRejected("--copy cannot copy folders that are nested so deeply. Remove them") from None


class _Copier:
    """Copies by descriptor: another sandbox may be swapping the workspace's folders for links."""

    def __init__(self, megabytes: int) -> None:
        self.current = ""
        self._megabytes, self._bytes = megabytes, 0

    def tree(self, source: Path, name: str, holder: int, skip: Collection[str] = ()) -> None:
        self.current = str(source)
        with safefs.folder(source) as old, safefs.folder(name, holder, create=0o700) as new:
            self._folder(str(source), old, new, skip)

    def _folder(self, path: str, old: int, new: int, skip: Collection[str] = ()) -> None:
        for name in os.listdir(old):
            self.current = f"{path}/{name}"
            with contextlib.suppress(FileNotFoundError):
                if name not in skip:
                    self._entry(name, old, new)
        _copy_attributes(os.fstat(old), new)

    def _entry(self, name: str, old: int, new: int) -> None:
        """Sockets, pipes and devices have no content, and are left out."""
        mode = os.stat(name, dir_fd=old, follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            with safefs.folder(name, old) as source, safefs.folder(name, new, create=0o700) as target:
                self._folder(self.current, source, target)
        elif stat.S_ISLNK(mode):
            os.symlink(os.readlink(name, dir_fd=old), name, dir_fd=new)
        elif stat.S_ISREG(mode):
            self._file(name, old, new)

    def _file(self, name: str, old: int, new: int) -> None:
        with open(safefs.open_regular(name, old), "rb", buffering=0) as source:
            info = os.fstat(source.fileno())
            self._bytes += info.st_size
            if self._bytes > self._megabytes << 20:
                raise CopyRejected(
                    f"--copy is refused: the workspace is over {self._megabytes} MB. "
                    "Raise sandbox.copy_mb, or name a smaller --workspace"
                )
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(safefs.open_regular(name, new, flags), "wb") as target:
                if not _copy_in_kernel(source.fileno(), target.fileno(), info.st_size):
                    shutil.copyfileobj(source, target)
                    target.flush()
                _copy_attributes(info, target.fileno())


def _copy_in_kernel(source: int, target: int, size: int) -> bool:
    """Shares the blocks where the file system can. What it leaves can be copied from the same offsets."""
    try:
        return os.copy_file_range(source, target, size) == size
    except (OSError, AttributeError):
        return False


def _copy_attributes(info: os.stat_result, fd: int) -> None:
    """The times too, or make would rebuild everything."""
    os.fchmod(fd, info.st_mode & 0o777)
    os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))
