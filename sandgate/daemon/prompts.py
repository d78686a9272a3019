"""Brings an agent's prompts, file-tool calls and turn ends into the history.

None of them is ever stopped for the history's sake. A prompt waits for no snapshot. The others wait for the
timeline's lock, and the agent goes on after `WAIT_SECONDS`, before its hook would time out. A file tool waits
only until its files are read: they are saved after the answer.
"""

import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandgate.agents.conversations import Conversation, OpenTurn
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.daemon.hook_reply import WAIT_SECONDS, HookReply
from sandgate.hooks.protocol import FileCall, HookEvent, Notice
from sandgate.policy import Policy, grants
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.workspace import journal, locate

if TYPE_CHECKING:
    from sandgate.undo.timeline import Timeline

_BRIEF_SECONDS = 0.3
"""For the end of a turn that only talked, or worked through MCP: it should not wait for a first snapshot."""
_REPEAT_SECONDS = 30


class TurnRecorder:
    """For one call of the hook."""

    def __init__(
        self, sessions: Sessions, conversation: Conversation, policy: Policy, asker: str = ""
    ) -> None:
        """`asker` tells the entries of a hook that is installed twice apart."""
        self._sessions, self._conversation, self._policy, self._asker = sessions, conversation, policy, asker
        self._root = policy.workspace.root

    def before_tool(self, event: HookEvent) -> None:
        """A command or a file tool may be about to run."""
        if turn := self._conversation.turn:
            turn.may_write |= event.file is None or event.file.access == "write"
        if event.file is None and turn:
            # A command gets its record in the worktree where it starts.
            trees = [] if event.cwd == self._root else grants.worktrees(self._policy)
            holders = [tree for tree in trees if within(event.cwd, tree)]
            self._extend(Path(max(holders, key=len, default=self._root)))

    def edit(self, event: HookEvent, call: FileCall, reply: HookReply) -> None:
        """A file tool is about to write, or has written. `reply` is sent as early as may be."""
        from sandgate.undo import edits

        policy, timelines = self._policy, self._sessions.workspaces.timelines
        reply.send_by_deadline()
        folders = self._by_folder(call.paths)
        for number, (root, names) in enumerate(folders.items(), 1):
            go_on = reply.send if number == len(folders) else lambda: None
            text, recorded = " ".join([call.tool, *names]), False
            if root and event.kind == "file":
                self._extend(root)
            try:
                if root and policy.config.undo.enabled:
                    with timelines.locked(
                        policy.folders, self._workspace(root), policy.config.undo
                    ) as timeline:
                        given = (timeline, policy.session, event.call, names)
                        if event.kind == "file":
                            edits.begin(*given, reply.deadline, go_on)
                        else:
                            recorded = edits.end(*given, text, go_on, failed=event.failed)
            except (SandgateError, OSError) as error:
                logging.warning("%s", error)
            if event.kind == "edited" and not (recorded or event.failed):
                line = journal.opening("unrecorded" if root else "verdict", policy.session, text)
                journal.log(policy.folders, root or self._root, line | {"verdict": "edit", "state": ""})

    def observe(self, agent: str, event: HookEvent) -> Notice:
        """For a prompt and a turn's end."""
        if event.kind == "prompt":
            note = self.prompt(agent, event.prompt)
            return Notice(model=f"Sandgate: {note}" if note else "")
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

    def _turn_ended(self) -> str | None:
        """Returns what the user must be told."""
        from sandgate.undo import turn_notes

        def look(timeline: "Timeline", session: str) -> str | None:
            timeline.look()
            timeline.store.take_journal()
            return turn_notes.destroyed(timeline, session)

        turn = self._conversation.turn
        seconds = _BRIEF_SECONDS if turn and not turn.may_write else WAIT_SECONDS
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

    def _workspace(self, root: Path) -> locate.Workspace:
        return self._policy.workspace if root == self._root else locate.at(root)

    def _locked(
        self, root: Path, work: Callable[..., Any], *arguments: object, seconds: float = WAIT_SECONDS
    ) -> Any:
        """What `work` returns for the folder's timeline. None if undo is off, fails or takes too long."""
        policy, result = self._policy, list[Any]()

        def run() -> None:
            try:
                with timelines.locked(policy.folders, self._workspace(root), policy.config.undo) as timeline:
                    result.append(work(timeline, *arguments))
            except (SandgateError, OSError) as error:
                logging.warning("%s", error)

        timelines = self._sessions.workspaces.timelines
        if policy.config.undo.enabled:
            threads.start(self._conversation, run).join(seconds)
        return result[0] if result else None


def begin_for_caller(
    sessions: Sessions, request: Request, root: str, name: str, backend: str | None, prompt: str
) -> str | None:
    """A program that drives an agent through the Python API reports the prompts itself."""
    session = sessions.named(name, locate.at(Path(root)), request.env, backend)
    return TurnRecorder(sessions, Conversation(), session.policy(request.env)).prompt("api", prompt)
