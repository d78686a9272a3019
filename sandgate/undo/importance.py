"""How much it would matter to lose a path.

    Ranking(workspace, folders).of("dist/app.js") is Importance.REGENERABLE

Git's ignore rules say what is not the project's own work, and a name says whether a tool can make it again.
In doubt a path ranks higher: an ignored file of an unknown kind counts as one that cannot be rebuilt.
"""

import enum
import os

from sandgate.base.dirty import above
from sandgate.base.folders import Folders
from sandgate.git import index
from sandgate.git.ignores import IgnoreRules
from sandgate.policy import tool_settings
from sandgate.policy.secret_files import is_secret
from sandgate.workspace import locate
from sandgate.workspace.snapshot import in_git

_CACHES = frozenset({
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", "node_modules", ".next",
    ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".gradle", ".dart_tool", ".zig-cache", "CMakeFiles",
})  # fmt: skip
"""Folders that only tools write, whether or not the project ignores them."""
_OUTPUT_FOLDERS = frozenset({
    "build", "_build", ".build", "dist", "dist-newstyle", "out", ".output", "target", "bin", "obj", "_site",
    "coverage", "htmlcov", ".nyc_output", "cache", ".cache", "venv", ".venv", "vendor", "deps", "Pods",
    "site-packages", "bower_components", "DerivedData", "zig-out", "generated", "__generated__",
})  # fmt: skip
_OUTPUT_ENDINGS = (
    ".pyc", ".pyo", ".o", ".a", ".so", ".dylib", ".class", ".rlib", ".beam", ".map", ".min.js", ".min.css",
    ".tsbuildinfo", ".egg-info", ".eslintcache", ".coverage",
)  # fmt: skip
_DATABASE_ENDINGS = tuple(
    name + part for name in (".db", ".sqlite", ".sqlite3") for part in ("", "-wal", "-shm", "-journal")
)


class Importance(enum.IntEnum):
    REGENERABLE = 0
    """Caches, build output and dependencies."""
    IGNORED = 1
    """Ignored by git, but not known to be rebuilt by anything: `.env`, a development database."""
    OWN = 2
    """Tracked and untracked files, and git's own."""


class Ranking:
    """It remembers the rules that it has read, so make a new one for each decision."""

    def __init__(self, workspace: locate.Workspace, folders: Folders) -> None:
        self._workspace = workspace
        users = tool_settings.git_ignores(folders, workspace.git_dir)
        self._rules = IgnoreRules(workspace.root, workspace.common_dir, users)
        self._tracked: dict[str, frozenset[str]] = {}

    def of(self, path: str, *, folder: bool = False) -> Importance:
        """`path` is from the workspace's top, and need not exist. A folder's files may rank higher."""
        if not path or path.startswith("/") or in_git(path):
            return Importance.OWN
        names = path.split("/")
        folders = names if folder else names[:-1]
        cache = not _CACHES.isdisjoint(folders)
        if not (cache or self._rules.match(path, folder=folder)) or self._is_tracked(path):
            return Importance.OWN
        if cache:
            return Importance.REGENERABLE
        output = path.endswith(_OUTPUT_ENDINGS) or any(
            (name in _OUTPUT_FOLDERS or name.endswith(".egg-info"))
            and self._rules.match("/".join(names[:depth]), folder=True)
            for depth, name in enumerate(folders, 1)
        )
        if output and not (path.endswith(_DATABASE_ENDINGS) or is_secret(path)):
            return Importance.REGENERABLE
        return Importance.IGNORED

    def _is_tracked(self, path: str) -> bool:
        """By the workspace's repository, or by one within it."""
        return any(path[len(top) + bool(top) :] in self._tracked_by(top) for top in above(path))

    def _tracked_by(self, top: str) -> frozenset[str]:
        if top not in self._tracked:
            root = self._workspace.root / top
            git_dir = locate.at(root).git_dir if os.path.lexists(root / ".git") else None
            self._tracked[top] = index.names(f"{git_dir}/index") if git_dir else frozenset()
        return self._tracked[top]
