"""The agents that the hook can answer."""

from sandgate.hooks import claude, codebuddy, codex, copilot, cursor, gemini, opencode
from sandgate.hooks.protocol import Adapter

ADAPTERS: dict[str, Adapter] = {
    "claude": claude,
    "codebuddy": codebuddy,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "copilot": copilot,
    "cursor": cursor,
}
