"""Takes what is held from the host along when a command is undone.

Undo records only the host's files. Without this, undoing a `git checkout` would leave the other branch's
`.claude` inside, to be committed by mistake. So each undo record that changed a copy gets a file here, with
each such path's held version before and after. Only copies are ever written, and only where they are still
as the command left them. Config keys and files that were put aside are listed by id, and come off the list of
what is held, or back on it.
"""

import base64
import contextlib
import json
import os
from collections.abc import Iterable, Set

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.stamps import stamp
from sandgate.control import aside, copies
from sandgate.control.copies import Content, Copies, Copy
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace

_MOST_RECORDS = 200
_MOST_BYTES = 8 << 20
_AS_ON_HOST, _REMOVED, _ASIDE = "host", "removed", "aside"

Versions = dict[str, str]
"""By path, what is held: `removed`, or a mode and Base64. A path that is as on the host is left out.
By id, `aside`."""


class CopyHistory:
    def __init__(self, folders: Folders, workspace: Workspace) -> None:
        self._path = folders.state / "control/undo" / workspace.key
        self._copies = Copies(folders, copies.location(folders, workspace))
        self._folders, self._top = folders, f"{workspace.root}/"
        self._listed: tuple[object, dict[str, str]] = (None, {})
        self._last: tuple[object, Versions | None] = (None, None)

    def versions(self, synced: Iterable[Copy], shared: Set[str]) -> Versions | None:
        """Of those copies, and within the `shared` folders. None if too much is held to keep it each time."""
        held = {copy: copy.held for copy in synced if copy.held}
        if held != (last := self._last)[0]:
            last = self._last = (held, _read(held))
        if (index := stamp(aside.held_path(self._folders))) != self._listed[0]:
            self._listed = (index, {kept: item.path for kept, item in aside.held(self._folders).items()})
        ids = [kept for kept, path in self._listed[1].items() if writable.covers(shared, path)]
        return None if last[1] is None else last[1] | dict.fromkeys(ids, _ASIDE)

    def changed(self, before: Versions, after: Versions | None) -> list[str]:
        """The files that differ, from the workspace's top if they are below it."""
        names = set() if after is None else {name for name, _ in before.items() ^ after.items()}
        paths = {name if name.startswith("/") else self._listed[1].get(name, "") for name in names}
        return sorted(path.removeprefix(self._top) for path in paths if path)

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
        listed = aside.held(self._folders)
        for kept, (before, after) in paths.items():
            if _ASIDE in (before, after) and before != after and (kept in listed) == (after == _ASIDE):
                with contextlib.suppress(SandgateError):  # Only the newest are kept.
                    if before == _ASIDE:
                        aside.hold(self._folders, kept, aside.read(self._folders, kept)[1][0])
                    else:
                        aside.release(self._folders, kept)
                    for_undo[0][kept], for_undo[1][kept] = after, before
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
