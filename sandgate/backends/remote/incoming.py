"""Applies a batch from a sandbox to the host. Nothing in it is trusted.

Each change names the state that it replaces, and is taken only if the host still has that state. Otherwise
the host's version stays, and the sandbox's is saved outside the workspace. The same goes for hidden files.
Control files are held for the user to approve, or refused. No write follows a link. What was not taken is
marked dirty, so the next upload corrects the sandbox. The caller holds the lock of `Sync`.
"""

import contextlib
import io
import os
import stat
import time
from collections.abc import Callable, Mapping
from typing import IO

from sandgate import control
from sandgate.backends.remote import gitlogins
from sandgate.backends.remote.share import Share
from sandgate.base import safefs
from sandgate.base.folders import within
from sandgate.control import messages
from sandgate.control.review import ReviewEvent
from sandgate.control.survey import Item, digest
from sandgate.git import gitconfig
from sandgate.guest.remote import batch
from sandgate.guest.remote.batch import BatchChange
from sandgate.guest.remote.tree import FILE, FOLDER, State, Tree, is_plain
from sandgate.policy import Policy, control_files
from sandgate.workspace import snapshot

_NAMED = 3
_LARGEST_READ = 1 << 20
_PROTECTED = "a control file, which no sandbox may change"
_KEPT_SECONDS = 14 * 24 * 3600

Writing = Callable[[str], contextlib.AbstractContextManager[object]]
"""Surrounds each change of a path on the host."""


class IncomingChanges:
    def __init__(
        self, shares: Mapping[str, Share], policy: Policy, writing: Writing = contextlib.nullcontext
    ) -> None:
        self._shares, self._policy, self._writing = shares, policy, writing
        self._limit = policy.config.remote.max_download_mib * (1 << 20)
        self._conflicts: list[str] = []
        self._refused: dict[str, list[str]] = {}
        self._events: list[ReviewEvent] = []
        self._copied: list[tuple[Share, str]] = []
        self._conflict_folder: Tree | None = None
        self._agent_folders: list[str] | None = None

    def apply(self, file: IO[bytes]) -> None:
        for one in self._shares.values():
            one.follow_held()
        try:
            for change, content in batch.read(file, self._limit):
                share = self._shares.get(change.tree)
                if share is None or not share.returns or not is_plain(change.path):
                    self._refuse(change.path, "that is not in the workspace")
                else:
                    self._take(share, change, content)
        except ValueError as error:
            self._refuse("the rest of its changes", str(error))

    def notes(self) -> list[str]:
        saved = f". The sandbox's version is in {self._conflict_folder.root}" if self._conflict_folder else ""
        found = [
            f"not taken from the sandbox: {listed(paths)} ({why}){saved}"
            for why, paths in self._refused.items()
        ]
        if self._conflicts:
            found.append(
                f"changed both here and in the sandbox: {listed(self._conflicts)}. Yours is kept{saved}"
            )
        return found + self._held_notes()

    def _held_notes(self) -> list[str]:
        for share in {share for share, _ in self._copied}:
            share.follow_held()
        items = tuple(
            Item("file", f"{share.root}/{path}", "", "")
            for share, path in self._copied
            if share.held and share.held.differs(path)
        )
        events = [*self._events, ReviewEvent("held", items)] if items else self._events
        return messages.notes(events, set(), str(self._policy.workspace.root))

    def _take(self, share: Share, change: BatchChange, content: IO[bytes]) -> None:
        path, new = change.path, change.new
        if change.displaced:
            return self._conflict(share, change, content)
        # Whatever is not taken is thereby set right in the sandbox, before the next command.
        share.dirty.add(path)
        try:
            if share.is_transient(path) or share.in_dependencies(path):
                return None
            held = share.held if share.held and share.held.takes(path) else None
            now = share.current(path)
            if now == new:
                return None
            why = self._forbidden(share, change) or (
                not held and self._objection(share, change, now, content)
            )
            if why == _PROTECTED and self._hold_file(share, change, content):
                return None
            if why:
                self._refuse(path, why)
                return self._save(share, change, content)
            if now != change.old:
                return self._conflict(share, change, content, now)
            mtime_ns = max(0, min(change.mtime_ns, time.time_ns()))
            if held:
                held.put(path, new, content, mtime_ns)
                return self._copied.append((share, path))
            if new is None:
                with self._writing(f"{share.root}/{path}"):
                    share.tree.remove(path)
                return None
            if new.kind == FILE and share.is_git_config(path):
                return self._take_config(share, path, now, new, content.read(_LARGEST_READ), mtime_ns)
            share.passing(path, content)
            with self._writing(f"{share.root}/{path}"):
                share.tree.put(path, new, content, mtime_ns)
        except NotADirectoryError:
            self._refuse(path, "a link or a file is on the way there")
            self._save(share, change, content)
        except (OSError, ValueError) as error:
            self._refuse(path, getattr(error, "strerror", None) or str(error))
            self._save(share, change, content)
        finally:
            share.record(path, change.new)
        return None

    def _forbidden(self, share: Share, change: BatchChange) -> str | None:
        new = change.new
        if share.hides(change.path) or (new and new.kind == FOLDER and share.hides(change.path + "/")):
            return "sandbox.hide names it"
        if self._policy.restrictions.keeps_unchanged(str(share.root))(change.path):
            return "the agent's own settings keep it read-only"
        if share.starts_dependencies(change.path):
            return "dependency folders stay there"
        return None

    def _objection(
        self, share: Share, change: BatchChange, now: State | None, content: IO[bytes]
    ) -> str | None:
        """Why a change to a control file, which no private copy takes, may not reach the host."""
        new = change.new
        path = share.in_repository(change.path).casefold()  # The file system may ignore case.
        if self._agent_folders is None:
            root = self._policy.source or self._policy.workspace.root
            self._agent_folders = [
                name for name in control_files.AGENT_FOLDERS if os.path.lexists(root / name)
            ]
        # No sandbox writes the host's own, less the worktrees that agents keep in them.
        if any(within(path, name) and not within(path, f"{name}/worktrees") for name in self._agent_folders):
            return _PROTECTED
        if (new is not None and new.kind == FOLDER) or (
            new is None and now is not None and now.kind == FOLDER
        ):
            return (
                _PROTECTED
                if new is not None and now is not None and now.kind != FOLDER and path == ".git"
                else None
            )
        if path == ".git" or any(
            name.startswith(path + "/") for name in control_files.SETTINGS if new is not None
        ):
            return _PROTECTED
        if not control.is_control_path(path) or (
            gitlogins.is_config(path) and (new is None or new.kind == FILE)
        ):
            return None
        if new is not None and new.kind != FILE and snapshot.in_git(path):
            return "a link in a git folder"
        if new is None and not (control_files.is_settings(path) or "/hooks/" in path):
            return None
        data = content.read(_LARGEST_READ)
        content.seek(0)
        unsafe = control.unsafe_to_restore(self._policy.folders, self._policy.workspace, path, data)
        return _PROTECTED if unsafe else None

    def _hold_file(self, share: Share, change: BatchChange, content: IO[bytes]) -> bool:
        """Put it aside for approval, as is done with a local sandbox's. False if it is not of that kind."""
        if not share.held or change.new is None or change.new.kind != FILE:
            return False
        data, mode = content.read(_LARGEST_READ + 1), stat.S_IFREG | change.new.mode & 0o755
        path, policy = f"{share.root}/{change.path}", self._policy
        found = len(data) <= _LARGEST_READ and control.hold_file(
            policy.folders, policy.workspace, path, data, mode
        )
        if found:
            self._events.append(ReviewEvent("aside", found[1:], found[0]))
        return bool(found)

    def _take_config(
        self, share: Share, path: str, now: State | None, new: State, returned: bytes, mtime_ns: int
    ) -> None:
        known, file = now is not None and now.kind == FILE, share.root / path
        own, sent = (safefs.read(file), share.outward(path) or b"") if known else (b"", b"")
        held = share.held.keys(path) if share.held else {}
        data, unsafe = gitlogins.inward(own, share.public(own), returned, str(file.parent), held)
        if not known or data != own or share.tree.state(path) != new._replace(content=digest(own)):
            with self._writing(str(file)):
                share.tree.put(path, new._replace(content=digest(data)), io.BytesIO(data), mtime_ns)
        if share.held:
            self._events += share.held.set_keys(path, unsafe, {entry.key for entry in gitconfig.parse(sent)})
        for key in () if share.held else dict.fromkeys(entry.key for entry in unsafe):
            self._refuse(f"{key} in {path}", "git could run it as a program. The user can set it")
        share.took_config(path, returned)

    def _conflict(
        self, share: Share, change: BatchChange, content: IO[bytes], now: State | None = None
    ) -> None:
        inner = share.in_repository(change.path)
        folders_only = all(state is None or state.kind == FOLDER for state in (change.new, now))
        # One object can be compressed in two ways.
        if not folders_only and not (snapshot.in_git(inner) and "/objects/" in inner):
            self._conflicts.append(inner)
            self._save(share, change, content)

    def _refuse(self, what: str, why: str) -> None:
        self._refused.setdefault(why, []).append(what)

    def _save(self, share: Share, change: BatchChange, content: IO[bytes]) -> None:
        """Outside the workspace, and never as a link or a program."""
        if change.new is None or change.new.kind == FOLDER:
            return
        content.seek(0)
        data = content if change.new.kind == FILE else io.BytesIO(os.fsencode(change.new.content))
        path = share.in_repository(change.path)
        try:
            self._conflict_folder = self._conflict_folder or self._new_conflict_folder()
            self._conflict_folder.put(
                path.replace(".git/", "_git/"), State(FILE, 0o600, ""), data, time.time_ns()
            )
        except (OSError, ValueError):
            self._refuse(path, "its version could not be saved either")

    def _new_conflict_folder(self) -> Tree:
        with safefs.PrivateFolder(self._policy.folders.state / "conflicts") as folder:
            for name in folder.names():
                if time.time() - os.lstat(name, dir_fd=folder.fd).st_mtime > _KEPT_SECONDS:
                    safefs.remove_tree(name, folder.fd)
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
            os.mkdir(name, 0o700, dir_fd=folder.fd)
        return Tree(str(folder.path / name))


def listed(paths: list[str]) -> str:
    shown = ", ".join(path[:200] for path in paths[:_NAMED])
    return shown + (f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else "")
