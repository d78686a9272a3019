"""What a guest leaves in a snapshot for the guest of each sandbox that is made from it.

Secret files must not be in the snapshot, so they are kept in memory while it is made. `put_back` has to come
before any look at the trees, which would take them for deleted. Callers hold the mirror's lock.
"""

from __future__ import annotations

import io
import json
import os
from typing import NamedTuple

from sandgate.guest.remote import protocol
from sandgate.guest.remote.scan import MirroredTree
from sandgate.guest.remote.tree import FILE, State


class Inheritance(NamedTuple):
    bootstrapped: str = ""
    bases: dict[str, dict[str, State]] = {}  # noqa: RUF012
    unsynced: dict[str, list[str]] | None = None
    """By tree, what the bootstrap wrote, if that is still to go to the host. Otherwise the host decides."""


class Handover:
    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/handover"
        self._hidden: list[tuple[MirroredTree, str, State, bytes, int]] = []

    def read(self) -> Inheritance:
        with open(self._path, "rb") as file:
            bootstrapped, bases, unsynced = json.load(file)
        states = {name: {path: State(*one) for path, one in base.items()} for name, base in bases.items()}
        return Inheritance(bootstrapped, states, unsynced)

    def write(
        self, trees: dict[str, MirroredTree], bootstrapped: str, private: list[list[str]], unsynced: bool
    ) -> None:
        self.put_back()
        bases = {name: dict(tree.base) for name, tree in trees.items()}
        for name, path in private:
            tree = trees[name]
            bases[name].pop(path, None)
            if (state := tree.state(path)) and state.kind == FILE:
                with tree.open(path) as file:
                    self._hidden.append((tree, path, state, file.read(), os.fstat(file.fileno()).st_mtime_ns))
                tree.remove(path)
        written = {name: sorted(tree.bootstrapped) for name, tree in trees.items()} if unsynced else None
        with open(self._path, "wb") as file:
            file.write(protocol.pack(Inheritance(bootstrapped, bases, written)))
            file.flush()
            os.fsync(file.fileno())

    def put_back(self) -> None:
        while self._hidden:
            tree, path, state, data, mtime_ns = self._hidden[-1]
            tree.put(path, state, io.BytesIO(data), mtime_ns)
            self._hidden.pop()
