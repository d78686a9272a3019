"""CodeBuddy: Claude Code's protocol, with its own folders."""

from dataclasses import replace

from sandgate.hooks import claude
from sandgate.hooks.protocol import Caller, HookEvent, Json
from sandgate.hooks.settings import SettingsSource

REWRITE_APPROVES = False

answer = claude.answer
greet = claude.greet


def read(payload: Json, caller: Caller) -> HookEvent:
    # Under -p it runs an `ask` unasked, so one is given only where a prompt is known to follow.
    at_terminal = (
        caller.process is not None and caller.process.has_terminal() and not caller.has("-p", "--print")
    )
    attended = at_terminal or caller.values("--input-format")[:1] == ["stream-json"]
    prompts = payload.get("permission_mode") in ("default", "acceptEdits", "plan")
    return replace(claude.read_bash(payload, caller, "CODEBUDDY_PROJECT_DIR"), can_ask=attended and prompts)


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CODEBUDDY_CONFIG_DIR", caller.home / ".codebuddy")
    return claude.own_sources(event, caller, user, ".codebuddy")
