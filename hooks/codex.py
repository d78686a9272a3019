"""Codex. It takes a rewrite only with `allow`, and runs the original after any answer that it dislikes."""

import ast
import itertools

from sandgate.hooks import claude, settings
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json
from sandgate.hooks.settings import Settings, SettingsSource

REWRITE_APPROVES = True

greet = claude.greet


def read(payload: Json, caller: Caller) -> HookEvent:
    return claude.read_common(payload, caller, ("Bash",))


def answer(event: HookEvent, answer: Answer) -> Json | None:
    if answer.permission == "deny":
        return claude.answer(event, answer)
    if answer.command is None:
        return None
    return claude.answer(event, Answer("allow", answer.reason, answer.command))


def sources(event: HookEvent, caller: Caller) -> list[SettingsSource]:
    user = caller.folder("CODEX_HOME", caller.home / ".codex")
    # Codex reads a project's rules only once the user trusts it, so those may restrict but not allow.
    projects = {f"{event.project}/.codex/rules"} - {f"{user}/rules"}
    return [
        *(SettingsSource(path, _parse) for path in settings.files_in(f"{user}/rules", ".rules")),
        *(
            SettingsSource(path, _restrictions)
            for each in projects
            for path in settings.files_in(each, ".rules")
        ),
    ]


def _restrictions(text: str) -> Settings:
    found = _parse(text)
    return Settings(found.deny, found.ask)


def _parse(text: str) -> Settings:
    """The `prefix_rule` calls whose arguments are literal. Starlark has Python's syntax, and is not run."""
    found: dict[str, list[str]] = {"forbidden": [], "prompt": [], "allow": []}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "prefix_rule":
            given = dict(zip(("pattern", "decision"), node.args, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
            try:
                choices = [settings.strings(word) for word in ast.literal_eval(given["pattern"])]
                rules = found[ast.literal_eval(given["decision"]) if "decision" in given else "allow"]
            except (ValueError, KeyError, TypeError):
                continue
            rules += [" ".join(words) + " *" for words in itertools.product(*choices) if words]
    # A star in one of these is only a star, and would allow more as a pattern.
    allow = tuple(rule for rule in found["allow"] if rule.count("*") == 1)
    return Settings(tuple(found["forbidden"]), tuple(found["prompt"]), allow)
