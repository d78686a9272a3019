"""The supervisor's notes of where each command tried to write, for explaining a denial afterwards."""

import json
import os
import stat

from sandgate.protocol import claims

_MOST_PATHS = 256
_LONGEST = 600
"""All of a writer's paths must fit in one message."""
_MOST_WRITERS = 256
_DEPTH = 3
_REMOVING = ("rename", "renameat", "renameat2", "rmdir", "unlinkat")


class Attempts:
    def __init__(self, flag: int) -> None:
        """`flag` is an eventfd, which is readable for as long as any are noted."""
        self._flag = flag
        self.places: dict[str, bool] = {}
        """Mount points, each with whether paths below it are noted. Those below none are."""
        self._paths: dict[int, dict[tuple[str, ...], str]] = {}

    def concerns(self, folder: str) -> bool:
        """Whether `add` could note any path that is directly in `folder`, other than a mount point."""
        return self.places.get(self._top(folder), True)

    def add(self, writer: int, call: str, path: str, before: claims.Stamp) -> None:
        top = self._top(path)
        if not self.places.get(top, True) and not (top == path and call in _REMOVING):
            return
        # `mkdir -p` tries each folder on its way, and Python a cache beside each module.
        is_folder = bool(before) and stat.S_ISDIR(before[1])
        if (is_folder and call not in _REMOVING) or "/__pycache__" in path or path == claims.ANYWHERE:
            return
        if writer not in self._paths and len(self._paths) >= _MOST_WRITERS:
            del self._paths[next(iter(self._paths))]
        if not self._paths:
            os.eventfd_write(self._flag, 1)
        paths = self._paths.setdefault(writer, {})
        # One path stands for a tree, so that a large one leaves room.
        if len(paths) < _MOST_PATHS and len(json.dumps(path)) < _LONGEST:
            paths.setdefault((top, *path[len(top) + 1 :].split("/")[:_DEPTH]), path)

    def take(self, writer: int) -> list[str]:
        if list(self._paths) == [writer]:
            os.eventfd_read(self._flag)
        return list(self._paths.pop(writer, {}).values())

    def _top(self, path: str) -> str:
        while path and path not in self.places:
            path = path.rpartition("/")[0]
        return path
