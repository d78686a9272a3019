"""The daemon's side of the hook: from an agent's payload to its answer."""

import codecs
import contextlib
import functools
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sandgate import wire
from sandgate.agents.conversations import Conversation, Conversations
from sandgate.agents.file_guard import FileGuard
from sandgate.agents.verdicts import Judge
from sandgate.base import debug
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.daemon.hook_reply import HookReply
from sandgate.daemon.prompts import TurnRecorder
from sandgate.hooks import process
from sandgate.hooks.agents import AGENTS, identify
from sandgate.hooks.protocol import Answer, BadPayload, Caller, FileCall, HookEvent, Json, Notice
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.workspace import journal, writable

_GREETING = """\
Sandgate routes your shell commands. Write them as usual, and never type sandbox_exec yourself.
- Nearly every command runs in a sandbox. It shares {workspace} with the host, has no \
credentials, and reaches only allowed hosts. Servers keep running between calls.
- git, gh and npm publish have the user's login inside, and a write asks first. A script gets it through \
`sandgate with fetch,push,forge,publish -c 'COMMAND'`: name only what it needs.
- What needs the host itself (ssh, docker, sudo) runs outside once the user agrees.
- When a line starting with `sandgate:` reports a refusal, use the fix that it names, such as \
`sandgate allow HOST`. The last resort is `sandgate host --cmd 'COMMAND'`. Both need the user's consent.
- `sandgate log` and `sandgate diff` show what commands changed, and `sandgate undo` takes it back. \
`sandgate rewind` takes back a whole turn. \
If it is not on PATH, it is {program}."""
_ON = "Sandgate is on: commands run in a sandbox, and `sandgate rewind` takes a turn back."
_OFF = "Sandgate is off: commands run unsandboxed until `sandgate on`."


def serve(sessions: Sessions, conversations: Conversations, request: Request, client: wire.Channel) -> int:
    edits: list[Callable[[HookReply], None]] = []
    with contextlib.ExitStack() as afterwards:
        try:
            output = _respond(sessions, conversations, request, client, edits, afterwards)
        except SandgateError as error:
            named = AGENTS.get(request.arguments[0]) if request.arguments else None
            if named and not named.SHOWS_STDERR:
                refusal = named.answer(HookEvent("shell"), Answer("deny", f"Sandgate: {error}"))
                client.queue(wire.STDOUT, json.dumps(refusal).encode())
            raise SandgateError(f"blocked: {error}") from None
        reply = HookReply(client, b"" if output is None else json.dumps(output).encode() + b"\n")
        afterwards.callback(reply.send)  # It goes first: the agent does not wait for the rest.
        for edit in edits:
            edit(reply)
    return 0


def _respond(
    sessions: Sessions,
    conversations: Conversations,
    request: Request,
    client: wire.Channel,
    edits: list[Callable[[HookReply], None]],
    afterwards: contextlib.ExitStack,
) -> Json | None:
    named = request.arguments[0] if request.arguments else ""
    if named not in AGENTS:
        raise SandgateError(f"the hook knows {', '.join(AGENTS)}, not {named!r}. Run `sandgate install`")
    payload = _payload(request.body)
    parent = process.find(client.sock, AGENTS)
    caller = Caller(request.env, request.cwd, sessions.folders.home, parent, tuple(request.arguments))
    agent = identify(named, payload, caller)
    adapter = AGENTS[agent]
    event = adapter.read(payload, caller)
    debug.log.debug("%s event from %s: %s", event.kind, agent, event.command or event.file or "")
    if event.kind == "other":
        return None
    name = event.conversation or str(event.project)  # Calls that name none must not share one workspace.
    pid = caller.process.pid if caller.process else None
    name = conversations.continued(agent, name, pid)
    if event.kind == "input":
        inside = conversations.ran_inside(agent, name, event.call)
        return adapter.answer(event, Answer("allow")) if inside else None
    if event.kind == "ran":
        conversations.log_run(agent, name, event.call)
        return None
    if event.kind == "end":
        conversations.end(agent, name, agent_stays=event.agent_stays)
        return None
    # The hook's own folder comes from the kernel, free of links, and is usually the same.
    if event.cwd != request.cwd:
        event = replace(event, cwd=Path(os.path.realpath(event.cwd)))
    if event.worktree:
        session = sessions.isolated(agent, name, event.worktree, request.env)
    else:
        session = sessions.for_agent(agent, name, event.project, _place(event), request.env)
    if not event.project_named and event.project != session.workspace.root:
        event = replace(event, project=session.workspace.root)
    session.agent_files = adapter.own_files(payload, event, caller).after(session.agent_files)
    judge = Judge(sessions, session, session.policy(request.env), adapter, caller, event)
    debug.log.debug("session %s in %s", session.id, session.workspace.root)
    if not judge.policy.config.routing.enabled:
        debug.log.debug("no verdict: routing is off")
        if event.kind == "start":
            return adapter.tell(event, Notice(user=_OFF))
        return adapter.answer(event, Answer(None)) if event.kind in ("shell", "file") else None
    # Not before: `sandgate off` must work even if an earlier call hangs with the conversation's lock.
    conversation = conversations.join(session, pid)
    judge.prompts = conversation.prompts
    judge.open_folders()
    judge.restrict()
    if event.kind == "start":
        session.warm(request.env)
        workspace = "the project that it is in" if sessions.is_scratch(session) else session.workspace.root
        greeting = _GREETING.format(workspace=workspace, program=sessions.folders.commands / "sandgate")
        with conversation.lock:  # It starts again after each compaction, and once for each entry.
            announced, conversation.announced = conversation.announced, True
        return adapter.tell(event, Notice(greeting, "" if announced else _ON))
    asker = " ".join(request.arguments)
    recorder = TurnRecorder(sessions, conversation, judge.policy, asker)
    if event.kind in ("prompt", "stop"):  # An interrupted turn sends no stop.
        judge.end_turn()
    if event.kind == "edited" and event.file:
        edits.append(functools.partial(recorder.edit, event, event.file))
        return adapter.tell(event, Notice(user=_shown(judge, "")))
    if event.kind in ("prompt", "edited", "stop"):
        notice = recorder.observe(agent, event)
        return adapter.tell(event, notice._replace(user=_shown(judge, notice.user)))
    if event.file:
        guarded = _guard(judge, event.file, conversation, asker, afterwards)
        if guarded.permission != "deny":
            recorder.before_tool(event)
            if event.file.access == "write":
                edits.append(functools.partial(recorder.edit, event, event.file))
        return adapter.answer(event, _with_lines(judge, guarded))
    recorder.before_tool(event)
    with conversation.lock:
        answer = conversation.repeated(event, asker)
        if answer is None:
            decision = judge.decide()
            debug.log.debug("verdict %s: %s", decision.verdict, decision.reason)
            answer = judge.settle(decision)
            conversation.remember(event, asker, answer)
            if decision.verdict in ("host", "deny"):
                entry = (session.workspace, session.id, decision.verdict, event.command)
                afterwards.callback(journal.log_verdict, sessions.folders, *entry)
            elif (
                decision.verdict == "sandbox" and session.sandbox and not (event.plan_mode or event.read_only)
            ):
                from sandgate.execution.middleware import history

                afterwards.callback(history.look_ahead, sessions.workspaces.timelines, judge.policy)
    permission = answer.permission or "left to the agent"
    debug.log.debug("permission %s", permission, extra={"rewritten": answer.command})
    return adapter.answer(event, _with_lines(judge, answer))


def _place(event: HookEvent) -> Path:
    """Where the call works. For an agent that was started outside any project, that chooses the workspace."""
    if not (event.file and event.file.paths):
        return event.cwd
    real, links = writable.resolve(str(event.file.paths[0]))
    path = Path(links[0][0]).parent if links else Path(real)  # A link must not open the folder it leads to.
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))


def _guard(
    judge: Judge, call: FileCall, conversation: Conversation, asker: str, afterwards: contextlib.ExitStack
) -> Answer:
    """An approval lifts only the guard's objection, so the answer is never `allow`."""
    if not judge.policy.config.routing.guard_files:
        return Answer(None)
    sources = judge.agent.sources(judge.event, judge.caller) if judge.agent else []
    decision = FileGuard(judge.policy, [one.path for one in sources if one.given is None]).objection(call)
    if decision is None:
        return Answer(None)
    debug.log.debug("verdict %s: %s", decision.verdict, decision.reason)
    event = replace(judge.event, command=" ".join((call.tool, *map(str, call.paths))))
    with conversation.lock:
        answer = conversation.repeated(event, asker)
        if answer is None:
            answer = replace(judge, event=event).settle(decision)
            conversation.remember(event, asker, answer)
            entry = (judge.session.workspace, judge.session.id, decision.verdict, event.command)
            afterwards.callback(journal.log_verdict, judge.sessions.folders, *entry)
    return Answer(None) if answer.permission == "allow" else answer


def _with_lines(judge: Judge, answer: Answer) -> Answer:
    """Agents show a refusal themselves, but cut off its end. Beside a question, other lines wait."""
    if answer.permission == "ask":
        return answer
    way = re.search(r"`sandgate approve \w+`(?!.*`)", answer.reason) if answer.permission == "deny" else None
    line = f"Sandgate: to allow this once, type {way[0]} in your own terminal" if way else ""
    return replace(answer, shown=_shown(judge, line))


def _shown(judge: Judge, last: str) -> str:
    return "\n".join(filter(None, [*judge.session.user_lines.take(), *map(printable, last.split("\n"))]))


def _payload(body: bytes) -> Json:
    try:
        payload = json.loads(body.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError):
        raise BadPayload("is not JSON in UTF-8") from None
    if not isinstance(payload, dict):
        raise BadPayload("is not a JSON object")
    return payload
