"""The daemon's side of `sandgate explain`."""

from dataclasses import asdict
from typing import Any

from sandgate.agents.verdicts import Judge
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.protocol import Caller, HookEvent
from sandgate.protocol.request import Request
from sandgate.routing.route import route
from sandgate.sessions.registry import Sessions


def explain(sessions: Sessions, request: Request, command: str, agent: str | None) -> dict[str, Any]:
    """Routes `command` as the hook would, with the rules of `agent`, or of the last one to work here."""
    workspace = sessions.workspace_at(request.cwd)
    if agent is None and workspace:
        here = [s.record for s in sessions.stored() if s.workspace.root == workspace.root]
        agents = [record.owner for record in sorted(here, key=lambda r: r.created) if record.owner in AGENTS]
        agent = agents[-1] if agents else None
    caller = Caller(request.env, request.cwd, sessions.folders.home)
    event = HookEvent("shell", cwd=request.cwd, project=workspace.root if workspace else request.cwd)
    with sessions.passing(workspace, request.env) as session:
        judge = Judge(sessions, session, session.policy(request.env), AGENTS.get(agent or ""), caller, event)
        judge.open_folders()
        decision = route(command, judge.context(command))
    return {
        "command": command,
        "verdict": decision.verdict,
        "reason": decision.reason,
        "approved": decision.approved,
        "parts": [asdict(part) for part in decision.parts],
        "agent": agent,
        "enabled": judge.policy.config.routing.enabled,
    }
