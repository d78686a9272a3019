"""The agents that the hook can be installed in."""

from sandgate.installer.agents import claude, codebuddy, codex, copilot, cursor, gemini, opencode
from sandgate.installer.agents.base import Agent

AGENTS: dict[str, Agent] = {
    "claude": claude,
    "codebuddy": codebuddy,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "copilot": copilot,
    "cursor": cursor,
}
