"""Brings an agent's prompts, file-tool calls and turn ends into the history.

None of them is ever stopped for the history's sake. A prompt waits for no snapshot. The others wait for the
timeline's lock on a thread that the conversation owns, and the agent goes on after `_WAIT_SECONDS`, well
before its hook would time out. A file tool waits only until its files are read: they are saved afterwards.
"""

import functools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandgate.agents.conversations import Conversation, OpenTurn
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.hooks.protocol import HookEvent, Notice
from sandgate.policy import Policy, grants
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.workspace import journal, locate

if TYPE_CHECKING:
    from sandgate.undo.timeline import Timeline

_WAIT_SECONDS = 6
_BRIEF_SECONDS = 0.3
"""For the end of a turn that only talked, or worked through MCP: it should not wait for a first snapshot."""
_REPEAT_SECONDS = 30
_ANSWER_SECONDS = 0.02
"""How long saving holds back for the hook's answer, with which it would compete for the interpreter."""


class TurnRecorder:
    """For one call of the hook."""

    def __init__(
        self, sessions: Sessions, conversation: Conversation, policy: Policy, asker: str = ""
    ) -> None:
        """`asker` tells the entries of a hook that is installed twice apart."""
        self._sessions, self._conversation, self._policy, self._asker = sessions, conversation, policy, asker
        self._root = policy.workspace.root
        self.answered = threading.Event()

    def before_tool(self, event: HookEvent) -> None:
        """A command or a file tool may be about to run."""
        if turn := self._conversation.turn:
            turn.may_write |= event.file is None or event.file.access == "write"
        if event.file is None and turn:
            # A command gets its record in the worktree where it starts.
            trees = [] if event.cwd == self._root else grants.worktrees(self._policy)
            holders = [tree for tree in trees if within(event.cwd, tree)]
            self._extend(Path(max(holders, key=len, default=self._root)))
        elif event.file and event.file.access == "write":
            from sandgate.undo import edits

            for root, names in self._by_folder(event.file.paths).items():
                if root:
                    deadline = time.monotonic() + _WAIT_SECONDS
                    self._extend(root)
                    self._until_read(root, edits.begin, self._policy.session, event.call, names, deadline)

    def observe(self, agent: str, event: HookEvent) -> Notice:
        """For a prompt, an edit that is over, and a turn's end."""
        if event.kind == "prompt":
            note = self.prompt(agent, event.prompt)
            return Notice(model=f"Sandgate: {note}" if note else "")
        if event.file:
            self._after_edit(event.call, event.file.tool, event.file.paths, failed=event.failed)
            return Notice()
        note = self._turn_ended()
        return Notice(user=f"Sandgate: {note}" if note else "")

    def prompt(self, agent: str, text: str) -> str | None:
        """Begin a turn. Returns what the model must be told."""
        from sandgate.undo import edits, turn_notes

        policy, conversation = self._policy, self._conversation
        line = journal.turn_opening(policy.session, agent, conversation.pid, text)
        with conversation.lock:
            last = conversation.turn
            if last and last.line["label"] == line["label"] and self._asker not in last.askers:
                last.askers.add(self._asker)
                if time.time() - last.line["started"] < _REPEAT_SECONDS:
                    return None
            conversation.turn = OpenTurn(line, self._root, {self._asker})
        sessions = {self._root: policy.session} | (last.elsewhere if last else {})
        notes = [
            self._locked(root, turn_notes.taken_back, session)
            for root, session in sessions.items()
            if turn_notes.any_undo(journal.location(policy.folders, root), session)
        ]
        journal.log(policy.folders, self._root, line)

        def checkpoint(timeline: "Timeline") -> None:
            timeline.look()
            edits.forget_unreported(timeline, policy.session)

        session = conversation.session
        if not (session and self._sessions.is_scratch(session)):
            self._locked(self._root, checkpoint, seconds=0)
        return "\n".join(filter(None, notes)) or None

    def _after_edit(self, call: str, tool: str, paths: Sequence[Path], *, failed: bool) -> None:
        from sandgate.undo import edits

        policy = self._policy
        for root, names in self._by_folder(paths).items():
            text = " ".join([tool, *names])
            recorded = root and self._until_read(
                root, functools.partial(edits.end, failed=failed), policy.session, call, names, text
            )
            if not (recorded or failed):
                line = journal.opening("unrecorded" if root else "verdict", policy.session, text)
                journal.log(policy.folders, root or self._root, line | {"verdict": "edit", "state": ""})

    def _turn_ended(self) -> str | None:
        """Returns what the user must be told."""
        from sandgate.undo import turn_notes

        def look(timeline: "Timeline", session: str) -> str | None:
            timeline.look()
            timeline.store.take_journal()
            return turn_notes.destroyed(timeline, session)

        turn = self._conversation.turn
        seconds = _BRIEF_SECONDS if turn and not turn.may_write else _WAIT_SECONDS
        for root, session in ({self._root: self._policy.session} | (turn.elsewhere if turn else {})).items():
            if self._sessions.workspaces.timelines.is_open(root):
                note: str | None = self._locked(root, look, session, seconds=seconds)
                if note and root != self._root:
                    note += f" (in {root})"
                if note and not (turn and turn.told == note):
                    if turn:
                        turn.told = note
                    return note
        return None

    def _extend(self, root: Path) -> None:
        """Give the turn a row in another folder's history."""
        turn, policy = self._conversation.turn, self._policy
        if turn and root != turn.root and root not in turn.elsewhere:
            turn.elsewhere[root] = policy.session
            journal.log(policy.folders, root, turn.line | {"session": policy.session[:12]})
            journal.log(policy.folders, turn.root, turn.line | {"parts": sorted(map(str, turn.elsewhere))})

    def _by_folder(self, paths: Sequence[Path]) -> dict[Path | None, list[str]]:
        """Each real path, from the folder whose history covers it. Those that none covers stay whole."""
        policy, found = self._policy, dict[Path | None, list[str]]()
        folders = [
            *grants.worktrees(policy),
            *filter(os.path.isdir, grants.opened(policy, write=True).values()),
        ]
        for path in sorted(set(map(os.path.realpath, paths))):
            top = max((one for one in folders if within(path, one)), key=len, default="")
            found.setdefault(Path(top) if top else None, []).append(path[len(top) + bool(top) :])
        return found

    def _until_read(self, root: Path, work: Callable[..., None], *arguments: object) -> bool:
        """Whether `work` came as far as calling its last argument. It then goes on alone."""
        results = queue.SimpleQueue[Any]()

        def go_on() -> None:
            results.put(True)
            self.answered.wait(_ANSWER_SECONDS)

        return bool(self._first(results, root, lambda timeline: work(timeline, *arguments, go_on)))

    def _locked(
        self, root: Path, work: Callable[..., Any], *arguments: object, seconds: float = _WAIT_SECONDS
    ) -> Any:
        """What `work` returns for the folder's timeline. None if undo is off, fails or takes too long."""
        return self._first(queue.SimpleQueue(), root, lambda timeline: work(timeline, *arguments), seconds)

    def _first(
        self,
        results: "queue.SimpleQueue[Any]",
        root: Path,
        work: Callable[["Timeline"], Any],
        seconds: float = _WAIT_SECONDS,
    ) -> Any:
        """The first of `results`, to which a thread adds what `work` returns."""
        policy, timelines = self._policy, self._sessions.workspaces.timelines

        def run() -> None:
            result = None
            try:
                workspace = policy.workspace if root == self._root else locate.at(root)
                with timelines.locked(policy.folders, workspace, policy.config.undo) as timeline:
                    result = work(timeline)
            except (SandgateError, OSError) as error:
                logging.warning("%s", error)
            finally:
                results.put(result)

        if not policy.config.undo.enabled:
            return None
        threads.start(self._conversation, run)
        try:
            return results.get(timeout=seconds)
        except queue.Empty:
            return None


def begin_for_caller(
    sessions: Sessions, request: Request, root: str, name: str, backend: str | None, prompt: str
) -> str | None:
    """A program that drives an agent through the Python API reports the prompts itself."""
    session = sessions.named(name, locate.at(Path(root)), request.env, backend)
    return TurnRecorder(sessions, Conversation(), session.policy(request.env)).prompt("api", prompt)
