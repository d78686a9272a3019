"""Finds, makes and ends sessions.

A session's file is the truth: each look-up reads it, and replaces the loaded session if the two disagree.
There is at most one loaded session for a key. Each key has its own lock, held while its session is loaded,
made, replaced or removed; listing takes none for a loaded session. A session is handed out only once its
workspace is recovered, and no lock is held during that wait.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.base.locks import KeyedLocks
from sandgate.config import files
from sandgate.sessions import records
from sandgate.sessions.backend import Backend
from sandgate.sessions.records import SessionRecord, SessionRecords
from sandgate.sessions.session import SandboxSession
from sandgate.sessions.workspaces import Workspaces
from sandgate.workspace import locate
from sandgate.workspace.locate import Workspace

USER = "user"
_FORGET_SECONDS = 7 * 24 * 3600
_DAMAGED = "the session file was damaged, so this is a fresh sandbox"


class Sessions:
    def __init__(self, folders: Folders, backends: Mapping[str, Backend]) -> None:
        self._backends = backends
        self.folders = folders
        self.workspaces = Workspaces()
        self._records = SessionRecords(folders.state)
        self._scratch = f"{folders.state}/scratch"
        self._loaded: dict[str, SandboxSession] = {}
        self._locks = KeyedLocks()
        self._next_pruning = 0.0

    def workspace_at(self, folder: Path) -> Workspace | None:
        """The workspace that holds `folder`, once it is recovered."""
        self.workspaces.recoveries.wait_at(folder)
        if workspace := locate.find(folder, self.folders):
            self.workspaces.recoveries.wait(workspace)
        return workspace

    def named(
        self, name: str, workspace: Workspace | None, env: Mapping[str, str], backend: str | None = None
    ) -> SandboxSession:
        """The user's kept session of this name. Without a workspace it gets a scratch one."""
        if workspace:
            self.workspaces.recoveries.wait(workspace)
        backend = backend or self._backend(workspace, env)
        key = records.key_for(USER, name, str(workspace.root if workspace else ""), backend)
        return self._load_or_create(key, USER, name, workspace, env, backend)

    @contextlib.contextmanager
    def passing(
        self,
        workspace: Workspace | None,
        env: Mapping[str, str],
        backend: str | None = None,
        known_as: str = "",
    ) -> Iterator[SandboxSession]:
        """A session for one command. It has no file, and nothing outlives the block.

        `known_as` is the id that it had under an earlier daemon.
        """
        session_id = known_as or records.new_id(records.key_for(os.urandom(8).hex()))
        if workspace:
            self.workspaces.recoveries.wait(workspace)
        record = self._record(session_id, USER, "(one command)", workspace, env, backend)
        session = self._loaded[record.key] = self._session(record, lambda _: None)
        try:
            yield session
        finally:
            session.end()
            self._drop(session)

    def for_agent(
        self, agent: str, name: str, project: Path, cwd: Path, env: Mapping[str, str]
    ) -> SandboxSession:
        """The session for an agent's conversation `name`. It starts no sandbox.

        The first call fixes the workspace from `project`. Where that cannot be one, `cwd` decides each time.
        """
        self.workspaces.recoveries.wait_at(cwd)
        key = records.key_for(agent, name)
        with self._locks[key]:
            session, _ = self._load(key)
        if session is None:
            session = self._load_or_create(key, agent, name, self.workspace_at(project), env)
        if self.is_scratch(session) and (workspace := self._wandered_into(cwd)):
            key = records.key_for(agent, name, str(workspace.root))
            session = self._load_or_create(key, agent, name, workspace, env)
        self.workspaces.recoveries.wait(session.workspace)
        return session

    def isolated(self, agent: str, name: str, worktree: Path, env: Mapping[str, str]) -> SandboxSession:
        """The session for those calls of a conversation that the agent confines to `worktree`."""
        self.workspaces.recoveries.wait_at(worktree)
        key = records.key_for(agent, name, "isolated", str(worktree))
        session = self._load_or_create(key, agent, name, self.workspace_at(worktree), env)
        self.workspaces.recoveries.wait(session.workspace)
        return session

    def routed(self, session_id: str, cwd: Path, env: Mapping[str, str]) -> SandboxSession:
        """The session that the hook named in a rewritten command."""
        session, damaged = None, False
        if key := records.key_of(session_id):
            with self._locks[key]:
                session, damaged = self._load(key)
        if key and damaged:
            workspace = self._wandered_into(cwd)
            session = self._load_or_create(key, USER, "(recovered)", workspace, env, known_as=session_id)
        if session is None or session.id != session_id:
            raise SandgateError(
                f"there is no session {session_id!r}. Run the command again without sandbox_exec"
            )
        self.workspaces.recoveries.wait(session.workspace)
        return session

    def stored(self) -> list[SandboxSession]:
        """Every session that is loaded, or has a readable file."""
        for key in self._records.stored():
            if key not in self._loaded:
                with self._locks[key], contextlib.suppress(SandgateError):
                    self._load(key)
        return list(self._loaded.values())

    def loaded(self, session_id: str) -> SandboxSession | None:
        return self._loaded.get(records.key_of(session_id) or "")

    def running(self) -> list[SandboxSession]:
        return [session for session in list(self._loaded.values()) if session.sandbox or session.commands]

    def forget(self, session: SandboxSession) -> None:
        """End a session for good."""
        session.end()
        with self._locks[session.record.key]:
            self._records.remove(session.record.key)
            self._drop(session)

    def end_idle(self) -> None:
        for session in self.running():
            session.end(if_idle=True)
        if time.monotonic() >= self._next_pruning:
            self._next_pruning = time.monotonic() + 3600
            for key in self._records.stored():
                with self._locks[key], contextlib.suppress(SandgateError):
                    self._load(key)
            for session in self.stored():
                with contextlib.suppress(OSError):
                    if (
                        not session.sandbox
                        and time.time() - self._records.written(session.record.key) > _FORGET_SECONDS
                    ):
                        self.forget(session)

    def release_all(self) -> None:
        for session in self.running():
            session.release()

    def has_file(self, session: SandboxSession) -> bool:
        """False for one from `passing`."""
        return session.record.key in self._records.stored()

    def is_scratch(self, session: SandboxSession) -> bool:
        return session.record.workspace.rpartition("/")[0] == self._scratch

    def _wandered_into(self, cwd: Path) -> Workspace | None:
        """The agent chose this folder, not the user, so the home's dot-folders and the system are out."""
        workspace = self.workspace_at(cwd)
        root, home = str(workspace.root if workspace else ""), str(self.folders.home)
        settings = root.startswith(f"{home}/.") or within(root, f"{home}/Library")
        system = not within(root, home) and any(within(root, top) for top in ("/usr", "/var", "/run", "/dev"))
        return None if settings or (system and not (workspace and workspace.git_dir)) else workspace

    def _load(self, key: str) -> tuple[SandboxSession | None, bool]:
        """The session, if its file is whole, and whether the file is damaged."""
        session, damaged = self._loaded.get(key), False
        try:
            record = self._records.read(key)
        except records.DamagedSession:
            record, damaged = None, True
        if session is not None and (record is None or record.id != session.id):
            session.release()
            del self._loaded[key]
            session = None
        if session is None and record is not None:
            session = self._loaded[key] = self._session(record, self._records.write)
        return session, damaged

    def _load_or_create(
        self,
        key: str,
        owner: str,
        name: str,
        workspace: Workspace | None,
        env: Mapping[str, str],
        backend: str | None = None,
        known_as: str = "",
    ) -> SandboxSession:
        with self._locks[key]:
            session, damaged = self._load(key)
            return session or self._create(
                self._record(known_as or records.new_id(key), owner, name, workspace, env, backend), damaged
            )

    def _backend(self, workspace: Workspace | None, env: Mapping[str, str]) -> str:
        return files.load(self.folders.for_caller(env), workspace.root if workspace else None).sandbox.backend

    def _record(
        self,
        session_id: str,
        owner: str,
        name: str,
        workspace: Workspace | None,
        env: Mapping[str, str],
        backend: str | None = None,
    ) -> SessionRecord:
        if workspace is None:
            workspace = Workspace(Path(self._scratch, session_id))
            os.close(safefs.open_folder(workspace.root, create=0o700))
        return SessionRecord(
            session_id,
            owner,
            name,
            str(workspace.root),
            backend or self._backend(workspace, env),
            str(self.folders.for_caller(env).config),
            time.time(),
            str(workspace.git_dir or ""),
            str(workspace.common_dir or ""),
        )

    def _create(self, record: SessionRecord, damaged: bool) -> SandboxSession:
        self._records.write(record)
        session = self._loaded[record.key] = self._session(record, self._records.write)
        if damaged:
            session.note(_DAMAGED)
        return session

    def _session(self, record: SessionRecord, save: Callable[[SessionRecord], None]) -> SandboxSession:
        if record.backend not in self._backends:
            raise SandgateError(f"this session uses the unknown backend {record.backend!r}. Upgrade Sandgate")
        return SandboxSession(record, self._backends[record.backend], self.folders, save, self.workspaces)

    def _drop(self, session: SandboxSession) -> None:
        self._loaded.pop(session.record.key, None)
        if self.is_scratch(session):
            with contextlib.suppress(OSError):
                session.workspace.root.rmdir()  # Only if empty: what a command left there is the user's.
