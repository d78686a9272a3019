"""Cursor, as its documentation describes it. It does not enforce an `ask` from this hook."""

from collections.abc import Mapping
from dataclasses import replace

from sandgate.hooks import claude, settings
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Kind, take, take_folder
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = True
_EVENTS: Mapping[str, Kind] = {"sessionStart": "start", "sessionEnd": "end", "preToolUse": "shell"}


def read(payload: Json, caller: Caller) -> HookEvent:
    roots = [caller.cwd / root for root in settings.strings(take(payload, "workspace_roots", list, []))]
    project = (
        roots[0] if roots else caller.folder("CURSOR_PROJECT_DIR", take_folder(payload, "cwd", caller.cwd))
    )
    payload = payload | {"cwd": payload.get("cwd") or str(project)}
    event = claude.read_common(payload, caller, ("Shell", "Bash"), events={**claude.EVENTS, **_EVENTS})
    return replace(
        event,
        conversation=take(payload, "conversation_id", str, event.conversation),
        project=project,
        project_named=bool(roots),
        cwd=take_folder(event.tool_input, "working_directory", event.cwd),
        settings=Settings(folders=tuple(map(str, roots[1:]))),
        follows_cd=True,
    )


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if answer.permission == "deny":
        return {"permission": "deny", "user_message": answer.reason, "agent_message": answer.reason}
    if answer.command is not None:
        return {"permission": "allow", "updated_input": event.tool_input | {"command": answer.command}}
    return {"permission": "allow"} if answer.permission else {}


def greet(text: str) -> Json | None:
    return {"additional_context": text}


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    paths = (f"{caller.home}/.cursor/cli-config.json", f"{event.project}/.cursor/cli.json")
    return [SettingsSource(path, _parse) for path in paths]


def _parse(text: str) -> Settings:
    """A rule is `Shell(PROGRAM)` or `Shell(PROGRAM:ARGUMENTS)`."""
    permissions = settings.dig(settings.loose_json(text), "permissions")
    deny, allow = (
        tuple(
            rule.replace(":", " ", 1) if ":" in rule else settings.prefix(rule)
            for rule in settings.patterns(settings.dig(permissions, key), "Shell")
        )
        for key in ("deny", "allow")
    )
    return Settings(deny=deny, allow=allow)
