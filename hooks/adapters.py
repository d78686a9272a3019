"""The agents that the hook can answer."""

from sandgate.hooks import claude, codebuddy, codex, copilot, cursor, gemini, opencode
from sandgate.hooks.protocol import Adapter, Caller, Json

ADAPTERS: dict[str, Adapter] = {
    "claude": claude,
    "codebuddy": codebuddy,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "copilot": copilot,
    "cursor": cursor,
}


def identify(named: str, payload: Json, caller: Caller) -> str:
    """Who is calling. Other agents run Claude Code's hooks and plugins too, by their own rules."""
    if named != "claude":
        return named
    if "cursor_version" in payload:
        return "cursor"
    if caller.process:
        return caller.process.agent
    if "turn_id" in payload or "/rollout-" in str(payload.get("transcript_path")):
        return "codex"
    if "generation_id" in payload:
        return "codebuddy"
    return "copilot" if "timestamp" in payload and "COPILOT_CLI" in caller.env else named
