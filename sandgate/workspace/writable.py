"""Remembers every host folder that a sandbox could write to, since nothing there can be trusted later."""

import contextlib
import json
import os
import threading
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders

_FILE = "writable.json"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
_known: dict[Path, frozenset[str]] = {}
_lock = threading.Lock()


def remember(folders: Folders, roots: Iterable[str]) -> None:
    """Call it before a sandbox is given `roots`."""
    with _lock:
        known = places(folders)
        if not known.issuperset(roots := set(roots)):
            known = frozenset(roots | set(filter(os.path.lexists, known)))
            with safefs.PrivateFolder(folders.state) as state:
                state.write(_FILE, json.dumps({"version": 1, "folders": sorted(known)}).encode())
            _known[folders.state] = known


def places(folders: Folders) -> frozenset[str]:
    if folders.state not in _known:
        with safefs.PrivateFolder(folders.state) as state:
            data = state.read(_FILE)
        try:
            _known.setdefault(folders.state, frozenset(json.loads(data)["folders"] if data else ()))
        except (ValueError, KeyError, TypeError):
            raise SandgateError(f"{folders.state / _FILE} is damaged. Remove it") from None
    return _known[folders.state]


def covers(roots: Container[str], path: str) -> bool:
    """Whether `path` is one of `roots` or lies below one."""
    while path and path not in roots:
        path = path.rpartition("/")[0]
    return bool(path)


def resolve(path: str) -> tuple[str, list[tuple[str, str]]]:
    """The real path, and each link on the way there with what it holds."""
    links: list[tuple[str, str]] = []
    real, pending = "", path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                target = os.readlink(f"{real}/{name}") if len(links) < 40 else None
            except (OSError, ValueError):
                target = None
            if target is None:
                real += "/" + name
            else:
                links.append((f"{real}/{name}", target))
                real = "" if target.startswith("/") else real
                pending += target.split("/")[::-1]
    return real or "/", links


def trusted(path: str, folders: Folders) -> str | None:
    """The real path, unless a sandbox could have written it or a link on the way to it."""
    if not os.path.isabs(path):
        return None
    real, links = resolve(path)
    known = places(folders)
    return None if any(covers(known, step) for step in (real, *(link for link, _ in links))) else real


def find_program(name: str, env: Mapping[str, str], folders: Folders) -> str | None:
    """A program for the host to run: from the caller's PATH or the system's, but never a sandbox's."""
    for folder in (*env.get("PATH", "").split(":"), *_SYSTEM_PATH):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            if os.access(path, os.X_OK) and os.path.isfile(path) and trusted(path, folders):
                return path
    return None
