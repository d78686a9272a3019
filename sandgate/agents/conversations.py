"""What the daemon remembers of an agent's conversation between hook calls, and how one ends."""

import os
import select
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandgate.agents import answers, approvals
from sandgate.base import threads
from sandgate.grants import calls, store
from sandgate.hooks.protocol import Answer, HookEvent
from sandgate.protocol.request import Request
from sandgate.routing import rewrite
from sandgate.sessions import stored_commands
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession

_REPEAT_SECONDS = 30


@dataclass
class Given:
    """An answer, kept for when the hook is installed twice and the same call comes again."""

    call: tuple[str, Path]
    commands: tuple[str, str | None]
    answer: Answer
    askers: set[str]
    moment: float = field(default_factory=time.monotonic)


@dataclass
class OpenTurn:
    line: dict[str, Any]
    """The one that began it, in the journal of `root`."""
    root: Path
    askers: set[str]
    elsewhere: dict[Path, str] = field(default_factory=dict)
    """The other folders that it has worked in, each with the session."""
    may_write: bool = False
    """The hook has seen a command or an edit of it."""
    told: str = ""
    """What the user was told when it ended."""


@dataclass
class Conversation:
    lock: threading.Lock = field(default_factory=threading.Lock)
    pid: int | None = None
    """The agent's process, if it was found."""
    session: SandboxSession | None = None
    last_call: float = 0.0
    turn: OpenTurn | None = None
    announced: bool = False
    """The user has been told that Sandgate is on."""
    cleared: bool = False
    """It has ended, and its sandbox waits for the next conversation of the same process."""
    successors: set[str] = field(default_factory=set)
    """The later conversations that go on in its sandbox."""
    given: deque[Given] = field(default_factory=lambda: deque(maxlen=16))
    prompts: list[answers.OpenPrompt] = field(default_factory=list)
    contained: dict[str, bool] = field(default_factory=dict)
    """By call id: whether all of it ran in the sandbox, each time that the id was used."""

    def repeated(self, event: HookEvent, asker: str) -> Answer | None:
        """The answer that this very call got through another entry, which may have rewritten it.

        Some models reuse call ids, so an entry that asks a second time is asking about a new call.
        """
        for given in self.given:
            if event.call and given.call == (event.call, event.cwd) and event.command in given.commands:
                if asker in given.askers or time.monotonic() - given.moment > _REPEAT_SECONDS:
                    return None
                given.askers.add(asker)
                return given.answer
        return None

    def remember(self, event: HookEvent, asker: str, answer: Answer) -> None:
        if event.call:
            inside = answer.permission == "allow" and rewrite.is_routed(answer.command or "")
            self.contained[event.call] = inside and self.contained.get(event.call, True)
        self.given.appendleft(
            Given((event.call, event.cwd), (event.command, answer.command), answer, {asker})
        )


class Conversations:
    """Each conversation has its own lock, and a thread that ends with it or with its agent's process."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._known: dict[tuple[str, str], Conversation] = {}

    def continued(self, agent: str, name: str, pid: int | None) -> str:
        """The name of the conversation whose session this one uses: its own, unless it follows a `/clear`."""
        for (owner, earlier), conversation in list(self._known.items()):
            follows = conversation.cleared or name in conversation.successors
            if follows and (owner, conversation.pid) == (agent, pid):
                conversation.successors.add(name)
                conversation.cleared = False
                return earlier
        return name

    def join(self, session: SandboxSession, pid: int | None) -> Conversation:
        agent, name = session.record.owner, session.record.name
        conversation = self._known.setdefault((agent, name), Conversation())
        with conversation.lock:
            conversation.session, conversation.last_call = session, time.monotonic()
            answers.log_answers(self._sessions.folders, conversation.prompts)
            if pid != conversation.pid:
                conversation.pid = pid
                conversation.given.clear()
                if pid is not None:
                    threads.start(conversation, self._end_with_agent, agent, name, pid)
        return conversation

    def ran_inside(self, agent: str, name: str, call: str) -> bool:
        conversation = self._known.get((agent, name))
        return conversation is not None and conversation.contained.get(call, False)

    def log_run(self, agent: str, name: str, call: str) -> None:
        if conversation := self._known.get((agent, name)):
            with conversation.lock:
                for prompt in conversation.prompts:
                    prompt.ran = prompt.call == call or prompt.ran
                answers.log_answers(self._sessions.folders, conversation.prompts)

    def latest(self, request: Request) -> str | None:
        """The id of the session in the caller's workspace whose agent called last, and has not left."""
        workspace = self._sessions.workspace_at(request.cwd)
        for conversation in sorted(self._known.values(), key=lambda one: -one.last_call):
            if workspace and conversation.session and conversation.session.workspace.root == workspace.root:
                return conversation.session.id
        return None

    def end(self, agent: str, name: str, *, agent_stays: bool = False) -> None:
        """End its sandboxes: one started in the home folder has one for each project that it entered.

        If the agent's process stays, so do they, as its background commands would. Its approvals end anyway.
        """
        conversation = self._known.get((agent, name))
        if conversation and conversation.prompts:
            with conversation.lock:
                answers.log_answers(self._sessions.folders, conversation.prompts)
        kept = False
        if agent_stays and conversation and conversation.pid:
            kept = conversation.cleared = True
        else:
            self._known.pop((agent, name), None)
        for session in self._sessions.stored():
            if (session.record.owner, session.record.name) == (agent, name):
                session.deferred_cd = None
                if not kept:
                    session.end()
                    stored_commands.clear(self._sessions.folders, session.record.key)
                with approvals.held(self._sessions.folders) as known:
                    known.end(session.id)
                calls.withdraw(self._sessions.folders, session.id)
                store.end_session(self._sessions.folders, session.id)

    def _end_with_agent(self, agent: str, name: str, pid: int) -> None:
        """Agents that crash, and some that leave in good order, send no last event."""

        def current() -> bool:
            return getattr(self._known.get((agent, name)), "pid", None) == pid

        if sys.platform != "linux":
            return
        from sandgate.backends.local import syscalls

        try:
            handle = syscalls.open_process(pid)
        except ProcessLookupError:
            pass
        except OSError:
            return  # Idleness ends it.
        else:
            exits = select.poll()
            exits.register(handle, select.POLLIN)
            while current() and not exits.poll(60_000):
                pass
            os.close(handle)
        if current():
            self.end(agent, name)
