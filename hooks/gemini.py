"""Gemini CLI."""

import sys
import tomllib
from collections.abc import Mapping
from dataclasses import replace

from sandgate.hooks import claude, settings
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Kind, take_folder
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = True
"""It ignores a hook's `allow`, so the installer gives it a policy that allows the routed form."""
_SYSTEM = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
_ACTIONS = {"deny": "deny", "ask_user": "ask", "allow": "allow"}
_TOOL = "run_shell_command"
_EVENTS: Mapping[str, Kind] = {"SessionStart": "start", "SessionEnd": "end", "BeforeTool": "shell"}

greet = claude.greet


def read(payload: Json, caller: Caller) -> HookEvent:
    event = claude.read_common(payload, caller, (_TOOL,), "GEMINI_PROJECT_DIR", _EVENTS)
    # With nobody to ask, it waits for an answer for ever.
    attended = (
        caller.process is None or caller.process.has_terminal() or caller.has("--acp", "--experimental-acp")
    )
    cwd = take_folder(event.tool_input, "dir_path", event.cwd)
    return replace(event, cwd=cwd, can_ask=attended and not caller.has("-p", "--prompt"))


def answer(event: HookEvent, answer: Answer) -> Json | None:
    output: Json = {}
    if answer.permission is not None:
        output |= {"decision": answer.permission, "reason": answer.reason}
    if answer.permission == "ask":
        output["systemMessage"] = answer.reason
    if answer.command is not None:
        tool_input = event.tool_input | {"command": answer.command}
        output["hookSpecificOutput"] = {"hookEventName": "BeforeTool", "tool_input": tool_input}
    return output or None


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = f"{caller.folder('GEMINI_CLI_HOME', caller.home)}/.gemini"
    policies = [path for top in (user, _SYSTEM) for path in settings.files_in(f"{top}/policies", ".toml")]
    return [
        *(
            SettingsSource(f"{top}/settings.json", _parse_settings)
            for top in (user, f"{event.project}/.gemini", _SYSTEM)
        ),
        *(SettingsSource(path, _parse_policy) for path in policies),
    ]


def _parse_settings(text: str) -> Settings:
    document = settings.loose_json(text)
    deny, ask, allow = (
        tuple(
            settings.prefix(rule)
            for rule in settings.patterns(settings.dig(document, "tools", key), _TOOL, "ShellTool")
        )
        for key in ("exclude", "confirmationRequired", "allowed")
    )
    folders = settings.strings(settings.dig(document, "context", "includeDirectories"))
    return Settings(deny, ask, allow, folders)


def _parse_policy(text: str) -> Settings:
    """The rules that go by `commandPrefix`. One that allows counts only if it does so in the default mode."""
    found = []
    rules = tomllib.loads(text).get("rule")
    for rule in rules if isinstance(rules, list) else ():
        action, priority = _ACTIONS.get(str(settings.dig(rule, "decision"))), settings.dig(rule, "priority")
        if action is None or not isinstance(priority, int):
            continue
        if action != "allow" or "default" in settings.strings(rule.get("modes") or "default"):
            prefixes = settings.strings(rule.get("commandPrefix"))
            found += [(priority, action != "allow", f"{prefix.strip()} *", action) for prefix in prefixes]
    return settings.ranked([(pattern, action) for _, _, pattern, action in sorted(found)])
