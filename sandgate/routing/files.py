"""Proves that the paths of one command are safe to read on the host."""

import fnmatch
import functools
import itertools
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from sandgate.base.folders import within
from sandgate.policy.control_files import GIT_STORES
from sandgate.policy.secret_files import is_secret
from sandgate.routing.model import Context, Unproven
from sandgate.workspace import locate

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt")
# What these hold depends on who looks. gawk opens a connection for a path under /inet.
_SUBJECTIVE = re.compile(r"/(?:proc|dev|sys|inet[46]?)(?:/|$)")
_STREAMS = ("/dev/null", "/dev/stdin")
_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore", ".git")
_MOST_STEPS = 4000
_MOST_ENTRIES = 5000  # Listing more takes longer than running the command in the sandbox would.
_MOST_LINKS = 16
_LONGEST_PATH = 4096


class Files:
    """Looks at the file system on behalf of one command, a bounded number of times."""

    def __init__(self, context: Context) -> None:
        self.context, self.view, self.workspace = context, context.view, str(context.workspace)
        self.exposed = False
        """A sandboxed part of the same command will have run by then."""
        self.fed = False
        """The part being proven takes its input from a pipe or a redirection."""
        self.beyond = False
        """Something other than the workspace and the system was read."""
        self._steps, self._entries_left = _MOST_STEPS, _MOST_ENTRIES
        self.git_distrust = functools.cache(self.view.git_distrust)
        self.changed_git_hooks = functools.cache(self.view.changed_git_hooks)
        self._resolved: dict[str, tuple[str, list[str]]] = {}

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise Unproven("it involves too many paths or steps to check quickly")

    @property
    def unsteady(self) -> bool:
        """Whether a sandbox could change files between the verdict and the run."""
        return self.exposed or self.view.busy()

    def resolve(self, path: str, cwd: str) -> tuple[str, list[str]]:
        """The real path, and where each link on the way to it lies."""
        if len(path) > _LONGEST_PATH or not path.isprintable():
            raise Unproven("a path that it reads is not known beforehand")
        path = os.path.join(cwd, path)
        if path not in self._resolved:
            self._resolved[path] = self._follow(path)
        return self._resolved[path]

    def _follow(self, path: str) -> tuple[str, list[str]]:
        real, links, pending = "", [], path.split("/")[::-1]
        while pending:
            name = pending.pop()
            if name == "..":
                # Stepping back out of a folder is only as safe as that folder's staying what it is.
                links.append(real or "/")
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                self.spend()
                here = f"{real}/{name}"
                if _SUBJECTIVE.match(here):
                    raise Unproven(f"{here} differs inside the sandbox")
                try:
                    target = os.readlink(here)
                except OSError:
                    real = here
                    continue
                links.append(here)
                real = "" if target.startswith("/") else real
                pending += target.split("/")[::-1]
            if len(links) > _MOST_LINKS:
                raise Unproven("a path that it reads has too many links")
        return real or "/", links

    def writable(self, path: str, cwd: str) -> bool:
        """Whether a sandbox can change what `path` leads to."""
        real, links = self.resolve(path, cwd)
        return any(within(step, self.workspace) or self.view.writable(step) for step in (real, *links))

    def look(self, path: str, cwd: str, *, below: bool = False) -> str:
        """Prove that the names and metadata at `path` may be read, and return its real path."""
        if path in _STREAMS:
            return path
        real = self.resolve(path, cwd)[0]
        if not self.view.same_inside(real):
            raise Unproven(f"{real} is not the same inside the sandbox")
        if below and os.path.isdir(real) and not self.view.same_below(real):
            raise Unproven(f"not all of {real} is the same inside the sandbox")
        if self.unsteady and (self.writable(path, cwd) or (below and within(self.workspace, real))):
            raise Unproven("a sandboxed process could change the files that it reads")
        self.beyond |= not any(within(real, top) for top in (self.workspace, *_SYSTEM))
        return real

    def read(
        self, path: str, cwd: str, *, below: bool = False, follows_links: bool = False, ignores: bool = False
    ) -> None:
        """Prove that the contents at `path` may be read, and with `below` all that a folder holds."""
        if path in _STREAMS or path == "-":
            return
        real = self.look(path, cwd, below=below)
        if is_secret(os.path.basename(path)) or is_secret(real.removeprefix(self.workspace + "/")):
            raise Unproven(f"{path} may hold secrets")
        try:
            mode = os.stat(real).st_mode
        except OSError:
            return
        if stat.S_ISDIR(mode) and below:
            self.search(real, follows_links=follows_links, ignores=ignores)
        elif not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise Unproven(f"{path} is not a regular file")

    def search(self, top: str, *, contents: bool = True, follows_links: bool = False, ignores: bool) -> None:
        """Prove a walk from the real folder `top`. With `ignores` it obeys ignore files, those above too."""
        for folder in map(str, Path(top).parents if ignores else ()):
            if within(folder, self.workspace) or self.view.writable(folder):
                for name in _IGNORE_FILES:
                    self._ignore_file(f"{folder}/{name}")
        pending = [top]
        while pending:
            for entry in self._entries(folder := pending.pop()):
                if ignores and entry.name in _IGNORE_FILES:
                    self._ignore_file(entry.path)
                if contents and is_secret(entry.name):
                    raise Unproven(f"it would read {entry.path}, which may hold secrets")
                if follows_links and entry.is_symlink():
                    raise Unproven(f"it would follow the link {entry.path}")
                # These are large, and the check of control files keeps a sandbox's links out of them.
                is_store = folder.endswith("/.git") and entry.name in GIT_STORES
                if entry.is_dir(follow_symlinks=False) and (follows_links or not is_store):
                    pending.append(entry.path)

    def _ignore_file(self, path: str) -> None:
        """ripgrep prints each line that is no valid pattern, whatever file a link makes it read."""
        self.spend()
        if path.endswith("/.git") and os.path.lexists(path):
            if (common := locate.at(Path(path).parent).common_dir) is None:
                raise Unproven(f"it is not certain where {path} leads")
            self.read(f"{common}/info/exclude", "/")
        elif os.path.islink(path):
            self.read(path, "/")

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                entries = list(itertools.islice(listing, max(self._entries_left, 0)))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            raise Unproven(f"{folder} cannot be listed") from None
        self._entries_left -= len(entries) + 1
        if self._entries_left < 0:
            raise Unproven("it involves too many files to check quickly")
        return entries

    def glob(self, segments: Sequence[tuple[str, bool]], cwd: str) -> list[str]:
        """Expand a path, given as its segments, each with whether it is an `fnmatch` pattern."""
        paths = [""]
        for at, (segment, is_pattern) in enumerate(segments):
            paths = [path + "/" * (at > 0) for path in paths]
            if is_pattern:
                paths = [path + name for path in paths for name in self._matches(path, segment, cwd)]
            else:
                paths = [path + segment for path in paths]
        return sorted(path for path in paths if os.path.lexists(os.path.join(cwd, path)))

    def _matches(self, folder: str, pattern: str, cwd: str) -> list[str]:
        real = self.resolve(folder, cwd)[0]
        if not os.path.isdir(real) and not self.unsteady:
            return []
        names = [entry.name for entry in self._entries(self.look(folder, cwd))]
        if "?" in pattern and not all(name.isascii() for name in names):
            raise Unproven("what its pattern matches depends on the locale")
        # Before 5.2, bash lets a pattern that starts with a dot match `.` and `..`.
        names = [*names, ".", ".."] if pattern.startswith(".") else [n for n in names if n[0] != "."]
        return fnmatch.filter(names, pattern)
