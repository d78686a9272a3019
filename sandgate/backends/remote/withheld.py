"""Which of a workspace's files are not uploaded because git ignores them and they look secret."""

import hashlib
import json
import re
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.base.errors import SandgateError
from sandgate.git import index
from sandgate.git.ignores import IgnoreRules
from sandgate.policy.secret_files import is_secret
from sandgate.workspace.locate import Workspace

_VERSION = 1
_SETTINGS = (
    ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".local", ".txt", ".sh",
    "settings.py", "config.py", "secrets.py", "config.php", "config.js",
)  # fmt: skip
_LARGEST_READ = 64 << 10
_LARGEST_INDEX = 512 << 20
_ASSIGNED = re.compile(
    r"""(?im)^[ \t]{0,40}(?:export )?[\w.-]{0,60}(?:password|passwd|secret|secret_key|token|api_?key)"""
    r"""[ \t]{0,20}[:=][ \t]{0,20}["']?[^\s"'$<{]{6}"""
)
_BESIDE_GITS_OWN = re.compile(
    r"(?:.*/)?\.git/(?:modules/(?!.*\b(?:refs|logs|objects|hooks)/).+/|worktrees/[^/]+/|info/)?"
    r"(?!(?:config|config\.worktree|index|sharedindex\.\w+|packed-refs|refs|exclude|[A-Z_]+)\Z)([^/]+)",
    re.S,
)


class Withheld:
    """A sandbox can edit `.gitignore` and the index, so what was once withheld is remembered in `memory`."""

    def __init__(self, root: Path, repository: Workspace, ignores: bytes, memory: Path) -> None:
        """`ignores` is the user's own ignore file."""
        self._root, self._ignores, self._memory = root, ignores, memory
        self._git_dir, self._common_dir = repository.git_dir, repository.common_dir
        self._rules = IgnoreRules(root, self._common_dir, ignores)
        self._known: set[str] = set()
        self._unsaved: dict[str, bool] = {}

    def reread(self) -> None:
        self._rules = IgnoreRules(self._root, self._common_dir, self._ignores)
        with safefs.PrivateFolder(self._memory.parent) as folder:
            self._known = self._stored(folder)

    def save(self) -> None:
        """Call it before the sandbox runs anything."""
        if not self._unsaved:
            return
        with safefs.PrivateFolder(self._memory.parent) as folder, folder.locked():
            paths = {
                path for path in (*self._stored(folder), *self._unsaved) if self._unsaved.get(path, True)
            }
            folder.write(
                self._memory.name, json.dumps({"version": _VERSION, "paths": sorted(paths)}).encode()
            )
        self._known, self._unsaved = paths, {}

    def tracked(self) -> frozenset[str]:
        return index.names(f"{self._git_dir}/index") if self._git_dir else frozenset()

    def holds(self, path: str, size: int) -> bool:
        named = is_secret(path)
        if not (named or (path.endswith(_SETTINGS) and size <= _LARGEST_READ)):
            return False
        known = self._unsaved.get(path, path in self._known)
        # Outside a repository nothing says what is meant to be shared.
        private = known or (named and self._git_dir is None) or self._rules.match(path)
        held = private and (named or self._shows_secret(path))
        # A tracked file goes up in git's objects anyway, and would seem deleted.
        if held and path in self.tracked():
            held = known and not self._staged(path)
        if held != known:
            self._unsaved[path] = held
        return held

    def holds_in_git(self, path: str, in_repository: str, size: int) -> bool:
        """Such as a credential store, or a copy of the config, that is kept in a git folder."""
        found = _BESIDE_GITS_OWN.fullmatch(in_repository)
        return bool(found and (is_secret(found[1]) or (size <= _LARGEST_READ and self._shows_secret(path))))

    def _stored(self, folder: safefs.PrivateFolder) -> set[str]:
        data = folder.read(self._memory.name)
        try:
            return set(json.loads(data)["paths"] if data else ())
        except (ValueError, KeyError, TypeError):
            raise SandgateError(f"{self._memory} is damaged. Remove it") from None

    def _staged(self, path: str) -> bool:
        """Whether the index has this very content, which only someone who can read it could arrange."""
        try:
            data = safefs.read(self._root / path)
            staged = safefs.read(f"{self._git_dir}/index", limit=_LARGEST_INDEX)
        except OSError:
            return False
        blob = b"blob %d\0%b" % (len(data), data)
        return any(hashlib.new(name, blob).digest() in staged for name in ("sha1", "sha256"))

    def _shows_secret(self, path: str) -> bool:
        text = self._read(self._root / path).decode(errors="replace")
        return secrets.secret_value(text) or _ASSIGNED.search(text) is not None

    def _read(self, path: Path) -> bytes:
        try:
            return safefs.read(path)
        except OSError:
            return b""
