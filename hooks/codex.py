"""Codex. It takes a rewrite only with `allow`, and runs the original after any answer that it dislikes."""

from sandgate.hooks import claude
from sandgate.hooks.protocol import Answer, Caller, Event, Json
from sandgate.hooks.settings import Source

REWRITE_APPROVES = True

greet = claude.greet


def read(payload: Json, caller: Caller) -> Event:
    return claude.read_common(payload, caller, ("Bash",))


def answer(event: Event, answer: Answer) -> Json | None:
    if answer.permission == "deny":
        return claude.answer(event, answer)
    if answer.command is None:
        return None
    return claude.answer(event, Answer("allow", answer.reason, answer.command))


def sources(event: Event, caller: Caller) -> list[Source]:
    return []
