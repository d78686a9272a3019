"""Lists, shows, applies and discards what is held from the host. It needs no daemon, and prints nothing.

A change's id follows from its content, so applying by id applies what was shown, or fails.
"""

import contextlib
import difflib
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.control import aside, copies, records
from sandgate.control.copies import Content, Copies, Copy
from sandgate.control.records import PlaceRecord
from sandgate.control.survey import digest
from sandgate.git import gitconfig
from sandgate.workspace import locate, writable
from sandgate.workspace.locate import Workspace

_SUMMARY_CHARACTERS = 300


@dataclass(frozen=True)
class HeldChange:
    id: str
    path: str
    action: Literal["add", "change", "remove", "set"]
    key: str | None = None
    """The git config key that `set` is about."""
    copy: Copy | None = field(default=None, compare=False, repr=False)
    """The private copy that has it. Otherwise it was put aside."""

    def as_json(self) -> dict[str, str | None]:
        return {"id": self.id, "path": self.path, "action": self.action, "key": self.key}


def changes(folders: Folders, workspace: Workspace) -> list[HeldChange]:
    """All that is held in the repository's worktrees, and in its sandboxes' copies of other folders."""
    found, trees = [], {str(workspace.root), str(workspace.common_dir or workspace.root)}
    trees.update(map(str, locate.other_worktrees(workspace)))
    for copy in Copies(folders, copies.location(folders, workspace)).stored():
        try:
            copy.sync()
        except OSError:
            continue  # It is too large or unreadable, and sandboxes get the host's folder, read-only.
        found += of_copy(copy)
    for kept, item in aside.held(folders).items():
        if writable.covers(trees, item.path):
            if item.kind == "key":
                found.append(HeldChange(kept, item.path, "set", item.name))
            else:
                found.append(HeldChange(kept, item.path, "change" if os.path.lexists(item.path) else "add"))
    return sorted(found, key=lambda change: (change.path, change.key or ""))


def of_copy(copy: Copy) -> list[HeldChange]:
    """As of its last sync."""
    found = []
    for name, value in copy.held.items():
        path = f"{copy.folder}/{name}"
        action: Literal["add", "change", "remove"] = (
            "add" if value.startswith("folder") else "remove" if value.endswith("folder") else "change"
        )
        found.append(HeldChange(_id(path, value), path, action, copy=copy))
    return found


def joint_id(listed: Iterable[HeldChange]) -> str:
    """One id for all that `changes` returned. It holds for as long as each of theirs does."""
    return _id(*sorted(change.id for change in listed))


def diff(folders: Folders, change: HeldChange) -> list[str]:
    """What applying it would do, as the printable lines of a unified diff. Nothing is masked or left out."""
    old, new = _sides(folders, change)
    lines = [f"--- {change.path if old else os.devnull}", f"+++ {change.path if new else os.devnull}"]
    kinds = [_kind(side) for side in (old, new)]
    if new and kinds[0] != kinds[1] and (old or kinds[1] != "a plain file"):
        lines.append(f"It becomes {kinds[1]}.")
    texts = [side.data.decode(errors="backslashreplace").split("\n") if side else [""] for side in (old, new)]
    lines += list(difflib.unified_diff(texts[0], texts[1], lineterm=""))[2:]
    return [printable(line.expandtabs(4)) for line in lines]


def summary(folders: Folders, workspace: Workspace, ids: Sequence[str]) -> str:
    """Every path that `apply` would change, with the start of each diff, on one line."""
    parts = []
    for change in _choose(folders, workspace, ids):
        lines = " ".join(f"[{line}]" for line in diff(folders, change)[2:] if line[:1] not in " @")
        cut = " and more, which `sandgate trust --held` shows" if len(lines) > _SUMMARY_CHARACTERS else ""
        parts.append(f"{change.action} {change.path}: {lines[:_SUMMARY_CHARACTERS]}{cut}")
    return "; ".join(parts)


def apply(folders: Folders, workspace: Workspace | None, ids: Sequence[str]) -> list[str]:
    """Make these the user's own, on the host, and return their paths. What they replace is put aside.

    An id may also be that of anything else that was ever put aside.
    """
    chosen = _choose(folders, workspace, ids)
    # All is read first, so that a stale id changes nothing. Removals go first: they may make room.
    sides = {change: _sides(folders, change) for change in chosen if change.copy}
    for change in sorted(chosen, key=lambda change: change.action != "remove"):
        try:
            if change.copy:
                _apply_file(folders, change.copy, change.path, *sides[change])
            else:
                aside.put_back(folders, change.id)
        except OSError as error:
            raise SandgateError(
                f"cannot apply the change to {change.path}: {error.strerror}. It is still held"
            ) from None
    for copy in {change.copy for change in chosen if change.copy}:
        copy.sync()
    return [change.path for change in chosen]


def discard(folders: Folders, workspace: Workspace | None, ids: Sequence[str]) -> list[str]:
    """Have sandboxes see the host's version again, and return the paths. Theirs stays in `aside/`."""
    chosen = _choose(folders, workspace, ids)
    for copy in {change.copy for change in chosen if change.copy}:
        copy.discard([os.path.relpath(one.path, copy.folder) for one in chosen if one.copy is copy])
    for change in chosen:
        aside.release(folders, change.id)
    return [change.path for change in chosen]


def _choose(folders: Folders, workspace: Workspace | None, ids: Sequence[str]) -> list[HeldChange]:
    listed = changes(folders, workspace) if workspace else []
    known = {joint_id(listed): listed} | {change.id: [change] for change in listed}
    chosen = []
    for one in ids:
        chosen += known.get(one) or [HeldChange(one, aside.read(folders, one)[1][0].path, "change")]
    return list(dict.fromkeys(chosen))


def _sides(folders: Folders, change: HeldChange) -> tuple[Content | None, Content | None]:
    try:
        return _copy_sides(change.copy, change) if change.copy else _aside_sides(folders, change)
    except OSError as error:
        raise SandgateError(
            f"cannot read the change to {change.path}: {error.strerror}. "
            f"Drop it with `sandgate trust --discard {change.id}`"
        ) from None


def _copy_sides(copy: Copy, change: HeldChange) -> tuple[Content | None, Content | None]:
    old, new = copies.read(change.path), copies.read(copy.tree + change.path.removeprefix(copy.folder))
    if _id(change.path, " ".join(side.signature if side else "folder" for side in (old, new))) != change.id:
        raise SandgateError(f"{change.path} has changed again. Look at it anew with `sandgate trust --held`")
    return old, new


def _aside_sides(folders: Folders, change: HeldChange) -> tuple[Content | None, Content | None]:
    _, items, mode, data = aside.read(folders, change.id)
    old = copies.read(change.path)
    if data is None:
        return old, Content(mode, b"(too large or too odd to show)\n")
    if items[0].kind == "key":
        before = [entry[:2] for entry in gitconfig.parse(old.data if old else b"") if entry.key == change.key]
        return _entries(before), _entries([*before, *(item[2:] for item in items)])
    if items[0].kind == "step" and old:
        return old, old._replace(data=data + old.data)
    return old, Content(mode, data)


def _entries(entries: Iterable[tuple[str, str]]) -> Content:
    return Content(0, os.fsencode("".join(f"{key} = {printable(value)}\n" for key, value in entries)))


def _kind(side: Content | None) -> str:
    if side and stat.S_ISLNK(side.mode):
        return "a link"
    return "a program" if side and side.mode & 0o100 else "a plain file"


def _apply_file(folders: Folders, copy: Copy, path: str, old: Content | None, new: Content | None) -> None:
    """The record is written first, lest a check take the file for a sandbox's."""
    name = os.path.relpath(path, copy.folder)
    place, item = copy.item(name, new or old or Content(0, b""))
    if old:
        aside.keep(folders, place, [copy.item(name, old)[1]], old.data, old.mode)
    with records.opened(folders) as store, store.locked(place):
        if new:
            record = store.read(place) or PlaceRecord(place)
            record.adopt({item})
            store.write(record)
            _remove_empty(path)
        # Whatever mode a sandbox chose, other users get no way to write it.
        copies.write(path, new and new._replace(mode=new.mode & ~0o022))
        store.announce()
    while not new and (path := os.path.dirname(path)) != copy.folder:
        if not os.path.lexists(copy.tree + path.removeprefix(copy.folder)):
            _remove_empty(path)


def _remove_empty(folder: str) -> None:
    with contextlib.suppress(OSError), safefs.folder(os.path.dirname(folder)) as holder:
        os.rmdir(os.path.basename(folder), dir_fd=holder)


def _id(*parts: str) -> str:
    return digest(os.fsencode("\0".join(parts)))[:20]
