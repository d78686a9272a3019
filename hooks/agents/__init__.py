"""The agents that Sandgate works with. Each is one module that fits `Agent`, and one line here."""

from sandgate.hooks.agents import claude, codebuddy, codex, copilot, cursor, gemini, opencode
from sandgate.hooks.interface import Agent
from sandgate.hooks.protocol import Caller, Json

AGENTS: dict[str, Agent] = {
    "claude": claude,
    "codebuddy": codebuddy,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "copilot": copilot,
    "cursor": cursor,
}


def identify(named: str, payload: Json, caller: Caller) -> str:
    """Who is calling a hook that was installed for `named`. Each agent reads the answer by its own rules."""
    if not AGENTS[named].OTHERS_RUN_ITS_HOOKS:
        return named
    # In reverse, so that the first agent with each kind of evidence wins.
    found = {agent.recognise(payload, caller): name for name, agent in reversed(AGENTS.items())}
    return found.get("proof") or (caller.process.agent if caller.process else found.get("hint", named))
