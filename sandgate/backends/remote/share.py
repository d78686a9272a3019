"""One host folder that a remote sandbox has a copy of: what it should get, and what it has.

`base` is what the sandbox has, and a tracker says what the host has. Every path at which they may differ is
in `dirty`, and `pending` turns those into an upload. Secret files, dependency folders and git's locks stay on
their own side. A git config travels without its credentials, so states describe the content as it is sent.
What is held from the host counts as the host's here. The caller holds the lock of `Sync`.
"""

import contextlib
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from sandgate.backends.remote import gitlogins
from sandgate.backends.remote.credentials import expand
from sandgate.backends.remote.held_back import HeldBack
from sandgate.backends.remote.indexes import Indexes
from sandgate.backends.remote.withheld import Withheld
from sandgate.base import safefs, secrets
from sandgate.base.errors import ConfigError
from sandgate.base.folders import within
from sandgate.base.watch import Watchers
from sandgate.config.remote import MARKERS
from sandgate.git.layout import is_index
from sandgate.guest.remote import tree as trees
from sandgate.guest.remote.batch import BatchChange, BatchWriter
from sandgate.guest.remote.tree import FILE, LINK, State, Tree
from sandgate.policy import Policy, restrictions
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.workspace import hidden, locate, snapshot, writable
from sandgate.workspace.snapshot import Coverage, FileState
from sandgate.workspace.tracker import Tracker

WORKSPACE, GIT = "workspace", "git"
_LOCK = re.compile(r"(?:.*/)?\.git/.*(?:\.lock|gc\.pid)", re.S)
_DECIDES_IGNORING = re.compile(r"(?:.*/)?\.gitignore|\.git/(?:index|info/exclude)", re.S)


@dataclass(frozen=True)
class ShareSource:
    name: str
    root: Path
    wanted: str
    """Where it should be in the sandbox."""
    returns: bool


def sources(policy: Policy) -> tuple[ShareSource, ...]:
    workspace, found = policy.workspace, []
    found.append(ShareSource(WORKSPACE, policy.source or workspace.root, str(workspace.root), True))
    common = workspace.common_dir
    if common is not None and policy.source is None and not within(common, workspace.root):
        found.append(ShareSource(GIT, common, str(common), True))
    for given in policy.config.remote.folders:
        real = writable.trusted(expand(given, policy.folders), policy.folders)
        if within(os.path.realpath(expand(given, policy.folders)), workspace.root):
            continue
        if real is None or not os.path.isdir(real):
            cause = "a sandbox can write to it" if real is None else "it is not a folder"
            raise ConfigError(f"remote.folders cannot hold {given}: {cause}. Take it off the list")
        credentials = any(within(real, f"{policy.folders.home}/{name}") for name in locate.CREDENTIAL_FOLDERS)
        if (
            unfit := "it holds credentials"
            if credentials
            else locate.unfit(Path(real), policy.folders, write=False)
        ):
            raise ConfigError(f"remote.folders cannot hold {given}: {unfit}. Name a narrower folder")
        found.append(ShareSource(given, Path(real), given.rstrip("/"), False))
    keys = os.path.realpath(expand(policy.config.remote.secrets_folder, policy.folders))
    if policy.config.remote.secrets_folder and any(within(keys, source.root) for source in found):
        raise ConfigError(f"remote.secrets_folder would be uploaded. Move {keys} out of the shared folders")
    return tuple(found)


class Share:
    def __init__(self, source: ShareSource, policy: Policy, ignores: bytes, watchers: Watchers) -> None:
        self.name, self.returns, self.root = source.name, source.returns, source.root
        self.tree = Tree(str(source.root))
        self._indexes = Indexes(self.tree)
        self.base: dict[str, State] = {}
        """What the sandbox has, as far as either side has told the other."""
        self.dirty: set[str] = set()
        """Paths that may differ from `base`."""
        self.withheld: set[str] = set()
        self.outdated: set[str] = set()
        """Withheld files of which the sandbox has another version, as it made them."""
        self.left_out: set[str] = set()
        """The host's own dependency folders."""
        self.rewrite: dict[str, bytes] = {}
        """Files that have another content in the sandbox."""
        self.held: HeldBack | None = None
        if self.returns and policy.source is None:
            private = ["hooks"] if self.name == GIT else [*AGENT_FOLDERS, ".git/hooks"]
            self.held = HeldBack(policy.folders, policy.workspace, self.root, private)
        self._as_returned: dict[str, tuple[bytes, bytes]] = {}
        """For a git config: what would be sent, and the sandbox's own text of the same entries."""
        self.settings = settings = policy.config.remote
        hide = policy.config.sandbox.hide + restrictions.below(policy.restrictions.unreadable, str(self.root))
        self.hides: Callable[[str], bool] = hidden.matcher(hide * (self.name != GIT))
        self._wanted = hidden.matcher(tuple(pattern for pattern in settings.upload if pattern[:1] != "!"))
        self._own_git_dir = str(policy.workspace.git_dir)
        own = policy.workspace if self.name == WORKSPACE and policy.source is None else locate.at(self.root)
        memory = policy.folders.state / "withheld" / (policy.workspace if self.name == WORKSPACE else own).key
        self._secrets = Withheld(self.root, own, ignores, memory)
        self._secrets.reread()
        coverage = Coverage(settings.dependencies, MARKERS, (*settings.upload, *self._vendored()))
        self.coverage = replace(coverage, ignores=self.hides) if hide else coverage
        self._tracker = Tracker(self.root, self.coverage, watchers)

    def close(self) -> None:
        self._tracker.close()

    def restart(self, base: dict[str, State]) -> None:
        self.base = base
        self.dirty = base.keys() | self._tracker.entries.keys()

    def record(self, path: str, state: State | None) -> None:
        """The sandbox has this now."""
        if state is None:
            self.base.pop(path, None)
        else:
            self.base[path] = state

    def in_repository(self, path: str) -> str:
        """The path as it would be in a repository that keeps its git folder at its top."""
        return f".git/{path}" if self.name == GIT else path

    def is_transient(self, path: str) -> bool:
        """Git's locks belong to the processes of one side."""
        return _LOCK.fullmatch(self.in_repository(path)) is not None

    def in_dependencies(self, path: str) -> bool:
        return writable.covers(self.left_out, path)

    def starts_dependencies(self, path: str) -> bool:
        """Whether `path` lies in a dependency folder that is not shared. Undo would not cover it."""
        while path := os.path.dirname(path):
            named = os.path.basename(path) in self.settings.dependencies
            if named and path not in self._tracker.entries and not snapshot.in_git(self.in_repository(path)):
                return True
        return False

    def pending(self) -> list[tuple[str, State | None, int]]:
        """What the sandbox lacks, with sizes: deletions bottom up, then the rest top down."""
        for path, (_, entry) in self._tracker.refresh().items():
            self.dirty.add(path)
            (self.left_out.add if entry and entry.kind == "left out" else self.left_out.discard)(path)
        self.follow_held()
        if any(map(_DECIDES_IGNORING.fullmatch, self.dirty)):
            self._secrets.reread()
            self.dirty |= self.withheld
        gone, changed = [], []
        for path in sorted(self.dirty - {""}):
            entry = self._tracker.entries.get(path)
            if self._stays(path, entry) or (state := self._state(path, entry)) == self.base.get(path):
                self.dirty.discard(path)
            elif state is None:
                gone.append((path, state, 0))
            else:
                changed.append((path, state, entry.size if entry else 0))
        self.dirty.discard("")
        self._secrets.save()
        return [*reversed(gone), *changed]

    def follow_held(self) -> None:
        if self.held:
            self.dirty |= self.held.refresh()

    def secrets_sent(self) -> list[str]:
        """The files that the sandbox has only because a setting lets secrets go up."""
        found = []
        for path, entry in list(self._tracker.entries.items()):
            if entry.kind != "file" or path not in self.base:
                continue
            if snapshot.in_git(inner := self.in_repository(path)):
                secret = self.settings.upload_git_credentials and (
                    self.is_git_config(path) or self._secrets.holds_in_git(path, inner, entry.size)
                )
            else:
                secret = self._wanted(path) and self._secrets.holds(path, entry.size)
            if secret:
                found.append(path)
        return found

    def pack(self, writer: BatchWriter, path: str, state: State | None) -> State | None:
        """Raises OSError, having written nothing, if the file is gone by now."""
        if state is None or state.kind != FILE:
            return writer.add(BatchChange(self.name, path, state))
        with self._content(path) as content:
            self.passing(path, content)
            return writer.add(BatchChange(self.name, path, state), content)

    def passing(self, path: str, content: IO[bytes]) -> None:
        """A file is on its way to the other side."""
        if is_index(self.in_repository(path)):
            self._indexes.agree(path, content)

    def outward(self, path: str) -> bytes | None:
        """The content for the sandbox, if it is not simply the file's."""
        if path in self.rewrite:
            return self.rewrite[path]
        if not self.is_git_config(path):
            return None
        data = gitlogins.with_keys(safefs.read(self.root / path), self.held.keys(path) if self.held else {})
        data = self.public(data)
        ours, theirs = self._as_returned.get(path, (None, b""))
        return theirs if ours == data else data

    def public(self, config: bytes) -> bytes:
        """A git config as far as the sandbox may know it."""
        return config if self.settings.upload_git_credentials else gitlogins.outward(config)

    def took_config(self, path: str, returned: bytes) -> None:
        """The sandbox keeps its own text if that says the same, so that its next change is no conflict."""
        self._as_returned.pop(path, None)
        ours = self.outward(path) or b""
        if gitlogins.say_the_same(ours, returned):
            self._as_returned[path] = (ours, returned)

    def is_git_config(self, path: str) -> bool:
        """One outside a `.git` counts only where there is a credential to keep back."""
        if gitlogins.is_config(inner := self.in_repository(path)):
            return True
        if os.path.basename(path) != "config" or snapshot.in_git(inner):
            return False
        try:
            data = safefs.read(self.root / path)
        except OSError:
            return False
        return gitlogins.looks_like_config(data) and secrets.secret_value(data.decode(errors="replace"))

    def current(self, path: str) -> State | None:
        """What the sandbox would be sent for `path`, read at this moment."""
        if self.held and self._is_held(path):
            return self.held.states[path]
        return self._as_sent(path, self.tree.state(path))

    def _is_held(self, path: str) -> bool:
        return self.held is not None and path in self.held.states and not self.hides(path)

    def _state(self, path: str, entry: FileState | None) -> State | None:
        if self.held and self._is_held(path):
            return self.held.states[path]
        if entry is None or entry.kind not in snapshot.COVERED:
            return None
        if entry.kind == "folder":
            return trees.folder_state(entry.mode)
        if entry.kind == "link":
            return State(LINK, 0, os.fsdecode(entry.content))
        try:
            return self._as_sent(path, State(FILE, entry.mode & 0o777, entry.content.hex()))
        except OSError:
            return None

    def _as_sent(self, path: str, state: State | None) -> State | None:
        if state is not None and state.kind == FILE and (data := self.outward(path)) is not None:
            return state._replace(content=hashlib.sha256(data).hexdigest())
        if state is not None and is_index(self.in_repository(path)):
            base = self.base.get(path)
            return base if self._indexes.unchanged(path, state, base) else state
        return state

    @contextlib.contextmanager
    def _content(self, path: str) -> Iterator[IO[bytes]]:
        source = self.held if self.held and self._is_held(path) else self.tree
        data = self.outward(path) if source is self.tree else None
        with source.open(path) if data is None else io.BytesIO(data) as content:
            yield content

    def _stays(self, path: str, entry: FileState | None) -> bool:
        """Whether each side keeps what it has at `path`."""
        self.withheld.discard(path)
        if self.is_transient(path) or (self.left_out and self.in_dependencies(path)):
            return True
        if entry is None:
            return False
        inner = self.in_repository(path)
        if inner.startswith(".git/worktrees/"):
            # Git would prune the other worktrees, since their folders are not there.
            own = (
                os.path.dirname(self._own_git_dir)
                == f"{self.root}/{'' if self.name == GIT else '.git/'}worktrees"
            )
            return path not in self.base and not (
                own and inner.split("/")[2] == os.path.basename(self._own_git_dir)
            )
        if entry.kind != "file" or self._wanted(path):
            return entry.kind == "unreadable"
        if snapshot.in_git(inner):
            asked = self.settings.upload_git_credentials
            return not asked and self._secrets.holds_in_git(path, inner, entry.size)
        if held := self._secrets.holds(path, entry.size):
            self.withheld.add(path)
            if path in self.base and self.base[path].content != entry.content.hex():
                self.outdated.add(path)
        return held

    def _vendored(self) -> set[str]:
        """Dependency folders that git tracks are part of the project."""
        found = set()
        for path in self._secrets.tracked():
            names = path.split("/")
            for depth, name in enumerate(names, 1):
                if name in self.settings.dependencies or (name in MARKERS and depth > 1):
                    found.add("/".join(names[: depth - (name in MARKERS)]))
        return {"/" + re.sub(r"([*?[])", r"[\1]", folder) for folder in found}
