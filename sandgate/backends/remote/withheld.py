"""Which of a workspace's files are not uploaded because git ignores them and they look secret."""

import contextlib
import os
from pathlib import Path
from typing import Any

import pathspec

from sandgate import safefs, secrets
from sandgate.routing.files import is_secret
from sandgate.workspace.control import index

_SETTINGS = (
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".properties",
    ".local",
    ".txt",
    ".sh",
)
_LARGEST_READ = 64 << 10


class Withheld:
    def __init__(self, root: Path, git_dir: Path | None, common_dir: Path | None, ignores: bytes) -> None:
        """`ignores` is the user's own ignore file."""
        self._root, self._git_dir, self._common_dir, self._ignores = root, git_dir, common_dir, ignores
        self._rules: dict[str, pathspec.GitIgnoreSpec] = {}

    def reread(self) -> None:
        self._rules.clear()

    def tracked(self) -> frozenset[str]:
        return index.names(f"{self._git_dir}/index") if self._git_dir else frozenset()

    def holds(self, path: str, size: int) -> bool:
        if is_secret(path):
            # Outside a repository nothing says what is meant to be shared.
            suspect = self._git_dir is None or self._ignored(path)
        else:
            settings = path.endswith(_SETTINGS) and size <= _LARGEST_READ
            suspect = settings and self._ignored(path) and self._shows_secret(path)
        # A tracked file goes up in git's objects anyway, and would seem deleted.
        return suspect and path not in self.tracked()

    def _shows_secret(self, path: str) -> bool:
        return secrets.secret_value(self._read(self._root / path).decode(errors="replace"))

    def _ignored(self, path: str) -> bool:
        names = path.split("/")
        for depth in range(1, len(names) + 1):
            # The nearest file that has a rule for it decides, and nothing is let back into an ignored folder.
            for level in reversed(range(depth)):
                below = "/".join(names[level:depth]) + "/" * (depth < len(names))
                verdict = self._rules_in("/".join(names[:level])).check_file(below).include
                if verdict:
                    return True
                if verdict is not None:
                    break
        return False

    def _rules_in(self, folder: str) -> pathspec.GitIgnoreSpec:
        if folder not in self._rules:
            texts = [self._read(self._root / folder / ".gitignore")]
            if not folder:
                texts[:0] = [
                    self._ignores,
                    self._read(self._common_dir / "info/exclude") if self._common_dir else b"",
                ]
            patterns: list[Any] = []
            for line in os.fsdecode(
                b"\n".join(text.removeprefix(b"\xef\xbb\xbf") for text in texts)
            ).splitlines():
                with contextlib.suppress(ValueError):  # Git passes over a pattern that it cannot read.
                    patterns += pathspec.GitIgnoreSpec.from_lines([line]).patterns
            self._rules[folder] = pathspec.GitIgnoreSpec(patterns)
        return self._rules[folder]

    def _read(self, path: Path) -> bytes:
        try:
            return safefs.read(path)
        except OSError:
            return b""
