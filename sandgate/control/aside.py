"""Takes unsafe things out of the workspace, and keeps them in `aside/ID/` in the state folder.

Any of them can be put back by its id. `control/held.json` lists those that still wait for an answer: the
newest for each file or key, until it is applied or discarded. The `flock` of `control/` orders its writers.
"""

import contextlib
import json
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.control import config_edit, places, records
from sandgate.control.records import PlaceRecord
from sandgate.control.survey import Item, Place, Survey, digest
from sandgate.git import gitconfig
from sandgate.policy import control_files
from sandgate.workspace import writable

_ABOUT = "about.json"
_HELD = "held.json"
_MOST_KEPT = 5000
_LARGEST = 64 << 20
_WRITING_SECONDS = 0.02


def put(
    folders: Folders, record: PlaceRecord, survey: Survey, items: Sequence[Item], *, keep_folder: bool
) -> str | None:
    """Put aside a file, or the lines of a rebase that `items` are, and bring back what they displaced.

    Returns the id, or None if the file has changed since the survey.
    """
    kind, path = items[0][:2]
    name, data = os.path.basename(path), survey.contents.get(path)
    with _holder(path) as holder:
        if kind == "step" and data is not None:
            taken, rest = _split_steps(data, items)
            kept = keep(folders, record.place, items, taken, 0o600)
            mode = os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode
            if safefs.read(name, holder, limit=len(data) + 4096) != data:
                return None
            safefs.write(name, holder, rest, mode=mode & 0o777)
            return kept
        info = os.stat(name, dir_fd=holder, follow_symlinks=False)
        if stat.S_ISLNK(info.st_mode):
            data = os.fsencode(os.readlink(name, dir_fd=holder))
        elif kind == "pointer":
            data = safefs.read(name, holder, limit=4 << 20)
        kept = keep(folders, record.place, items, data, info.st_mode)
        if data is None:  # Too large or too odd to copy.
            os.rename(name, f"{name}.put-aside-{kept}", src_dir_fd=holder, dst_dir_fd=holder)
        elif kind == "file":
            if (whole := _remove_once_written(name, holder)) != data:
                kept = keep(
                    folders, record.place, [items[0]._replace(value=digest(whole))], whole, info.st_mode
                )
        else:
            os.unlink(name, dir_fd=holder)
    if not bring_back_original(record, path) and not keep_folder:
        _remove_emptied(path)
    return kept


def keep_key(folders: Folders, place: Place, items: Sequence[Item]) -> str:
    """Hold one key's values. `take_keys` then takes them off the host."""
    data = b""
    for _, _, key, value in items:
        unreadable = key == gitconfig.UNREADABLE
        data = data + b"\n" + os.fsencode(value) if unreadable else gitconfig.with_entry(data, key, value)
    kept = keep(folders, place, items, data, 0o600)
    hold(folders, kept, items[0])
    return kept


def take_keys(record: PlaceRecord, data: bytes, items: Sequence[Item]) -> None:
    """`data` is what their file held at the survey."""
    path, unsafe = items[0].path, {item[2:] for item in items}
    entries, added = gitconfig.parse(data), b""
    # `git config KEY VALUE` wrote over the value that the user had.
    displaced = {(path, key) for key, _ in unsafe if key != gitconfig.UNREADABLE}
    for item in sorted(record.own):
        if item[1:3] in displaced and not any(entry[:2] == item[2:] for entry in entries):
            added = gitconfig.with_entry(added, item.name, item.value)
    if out := [entry for entry in entries if entry[:2] in unsafe]:
        with _holder(path) as holder:
            config_edit.strike(os.path.basename(path), holder, data, out, added)


def held(folders: Folders) -> dict[str, Item]:
    """By id, with the first item of each. One whose folder has gone is dropped."""
    with _held_list(folders) as listed:
        for kept, item in list(listed.items()):
            gone = item.kind in ("key", "step") and not os.path.lexists(item.path)
            if gone or not os.path.isdir(item.value) or not os.path.isdir(f"{folders.state}/aside/{kept}"):
                del listed[kept]
        return listed


def hold(folders: Folders, kept: str, item: Item) -> None:
    place = read(folders, kept)[0]
    with _held_list(folders) as listed:
        for older in [one for one, other in listed.items() if other[1:3] == item[1:3]]:
            del listed[older]
        listed[kept] = item._replace(value=place.path)


def release(folders: Folders, kept: str) -> None:
    with _held_list(folders) as listed:
        listed.pop(kept, None)


def held_path(folders: Folders) -> str:
    return f"{folders.state}/control/{_HELD}"


@contextlib.contextmanager
def _held_list(folders: Folders) -> Iterator[dict[str, Item]]:
    """Each item has the folder of its place for a value."""
    with safefs.PrivateFolder(folders.state / "control") as store, store.locked():
        try:
            fields = json.loads(store.read(_HELD) or '{"version": 1, "held": {}}')
            if fields["version"] != 1:
                raise ValueError
            before = {kept: Item(*item) for kept, item in fields["held"].items()}
        except (ValueError, KeyError, TypeError):
            raise SandgateError(
                f"{held_path(folders)} is damaged, or from a newer Sandgate. Upgrade, or remove it"
            ) from None
        yield (listed := dict(before))
        if listed != before:
            store.write(_HELD, json.dumps({"version": 1, "held": listed}).encode())


def bring_back_original(record: PlaceRecord, path: str) -> bool:
    links = [item.value[3:] for item in record.own if item.path == path and item.value.startswith("-> ")]
    if not links and path not in record.originals:
        return False
    with _holder(path) as holder:
        if links:
            os.symlink(links[0], os.path.basename(path), dir_fd=holder)
        else:
            mode, text = record.originals[path]
            safefs.write(os.path.basename(path), holder, text.encode("latin-1"), mode=mode)
    return True


def location(folders: Folders, kept: str, path: str) -> str:
    return f"{folders.state}/aside/{kept}/{os.path.basename(path)}.kept"


def read(folders: Folders, kept: str) -> tuple[Place, list[Item], int, bytes | None]:
    """Where it came from, what it was, its mode and its content."""
    try:
        if not re.fullmatch("[0-9a-f]+", kept):
            raise ValueError
        about = json.loads(safefs.read(folders.state / "aside" / kept / _ABOUT, limit=_LARGEST))
        items = [Item(*item) for item in about["items"]]
        data = (
            safefs.read(location(folders, kept, items[0].path), limit=_LARGEST) if about["copied"] else None
        )
        return Place(*about["place"]), items, about["mode"], data
    except (OSError, ValueError, KeyError):
        raise SandgateError(
            f"nothing is held or put aside as {kept!r}. Run `sandgate trust --held` for the ids"
        ) from None


def put_back(folders: Folders, kept: str) -> str:
    """Make what was put aside the user's own, where it was. Returns that path."""
    place, items, mode, data = read(folders, kept)
    kind, path = items[0][:2]
    parent, name = os.path.split(path)
    with records.opened(folders) as store, store.locked(place), safefs.folder(parent, create=0o777) as holder:
        record = store.read(place) or PlaceRecord(place)
        record.adopt(set(items))
        before = _look(folders, place) if kind == "key" else None
        if kind not in ("key", "step"):
            _keep_replaced(folders, place, items[0], holder)
        if data is None:
            os.rename(f"{name}.put-aside-{kept}", name, src_dir_fd=holder, dst_dir_fd=holder)
        elif kind in ("key", "step"):
            mode = os.stat(name, dir_fd=holder).st_mode
            now = safefs.read(name, holder)
            whole = data + now if kind == "step" else now if now.endswith(data) else now + data
            safefs.write(name, holder, whole, mode=mode & 0o777)
        elif stat.S_ISLNK(mode):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=holder)
            os.symlink(os.fsdecode(data), name, dir_fd=holder)
        else:
            safefs.write(name, holder, data, mode=mode & 0o777)
        if before is not None:
            # The scripts that the key leads git to are approved with it, as they are now.
            after = _look(folders, place).items
            record.adopt({one for one in after if one.kind == "hook" and one.path not in before.stamps})
        store.write(record)
        store.announce()
    release(folders, kept)
    return path


def _look(folders: Folders, place: Place) -> Survey:
    exposed = writable.places(folders)
    return places.look(place, folders, lambda path: writable.covers(exposed, path))


def _remove_once_written(name: str, holder: int) -> bytes:
    """Unlink it at once, and return its content when a writer that had just begun has had time to finish."""
    with open(safefs.open_regular(name, holder), "rb") as file:
        age = time.time() - os.fstat(file.fileno()).st_ctime
        os.unlink(name, dir_fd=holder)
        time.sleep(max(0, _WRITING_SECONDS - max(0, age)))
        return file.read(_LARGEST)


def _keep_replaced(folders: Folders, place: Place, item: Item, holder: int) -> None:
    """The user may have edited the file since."""
    with contextlib.suppress(OSError):
        data = safefs.read(name := os.path.basename(item.path), holder, limit=_LARGEST)
        mode = os.stat(name, dir_fd=holder).st_mode
        keep(folders, place, [Item("file", item.path, name, digest(data))], data, mode)


def _split_steps(data: bytes, items: Sequence[Item]) -> tuple[bytes, bytes]:
    unsafe = {os.fsencode(item.value) for item in items}
    rest = places.STEP.sub(
        lambda line: b"" if os.fsencode(os.fsdecode(line[0]).strip()) in unsafe else line[0], data
    )
    return b"".join(os.fsencode(item.value) + b"\n" for item in items), rest


def keep(folders: Folders, place: Place, items: Sequence[Item], data: bytes | None, mode: int) -> str:
    """The id follows from the content, so a loop that writes the same again takes no more room."""
    about = {"version": 1, "place": place, "items": items, "mode": mode, "copied": data is not None}
    text = json.dumps(about).encode()
    kept = digest(text + (os.urandom(8) if data is None else data))[:10]
    with safefs.PrivateFolder(folders.state / "aside") as store:
        if len(stored := store.names()) >= _MOST_KEPT:
            safefs.remove_tree(min(stored, key=lambda name: (store.path / name).stat().st_mtime), store.fd)
    with safefs.PrivateFolder(store.path / kept) as folder:
        if data is not None:
            folder.write(os.path.basename(location(folders, kept, items[0].path)), data)
        folder.write(_ABOUT, text)
    return kept


@contextlib.contextmanager
def _holder(path: str) -> Iterator[int]:
    """The file's folder, writable for the length of the block even if a sandbox took that away."""
    parent = os.path.dirname(path)
    with safefs.folder(os.path.dirname(parent)) as above:
        name = os.path.basename(parent)
        mode = os.stat(name, dir_fd=above, follow_symlinks=False).st_mode
        locked = stat.S_ISDIR(mode) and mode & 0o700 != 0o700
        if locked:
            # Where the system cannot change a mode without following a link, it refuses the link.
            with contextlib.suppress(ValueError, NotImplementedError):
                os.chmod(name, stat.S_IMODE(mode) | 0o700, dir_fd=above, follow_symlinks=False)
        with safefs.folder(name, above) as holder:
            try:
                yield holder
            finally:
                if locked:
                    os.fchmod(holder, stat.S_IMODE(mode))


def _remove_emptied(path: str) -> None:
    """An agent's folder that held nothing else would be a placeholder."""
    with contextlib.suppress(OSError):
        while any(f"/{name}/" in path for name in control_files.AGENT_FOLDERS):
            path = os.path.dirname(path)
            with safefs.folder(os.path.dirname(path)) as above:
                os.rmdir(os.path.basename(path), dir_fd=above)
