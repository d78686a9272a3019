"""The daemon's side of the hook: from an agent's payload to its answer."""

import json
import os
from dataclasses import replace
from pathlib import Path

from sandgate import wire
from sandgate.backends.base import Policy
from sandgate.daemon import approvals, programs
from sandgate.daemon.request import Request
from sandgate.daemon.session import Session
from sandgate.daemon.sessions import Sessions
from sandgate.daemon.view import SessionView
from sandgate.errors import Refused, SandgateError
from sandgate.hooks import settings
from sandgate.hooks.adapters import ADAPTERS
from sandgate.hooks.protocol import Adapter, Answer, BadPayload, Caller, Event, Json
from sandgate.routing.model import AgentRules, Context, Decision
from sandgate.routing.route import route

_GREETING = """\
Sandgate routes your shell commands. Write them as usual, and never type sandbox_exec yourself.
- Any command that could change something runs in a sandbox, where only {workspace} is shared and writable. \
Credentials are absent, and only allowed hosts can be reached. Servers keep running between calls.
- A command that needs the user's login (git push, gh, ssh, docker, sudo) runs outside once the user agrees.
- When a line starting with `sandgate:` reports a refusal, use the fix that it names, such as \
`sandgate allow HOST`. The last resort is `sandgate host -c 'COMMAND'`. Both need the user's consent.
- `sandgate log` and `sandgate diff` show what commands changed, and `sandgate undo` takes it back."""


def serve(sessions: Sessions, request: Request, client: wire.Channel) -> int:
    try:
        output = _respond(sessions, request)
    except SandgateError as error:
        raise SandgateError(f"blocked: {error}") from None
    if output is not None:
        client.queue(wire.STDOUT, json.dumps(output).encode() + b"\n")
    return 0


def _respond(sessions: Sessions, request: Request) -> Json | None:
    agent = request.arguments[0] if request.arguments else ""
    if agent not in ADAPTERS:
        raise SandgateError(f"the hook knows {', '.join(ADAPTERS)}, not {agent!r}. Run `sandgate install`")
    adapter, caller = ADAPTERS[agent], Caller(request.env, request.cwd, sessions.folders.home)
    event = adapter.read(_payload(request.body), caller)
    if event.kind == "other":
        return None
    # Calls that name no conversation must not share one workspace.
    name = event.conversation or str(event.project)
    if event.kind == "end":
        _end(sessions, agent, name)
        return None
    event = replace(event, cwd=Path(os.path.realpath(event.cwd)))
    session = sessions.for_agent(agent, name, event.project, event.cwd, request.env)
    policy = session.policy(request.env)
    if not policy.config.routing.enabled:
        return adapter.answer(event, Answer(None)) if event.kind == "shell" else None
    context = _context(sessions, session, policy, adapter, event, caller)
    if event.kind == "start":
        session.warm(request.env)
        scratch = sessions.is_scratch(session)
        return adapter.greet(_GREETING.format(workspace="the project" if scratch else context.workspace))
    if len(event.command.encode()) > programs.MAX_COMMAND:
        raise Refused("the command is over 1 MiB. Write large content to a file, and name the file")
    return adapter.answer(event, _settle(route(event.command, context), session, adapter, event))


def _payload(body: bytes) -> Json:
    try:
        payload = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise BadPayload("is not JSON in UTF-8") from None
    if not isinstance(payload, dict):
        raise BadPayload("is not a JSON object")
    return payload


def _end(sessions: Sessions, agent: str, name: str) -> None:
    for session in sessions.stored():
        if (session.record.owner, session.record.name) == (agent, name):
            approvals.clear(sessions.folders, session.id)
            session.end()


def _context(
    sessions: Sessions, session: Session, policy: Policy, adapter: Adapter, event: Event, caller: Caller
) -> Context:
    view = SessionView(sessions, policy)
    own = settings.gather(adapter.sources(event, caller), view)
    named = (caller.home / path[2:] if path[:2] == "~/" else event.project / path for path in own.folders)
    extra = tuple(dict.fromkeys([*event.extra_folders, *named]))
    if extra != policy.extra_folders:
        session.record.extra_folders = list(map(str, extra))
        session.save()
        view = SessionView(sessions, replace(policy, extra_folders=extra))
    return Context(
        cwd=event.cwd,
        home=caller.home,
        workspace=session.workspace.root,
        env=caller.env,
        config=policy.config,
        view=view,
        executor=sessions.folders.executor,
        session=session.id,
        agent_rules=AgentRules(own.deny, own.ask, own.allow),
        follows_cd=event.follows_cd,
        leave_sandbox=event.leave_sandbox,
    )


def _settle(decision: Decision, session: Session, adapter: Adapter, event: Event) -> Answer:
    reason = f"Sandgate: {decision.reason}"
    command = (
        None if decision.command == event.command and decision.verdict != "sandbox" else decision.command
    )
    if decision.verdict == "deny":
        return Answer("deny", reason)
    if decision.approved and not event.plan_mode:
        return Answer("allow", reason, command)
    if decision.verdict != "ask" and not (command and adapter.REWRITE_APPROVES):
        return Answer(None, reason, command)
    if event.can_ask:
        return Answer("ask", reason, command)
    if event.plan_mode:
        return Answer("deny", f"{reason}. Nothing is approved in plan mode: run it afterwards")
    with approvals.of(session.folders, session.id) as known:
        ticket = known.ticket(
            event.command, str(event.cwd), decision.reason, list(map(list, decision.outside))
        )
        if ticket.approved:
            known.tickets.remove(ticket)
            return Answer("allow", reason, command)
    return Answer(
        "deny",
        f"{reason}. It was not run. Ask the user to type `sandgate approve {ticket.id}` in their own "
        "terminal, then repeat the command exactly.",
    )
