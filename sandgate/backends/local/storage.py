"""What a local sandbox keeps on the host: its repository's private home, and its layers over toolchains.

The sessions of a repository share one home. An overlay's upper folder can have only one user, so each sandbox
takes the first slot that it can `flock`, and holds it until it ends. Sandboxes write the home and the layers,
so every write from here goes by descriptor and follows no link.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path

from sandgate.backends.local import bubblewrap, toolchains
from sandgate.base import bootstrap, folders, safefs
from sandgate.base.folders import Folders
from sandgate.control import copies
from sandgate.workspace.locate import Workspace

_SEEDED = "seeded.json"
_VERSIONS = ("versions/*", "versions/node/*", "installs/*/*", "envs/*")
"""Where pyenv, nvm, mise and conda keep each installation."""
COMMANDS = ("sandgate", "sandbox_exec")


def location(where: Folders, workspace: Workspace) -> Path:
    return where.state / "homes" / workspace.repository_key


def forget_layers(where: Folders, workspace: Workspace) -> None:
    """Drop what sandboxes installed into toolchains, unless one that is running uses it."""
    with safefs.PrivateFolder(location(where, workspace)) as base:
        for name in base.names():
            if name.startswith("slot-"):
                with safefs.folder(name, base.fd) as slot, contextlib.suppress(BlockingIOError):
                    fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    safefs.remove_tree("layers", slot)


def installed(where: Folders, workspace: Workspace, program: str) -> bool:
    """Whether a sandbox has added a program of this name to its home or a toolchain."""
    base = location(where, workspace)
    uppers = list(base.glob("slot-*/layers/*/upper"))
    places = [*uppers, *(base / "home" / name for name in (".local", ".cargo", "go"))]
    nested = [found for upper in uppers for pattern in _VERSIONS for found in upper.glob(pattern)]
    return any(
        os.path.lexists(place / folder / program)
        for place in places + nested
        for folder in (".", "bin", "shims")
    )


class Storage:
    """Sessions of a repository share the home. Each has a slot to itself, as a layer takes one user."""

    def __init__(self, where: Folders, workspace: Workspace, *, throwaway: bool = False) -> None:
        self._base = safefs.PrivateFolder(location(where, workspace))
        self.home = str(self._base.path / "home")
        self._real_home = where.home
        self._layers: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError):
            os.chmod("home", 0o700, dir_fd=self._base.fd)  # A sandbox may have locked itself out.
        os.close(safefs.open_folder("home", self._base.fd, create=0o700))
        for number in itertools.count():
            self._slot = safefs.open_folder(f"slot-{number}", self._base.fd, create=0o700)
            try:
                fcntl.flock(self._slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(self._slot)
        self._path = self._base.path / f"slot-{number}"
        safefs.remove_tree("files", self._slot)
        with safefs.folder("files", self._slot, create=0o700) as files:
            os.mkdir("folder", 0, dir_fd=files)
            os.mkdir("shell", 0o700, dir_fd=files)
            safefs.write("file", files, b"", mode=0, sync=False)
        self.unreadable_file = str(self._path / "files/file")
        self.unreadable_folder = str(self._path / "files/folder")
        self.shell_scripts = str(self._path / "files/shell")
        self.held_keys = str(self._path / "files/git")
        os.mkdir("files/git", 0o700, dir_fd=self._slot)
        self.copies = copies.Copies(
            where, self._path / "files/copies" if throwaway else copies.location(where, workspace)
        )
        self.commands = str(self._path / "files/bin")
        inside = bootstrap.command(folders.base_python(), bubblewrap.LIBRARY, "sandgate.guest.inside")
        with safefs.folder("files/bin", self._slot, create=0o700) as programs:
            for name in COMMANDS:
                script = f'#!/bin/sh\nexec {shlex.join([*inside, name])} "$@"\n'
                safefs.write(name, programs, os.fsencode(script), mode=0o755, sync=False)

    def close(self) -> None:
        os.close(self._slot)
        self._base.close()

    def file(self, data: bytes) -> str:
        """The path of a file that holds `data`, to stand in for another."""
        name = hashlib.sha256(data).hexdigest()[:16]
        if not os.path.exists(path := f"{self._path}/files/{name}"):
            with safefs.folder("files", self._slot) as files:
                safefs.write(name, files, data, mode=0o644, sync=False)
        return path

    def shell_script(self, data: bytes) -> str:
        """The name of a file in `shell_scripts` that holds `data`."""
        name = hashlib.sha256(data).hexdigest()[:16]
        with safefs.folder("files/shell", self._slot) as scripts:
            safefs.write(name, scripts, data, sync=False)
        return name

    def layer(self, toolchain: str) -> str:
        """The folder that takes the sandbox's writes to `toolchain`."""
        if toolchain not in self._layers:
            name = hashlib.sha256(os.fsencode(toolchain)).hexdigest()[:16]
            path = f"{self._path}/layers/{name}"
            with safefs.folder("layers", self._slot, create=0o700) as layers:
                if _toolchain_deleted(toolchain, path):
                    safefs.remove_tree(name, layers)
                for part in ("upper", "work"):
                    os.close(safefs.open_folder(f"{name}/{part}", layers, create=0o700))
            self._layers[toolchain] = path
        return self._layers[toolchain]

    def uppers(self) -> list[str]:
        return [f"{layer}/upper" for layer in self._layers.values()]

    def toolchain_deleted(self) -> bool:
        """Whether a command has deleted a toolchain, which only a new sandbox brings back."""
        return any(itertools.starmap(_toolchain_deleted, self._layers.items()))

    def remove_mount_points(self, paths: Iterable[str]) -> None:
        """A worktree that the host has removed would otherwise stay in the home as an empty folder."""
        for path in paths:
            if folders.within(path, self._real_home):
                parent, name = os.path.split(f"home/{os.path.relpath(path, self._real_home)}")
                with contextlib.suppress(OSError), safefs.folder(parent, self._base.fd) as holder:
                    os.rmdir(name, dir_fd=holder)

    def seed(self, files: dict[str, bytes]) -> None:
        """Put settings in the home. One that the sandbox edited stays until the user's own changes."""
        try:
            before = json.loads(self._base.read(_SEEDED) or "{}")["files"]
        except (ValueError, KeyError):
            before = {}
        now = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        for name in before | now:
            if before.get(name) == now.get(name) and os.path.isfile(f"{self.home}/{name}"):
                continue
            parent, leaf = os.path.split(f"home/{name}")
            # A sandbox that put a link or a file in the way goes without the setting.
            with contextlib.suppress(OSError), safefs.folder(parent, self._base.fd, create=0o700) as holder:
                if name in files:
                    safefs.write(leaf, holder, files[name], sync=False)
                else:
                    os.unlink(leaf, dir_fd=holder)
        if now != before:
            self._base.write(_SEEDED, json.dumps({"version": 1, "files": now}).encode())


def _toolchain_deleted(toolchain: str, layer: str) -> bool:
    try:
        with os.scandir(f"{layer}/upper") as entries:
            deleted = {
                entry.name for entry in entries if stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode)
            }
        if not deleted or toolchain.endswith(toolchains.REMADE):
            return False
        everything = deleted.issuperset(set(os.listdir(toolchain)) - set(COMMANDS))
        return everything or any(os.path.isdir(f"{toolchain}/{name}") for name in deleted)
    except OSError:
        return False
