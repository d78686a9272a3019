"""Applies a part to its file and takes it out again: atomically, with a backup, and nothing else changed."""

import codecs
import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.installer.parts import FilePart, Unusable

_LARGEST = 64 << 20


@dataclass(frozen=True)
class Edit:
    """None stands for a file that does not exist."""

    path: Path
    old: bytes | None
    new: bytes | None
    original: bytes | None
    """The file without anything of this part, which an uninstall brings back."""
    record: str
    installs: bool


def adding(part: FilePart, folders: Folders, topic: str = "hook") -> Edit:
    """Changes nothing yet. Parts that share a file differ in `topic`."""
    removal = removing(part, folders, topic)
    old, original = removal.old, removal.new
    with explained(part.path):
        if old is not None and part.complete(decode(old)):
            new = old
        else:
            new = _encode(part.added(None if original is None else decode(original)), old)
    return Edit(part.path, old, new, original, removal.record, installs=True)


def removing(part: FilePart, folders: Folders, topic: str = "hook") -> Edit:
    name = f"{topic}-{_digest(os.fsencode(part.path))}.json"
    old, record = read(part.path), _read_record(folders, name)
    original = None if record.get("original") is None else record["original"].encode("latin-1")
    if old is None:
        new = None
    elif record.get("written") == _digest(old):
        new = original
    else:
        with explained(part.path):
            text = part.removed(decode(old), None if original is None else decode(original))
        if text is None and part.path.is_symlink() and not record:
            text = part.removed(decode(old), "")
        new = None if text is None else _encode(text, old)
    return Edit(part.path, old, new, new, name, installs=False)


def apply(edit: Edit, folders: Folders) -> Path | None:
    """Returns the backup, if there was anything to lose. The caller holds `locked`."""
    target, backup = Path(os.path.realpath(edit.path)), None
    with safefs.PrivateFolder(folders.state / "install") as records, explained(edit.path):
        made = _read_record(folders, edit.record).get("folders", [])
        if edit.new != edit.old:
            if edit.old is not None:
                backup = back_up(edit.path, edit.old, folders)
            if edit.installs:
                # The record comes first: one that describes a write that never happened matches nothing.
                made = [str(parent) for parent in target.parents if not parent.exists()] or made
                original = None if edit.original is None else edit.original.decode("latin-1")
                record = {"original": original, "written": _digest(edit.new or b""), "folders": made}
                records.write(edit.record, json.dumps({"version": 1} | record).encode())
            _replace(target, edit)
        if not edit.installs:
            for folder in made:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            records.remove(edit.record)
    return backup


@contextlib.contextmanager
def locked(folders: Folders) -> Iterator[None]:
    """Keep out another install or uninstall."""
    with safefs.PrivateFolder(folders.state / "install") as records, records.locked():
        yield


def back_up(path: Path, data: bytes, folders: Folders) -> Path:
    """Settings can hold keys, so copies are private, and where neither git nor a sandbox sees them."""
    with safefs.PrivateFolder(folders.state / "backups") as backups:
        name = f"{path.parent.name.lstrip('.')[:40]}-{_digest(data)[:8]}-{path.name}"
        backups.write(name, data)
        return backups.path / name


def read(path: Path) -> bytes | None:
    with explained(path):
        try:
            return safefs.read(os.path.realpath(path), limit=_LARGEST)
        except FileNotFoundError:
            return None


def decode(data: bytes) -> str:
    """Stray bytes survive the round trip; agents read past them too."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:4]:
        raise Unusable("line 1: it is saved as UTF-16, and the agent reads only UTF-8")
    return data.decode("utf-8-sig", "surrogateescape")


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise SandgateError(f"{path} was left alone: {error}. Correct or move it, then try again") from None
    except OSError as error:
        raise SandgateError(f"{path} was left alone: {error.strerror}. Mend that, then try again") from None


def _encode(text: str, like: bytes | None) -> bytes:
    mark = codecs.BOM_UTF8 if like and like.startswith(codecs.BOM_UTF8) else b""
    return mark + text.encode("utf-8", "surrogateescape")


def _replace(target: Path, edit: Edit) -> None:
    """`target` is behind any links, so they stay."""
    with safefs.folder(target.parent, create=0o755) as holder:
        if read(target) != edit.old:
            raise Unusable("another program changed it just now")
        if edit.new is None:
            os.unlink(target.name, dir_fd=holder)
            return
        # What root makes in a user's folder has to stay that user's.
        info = os.fstat(holder) if edit.old is None else os.stat(target.name, dir_fd=holder)
        keeps_owner = edit.old is not None or os.geteuid() == 0
        safefs.write(
            target.name,
            holder,
            edit.new,
            mode=0o600 if edit.old is None else info.st_mode & 0o7777,
            owner=(info.st_uid, info.st_gid) if keeps_owner else None,
        )


def _read_record(folders: Folders, name: str) -> dict[str, Any]:
    """A lost record costs only the exact spacing of emptied brackets."""
    try:
        record = json.loads(safefs.read(folders.state / "install" / name, limit=6 * _LARGEST))
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("version") == 1 else {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
