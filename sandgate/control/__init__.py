"""Control files: those that make the host run code later. This is the part that works without the daemon."""

import os
import re
from collections.abc import Iterable

from sandgate.base.folders import Folders, within
from sandgate.control import aside, places, records
from sandgate.control.records import PlaceRecord
from sandgate.control.survey import Item, Place, Survey, digest
from sandgate.git import gitconfig, keys
from sandgate.policy import control_files
from sandgate.workspace import writable
from sandgate.workspace.locate import Workspace

_IN_GIT_FOLDER = re.compile(
    r"(?P<git>.*/\.git(?:/modules/.+?)?(?:/worktrees/[^/]+)?)/"
    r"(?P<name>config|config\.worktree|commondir|hooks(?:/.+)?|rebase-merge/git-rebase-todo)",
    re.DOTALL,
)
_HISTORY = re.compile(r"/\.git/.*\b(refs|logs)/", re.DOTALL)


def is_control_path(name: str) -> bool:
    """Whether a path within the workspace is, or is a part of, a git folder or an agent's settings."""
    name = name.lower()  # The host's file system may ignore case.
    return (
        ".git" in name.split("/")
        or control_files.is_settings(name)
        or any(within(name, folder) for folder in control_files.AGENT_FOLDERS)
    )


def _place_of(workspace: Workspace, path: str) -> tuple[Place | None, str]:
    """For a file in a git folder, also its name there."""
    if not _HISTORY.search(path) and (found := _IN_GIT_FOLDER.fullmatch(path)):
        return Place("git", found["git"]), found["name"]
    settings = control_files.is_settings(os.path.relpath(path, workspace.root))
    return Place("top", str(workspace.root)) if settings else None, ""


def hold_file(
    folders: Folders, workspace: Workspace, path: str, data: bytes, mode: int
) -> tuple[str, Item] | None:
    """Hold a sandbox's version of a hook or of settings, and return its id. None for any other file."""
    place, name = _place_of(workspace, path)
    if place is None or (name and not name.startswith("hooks/")):
        return None
    item = Item("file", path, os.path.basename(path), digest(data))
    kept = aside.keep(folders, place, [item], data, mode)
    aside.hold(folders, kept, item)
    return kept, item


def unsafe_to_restore(folders: Folders, workspace: Workspace, path: str, data: bytes) -> str | None:
    """Why undo may not write `data` (a link's target, for a link) to `path`, if so.

    `path` is absolute or from the workspace's top. All that was ever the user's own may come back.
    """
    path = os.path.join(workspace.root, path)
    place, name = _place_of(workspace, path)
    if place is None:
        return None
    with records.opened(folders) as store:
        record = store.read(place) or PlaceRecord(place)
    own = {item[2:] for item in (*record.past, *record.own) if item.path == path}
    values = {value for _, value in own}
    if values & {digest(data), f"-> {os.fsdecode(data)}"} or control_files.INERT.fullmatch(name):
        return None
    if name.startswith("config"):
        entries = gitconfig.parse(data)
        remotes = keys.remote_names(entries)
        for entry in entries:
            usual = entry.key == "core.worktree" and keys.leads_back(entry.value, place.path)
            if not usual and keys.sort(entry, remotes) == "key" and entry[:2] not in own:
                return f"a sandbox set {entry.key} in it"
        return None
    if name.endswith("todo"):
        steps = {os.fsdecode(line).strip() for line in places.STEP.findall(data)}
        return "a sandbox put exec lines in it" if steps - values else None
    if name == "commondir" and data.strip() == b"../.." and "/worktrees/" in place.path:
        return None
    return "it is a control file that a sandbox wrote"


def restored(folders: Folders, workspace: Workspace, paths: Iterable[str]) -> None:
    """Undo has written `paths`. What was once the user's is so again, and nothing else becomes so."""
    from sandgate.control.review import Review

    root = str(workspace.root)
    written = {os.path.join(root, path) for path in paths}
    known = writable.places(folders) | {root}

    def exposed(path: str) -> bool:
        return writable.covers(known, path)

    with records.opened(folders) as store:
        for listed in store.all():
            touched = written & {*listed.originals, *(item.path for item in (*listed.past, *listed.seen))}
            if touched or any(within(path, listed.place.path) for path in written):
                with store.locked(listed.place):
                    if record := store.read(listed.place):
                        _take_back(record, places.look(record.place, folders, exposed), written)
                        store.write(record)
                        Review(folders, store, exposed, written.__contains__).run(record.place)
        # A repository that was never the user's has no record left, and would next be taken for theirs.
        new = {Place("git", found["git"]) for found in map(_IN_GIT_FOLDER.fullmatch, written) if found}
        with_links = {os.path.dirname(path) for path in written if os.path.islink(path)}
        for place in new | {Place("store", folder) for folder in with_links if places.is_store(folder)}:
            with store.locked(place):
                if store.read(place) is None:
                    Review(folders, store, exposed, written.__contains__).run(place)
        store.announce()


def _take_back(record: PlaceRecord, survey: Survey, written: set[str]) -> None:
    back = {item for item in survey.items if item.path in written and item in record.past}
    record.seen = {item for item in record.seen if item.path not in written or item in survey.items}
    record.adopt({item for item in back if item.kind != "pointer"})
    # Undo also removes, such as a project file that the user had made.
    record.own -= {
        item for item in record.own - set(survey.items) if item.kind == "file" and item.path in written
    }


def own_git_settings(folders: Folders, workspace: Workspace) -> dict[str, str]:
    """The guarded keys of the repository's config that the user set, as of the last check."""
    with records.opened(folders) as store:
        record = store.read(Place("git", str(workspace.common_dir))) if workspace.common_dir else None
    items = sorted(record.own & record.seen) if record else []
    return {item.name: item.value for item in items if item.kind == "key"}


def unaccepted(folders: Folders, workspace: Workspace) -> list[Item]:
    """The remotes, alternates and hooks that a sandbox changed. `messages.change` describes one."""
    with records.opened(folders) as store:
        found = [item for record in _records_of(store, workspace) for item in record.unaccepted()]
    return [item for item in found if item.kind in ("remote", "hook", "pointer")]


def accept(folders: Folders, workspace: Workspace, items: Iterable[Item]) -> None:
    """Make what `unaccepted` returned the user's own, so that git may run on the host again."""
    shown = set(items)
    with records.opened(folders) as store:
        for listed in _records_of(store, workspace):
            with store.locked(listed.place):
                if record := store.read(listed.place):
                    accepted = shown.intersection(record.unaccepted())
                    record.adopt(accepted)
                    record.own -= accepted - record.seen  # Those that stand for a removed remote.
                    store.write(record)
        store.announce()


def _records_of(store: records.PlaceRecords, workspace: Workspace) -> list[PlaceRecord]:
    tops = {str(workspace.root), str(workspace.common_dir or workspace.root)}
    return [
        record
        for record in store.all()
        if record.place.kind == "user"
        or (writable.covers(tops, record.place.path) and os.path.isdir(record.place.path))
    ]
