"""Shows one local sandbox what is held from the host, so that its own work is whole to it."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.base.stamps import stamp
from sandgate.control import aside, held
from sandgate.control.copies import Copies, Copy
from sandgate.control.survey import digest
from sandgate.git import gitconfig, keys
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.workspace import writable

KEYS_FOLDER = "/run/sandgate/git"
INCLUDE = f"[include]\n\tpath = {KEYS_FOLDER}/config\n".encode()
"""The end of the sandbox's global git config. Git passes over the file while it is missing."""
_GLOB = re.compile(r"[*?\[\\]")


class InsideView:
    def __init__(
        self,
        folders: Folders,
        copies: Copies,
        keys_folder: str,
        mounted: Callable[[], Collection[str]],
        shared: Callable[[], Collection[str]],
        remount: Callable[[], None],
    ) -> None:
        """`mounted` gives the host folders that the sandbox has copies of, and `shared` those it writes."""
        self._folders, self._copies, self._keys_folder = folders, copies, keys_folder
        self._mounted, self._shared, self._remount = mounted, shared, remount
        self._index: object = None
        self._shown: list[str] = []
        self._conditions: dict[str, list[tuple[str, str]]] = {}
        """By config, the settings that include its held keys."""
        self._keys: dict[str, set[str]] = {}
        self._told = {change.id for change in self._held()}

    def follow_host(self) -> None:
        self._each(Copy.follow_host)
        if self._index != stamp(aside.held_path(self._folders)) or not all(map(os.path.isdir, self._shown)):
            self.show_keys()

    def newly_held(self) -> list[str]:
        """The paths in copies that have come to differ from the host's since the last call."""
        self._each(Copy.follow_sandbox)
        now = self._held()
        told, self._told = self._told, {change.id for change in now}
        return sorted(change.path for change in now if change.id not in told)

    def outranking(self) -> list[tuple[str, str]]:
        """Settings for a command's variables: they put held keys above the user's values that came back."""
        found = []
        for path, conditions in self._conditions.items():
            with contextlib.suppress(OSError):
                own = {entry.key for entry in gitconfig.parse(safefs.read(path))}
                found += [] if own.isdisjoint(self._keys.get(path, ())) else conditions
        return found

    def copy_for(self, path: str) -> Copy | None:
        """The copy that is to keep a file which was written on the host. It is mounted now, if need be."""
        names = (*AGENT_FOLDERS, ".git/hooks")
        folders = [f"{tree}/{name}" for tree in self._shared() for name in names]
        folder = next((one for one in folders if within(path, one) and path != one), None)
        if folder and folder not in self._mounted():
            with contextlib.suppress(OSError, SandgateError):
                self._copies.of(folder).wait_until_quiet()
                self._remount()
        return self._copies.of(folder) if folder and folder in self._mounted() else None

    def show_keys(self) -> None:
        """Write a config for each repository with held keys, and one that includes each in its place."""
        with safefs.PrivateFolder(Path(self._keys_folder)) as folder, folder.locked():
            self._index = stamp(aside.held_path(self._folders))
            configs: dict[str, bytes] = {}
            for kept, item in aside.held(self._folders).items():
                git_dir, name = os.path.split(item.path)
                ours = writable.covers(self._shared(), git_dir) and name in ("config", "config.worktree")
                if ours and item.kind == "key" and item.name != gitconfig.UNREADABLE:
                    for _, _, key, value in aside.read(self._folders, kept)[1]:
                        if keys.INCLUDE.fullmatch(key) and not value.startswith("~"):
                            value = os.path.join(git_dir, value)
                        configs[item.path] = gitconfig.with_entry(configs.get(item.path, b""), key, value)
            includes, conditions = b"", dict[str, list[tuple[str, str]]]()
            for path, data in configs.items():
                folder.write(name := digest(os.fsencode(path))[:16], data)
                pattern = _GLOB.sub(r"\\\g<0>", os.path.dirname(path))
                for end in ("", "/worktrees/*") if path.endswith("/config") else ("",):
                    key = f"includeIf.gitdir:{pattern}{end}.path"
                    includes = gitconfig.with_entry(includes, key, name)
                    conditions.setdefault(path, []).append((key, f"{KEYS_FOLDER}/{name}"))
            self._keys = {path: {one.key for one in gitconfig.parse(data)} for path, data in configs.items()}
            self._conditions = conditions
            if includes or self._shown:
                folder.write("config", includes)
            self._shown = list(map(os.path.dirname, configs))

    def _held(self) -> list[held.HeldChange]:
        return [change for folder in self._mounted() for change in held.of_copy(self._copies.of(folder))]

    def _each(self, step: Callable[[Copy], None]) -> None:
        """A copy that cannot be kept in step endangers nothing: the host's folder is out of reach."""
        for folder in self._mounted():
            try:
                step(self._copies.of(folder))
            except OSError as error:
                logging.warning("cannot keep the copy of %s in step: %s", folder, error)
