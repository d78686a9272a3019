"""Takes the private copies along when a command is undone.

Undo records only the host's files. Without this, undoing a `git checkout` would leave the other branch's
`.claude` inside, to be committed by mistake. So each undo record that changed a copy gets a file here, with
each such path's held version before and after. Only copies are ever written, and only where they are still
as the command left them.
"""

import base64
import contextlib
import json
import os
from collections.abc import Iterable

from sandgate.base import safefs
from sandgate.base.folders import Folders
from sandgate.control import copies
from sandgate.control.copies import Content, Copies, Copy
from sandgate.workspace.locate import Workspace

_MOST_RECORDS = 200
_MOST_BYTES = 8 << 20
_AS_ON_HOST, _REMOVED = "host", "removed"

Versions = dict[str, str]
"""By path, what is held: `removed`, or a mode and Base64. A path that is as on the host is left out."""


class CopyHistory:
    def __init__(self, folders: Folders, workspace: Workspace) -> None:
        self._path = folders.state / "control/undo" / workspace.key
        self._copies = Copies(folders, copies.location(folders, workspace))
        self._last: tuple[object, Versions | None] = (None, None)

    def versions(self, synced: Iterable[Copy]) -> Versions | None:
        """None if too much is held to keep it for each command."""
        held = {copy: copy.held for copy in synced if copy.held}
        if held != (last := self._last)[0]:
            last = self._last = (held, _read(held))
        return last[1]

    def record(self, number: int, before: Versions, after: Versions) -> None:
        pairs = {
            path: (before.get(path, _AS_ON_HOST), after.get(path, _AS_ON_HOST)) for path in before | after
        }
        if changed := {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}:
            with safefs.PrivateFolder(self._path) as store:
                store.write(str(number), json.dumps({"version": 1, "paths": changed}).encode())
                for name in sorted(store.names(), key=int)[:-_MOST_RECORDS]:
                    store.remove(name)

    def revert(self, numbers: Iterable[int], by: int) -> None:
        """`numbers` are oldest first. `by` is the undo's own record, which can be undone in turn."""
        names = [str(number) for number in numbers if os.path.exists(self._path / str(number))]
        if not names:
            return
        paths: dict[str, tuple[str, str]] = {}
        with safefs.PrivateFolder(self._path) as store:
            for name in names:
                for path, pair in json.loads(store.read(name) or "{}").get("paths", {}).items():
                    paths[path] = (paths.get(path, pair)[0], pair[1])
        for_undo: tuple[Versions, Versions] = ({}, {})
        for copy in self._copies.stored():
            with contextlib.suppress(OSError):  # The host's files are back, and `trust --discard` remains.
                copy.sync()
                now = _read({copy: copy.held})
                for path, (before, after) in paths.items():
                    ours = path.startswith(copy.folder + "/")
                    if ours and now is not None and now.get(path, _AS_ON_HOST) == after:
                        content = copies.read(path) if before == _AS_ON_HOST else _content(before)
                        with contextlib.suppress(OSError):
                            copies.write(copy.tree + path.removeprefix(copy.folder), content)
                            for_undo[0][path], for_undo[1][path] = after, before
        if for_undo[0]:
            self.record(by, *for_undo)


def _read(held: dict[Copy, dict[str, str]]) -> Versions | None:
    found, size = {}, 0
    for copy, names in held.items():
        for name in names:
            try:
                content = copies.read(f"{copy.tree}/{name}")
            except OSError:
                return None
            if (size := size + len(content.data if content else b"")) > _MOST_BYTES:
                return None
            found[f"{copy.folder}/{name}"] = (
                f"{content.mode} {base64.b64encode(content.data).decode()}" if content else _REMOVED
            )
    return found


def _content(version: str) -> Content | None:
    mode, _, data = version.partition(" ")
    return None if version == _REMOVED else Content(int(mode), base64.b64decode(data))
