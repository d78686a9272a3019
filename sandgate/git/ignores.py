"""Git's ignore rules, read from their files without running git."""

import contextlib
import os
from pathlib import Path
from typing import Any

import pathspec

from sandgate.base import safefs


class IgnoreRules:
    """Each file is read once, so make a new one to see later edits."""

    def __init__(self, root: Path, common_dir: Path | None, users: bytes = b"") -> None:
        """`users` is the text of the user's own ignore file."""
        self._root, self._common_dir, self._users = root, common_dir, users
        self._rules: dict[str, pathspec.GitIgnoreSpec | None] = {}
        self._folders = {"": False}

    def match(self, path: str, *, folder: bool = False) -> bool:
        """Whether the rules name `path` or a folder above it. Git ignores it unless it is tracked."""
        parent = path.rpartition("/")[0]
        unknown = []
        while parent not in self._folders:
            unknown.append(parent)
            parent = parent.rpartition("/")[0]
        # Nothing is let back into an ignored folder.
        ignored = self._folders[parent]
        for inner in reversed(unknown):
            ignored = self._folders[inner] = ignored or self._named(inner, "/")
        return ignored or (bool(path) and self._named(path, "/" * folder))

    def _named(self, path: str, ending: str) -> bool:
        """The nearest file that has a rule for it decides."""
        holder = path
        while holder:
            holder = holder.rpartition("/")[0]
            if rules := self._rules_in(holder):
                verdict = rules.check_file(path[len(holder) + bool(holder) :] + ending).include
                if verdict is not None:
                    return verdict
        return False

    def _rules_in(self, folder: str) -> pathspec.GitIgnoreSpec | None:
        if folder not in self._rules:
            git = self._root / folder / ".git" if folder else self._common_dir
            texts = (
                b"" if folder else self._users,
                _read(git / "info/exclude") if git else b"",
                _read(self._root / folder / ".gitignore"),
            )
            patterns: list[Any] = []
            for text in texts:
                for line in os.fsdecode(text.removeprefix(b"\xef\xbb\xbf")).splitlines():
                    with contextlib.suppress(ValueError):  # Git passes over a pattern that it cannot read.
                        patterns += pathspec.GitIgnoreSpec.from_lines([line]).patterns
            self._rules[folder] = pathspec.GitIgnoreSpec(patterns) if patterns else None
        return self._rules[folder]


def _read(path: Path) -> bytes:
    try:
        return safefs.read(path)
    except OSError:
        return b""
