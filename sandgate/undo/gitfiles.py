"""What undo must know about a git folder's files to leave a sound repository. It never runs git."""

import hashlib
import os
import re
from collections.abc import Iterable

from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.git import index
from sandgate.git.layout import is_index
from sandgate.undo.store import Store
from sandgate.undo.trees import Trees
from sandgate.workspace.snapshot import Change, FileState

_OBJECT = re.compile(
    r"/(?:objects/(?:[0-9a-f]{2}(?:/[0-9a-f]{38,62})?|pack/pack-[^/]+)|lfs/objects(?:/.*)?)\Z"
)
_REMEMBERED = 16
_meanings: dict[bytes, bytes] = {}


def folder_of(path: str, outer: str) -> str | None:
    """The git folder that `path` is, or lies in. `outer` is the one outside the workspace."""
    if path.startswith("/"):
        return outer if outer and within(path, outer) else None
    found = f"/{path}/".find("/.git/")
    return None if found < 0 else path[: found + 4]


def is_object(path: str) -> bool:
    """Whether a path in a git folder is named for its content, so that later commits may rely on it."""
    return bool(_OBJECT.search(path))


def only_refreshed(store: Store, path: str, change: Change) -> bool:
    """Whether git only noted new file times in an index, as `git status` does."""
    before, after = change
    if not (is_index(path) and before and after and before.kind == after.kind == "file"):
        return False
    return _meaning(store, before) == _meaning(store, after)


def state(trees: Trees, store: Store, paths: Iterable[str]) -> bytes | None:
    """A digest of the git folders that hold any of `paths`."""
    tops = {folder_of(path, trees.git) for path in paths}
    hasher = hashlib.sha256()
    for path in sorted(path for top in tops if top for path in trees.below(top)):
        if (entry := trees.get(path)) and entry.kind != "folder":
            content = _meaning(store, entry) if is_index(path) else entry.content
            hasher.update(os.fsencode(path) + b"\0" + content)
    return hasher.digest() if any(tops) else None


def _meaning(store: Store, entry: FileState) -> bytes:
    found = _meanings.get(entry.content)
    if found is None:
        try:
            found = index.meaning(store.blobs.read(entry.content))
        except SandgateError:
            return entry.content
        if len(_meanings) >= _REMEMBERED:
            _meanings.clear()
        _meanings[entry.content] = found
    return found
