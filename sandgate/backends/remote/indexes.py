"""Tells a git index that stages something else from one in which git has only noted new file times.

Every `git status` on the host does that, also an editor's or a prompt's. Taken for a change, it would
displace what a running command has staged.
"""

import hashlib
from typing import IO

from sandgate.git import index
from sandgate.guest.remote.tree import FILE, State, Tree


class Indexes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._agreed: dict[str, tuple[str, bytes]] = {}
        """By path, the digest and content of the last one that both sides had."""

    def agree(self, path: str, content: IO[bytes]) -> None:
        data = content.read()
        content.seek(0)
        self._agreed[path] = hashlib.sha256(data).hexdigest(), data

    def unchanged(self, path: str, now: State, base: State | None) -> bool:
        """Whether the host's index `now` stages what the sandbox's `base` does."""
        if base is None or not now.kind == base.kind == FILE:
            return False
        digest, data = self._agreed.get(path, ("", b""))
        if now == base and digest != base.content:
            with self._tree.open(path) as file:
                self.agree(path, file)
        if now == base or digest != base.content:
            return now == base
        with self._tree.open(path) as file:
            return index.meaning(file.read()) == index.meaning(data)
