"""OpenCode, through `plugin/opencode/sandgate.js`, which speaks Claude Code's protocol for it."""

from dataclasses import replace
from typing import Any

from sandgate.hooks import claude, settings
from sandgate.hooks.protocol import Caller, HookEvent, Json, take_folder
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = False

answer = claude.answer
greet = claude.greet


def read(payload: Json, caller: Caller) -> HookEvent:
    event = claude.read_common(payload, caller, ("bash",))
    # The plugin sends the merged rules. A sandbox can write a project's, so only the user's file may allow.
    merged = replace(_rules(payload.get("permission")), allow=())
    return replace(event, cwd=take_folder(event.tool_input, "workdir", event.cwd), settings=merged)


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    base = caller.folder("XDG_CONFIG_HOME", caller.home / ".config")
    return [SettingsSource(f"{base}/opencode/opencode.{suffix}", _parse) for suffix in ("json", "jsonc")]


def _parse(text: str) -> Settings:
    return Settings(allow=_rules(settings.dig(settings.loose_json(text), "permission")).allow)


def _rules(permission: Any) -> Settings:
    rules = settings.dig(permission, "bash")
    return settings.ranked(list(rules.items()) if isinstance(rules, dict) else [])
