"""The user's host tools: which ones a session has, and the argv for a call."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from sandgate.base.errors import Refused
from sandgate.base.folders import within
from sandgate.config.host import Parameter, Tool
from sandgate.logins import programs
from sandgate.policy import Policy

_FORMS = {
    "string": (r"[^\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]*", "text without control characters"),
    "integer": (r"-?(?:0|[1-9][0-9]{0,29})", "a whole number"),
    "number": (r"-?(?:0|[1-9][0-9]{0,29})(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,3})?", "a number"),
    "boolean": (r"true|false", "true or false"),
}
_OPTION_MARKS = ("-", "+", "@")
"""Programs take an argument that starts with one of these as an option, or as a file to read."""


def available(policy: Policy, session_names: set[str]) -> dict[str, Tool]:
    def here(folder: str) -> bool:
        return within(policy.workspace.root, os.path.realpath(programs.expand(folder, policy)))

    return {
        name: tool
        for name, tool in policy.config.host.tools.items()
        if name not in policy.config.host.disable
        and (not tool.workspaces or any(map(here, tool.workspaces)))
        and (not tool.sessions or not session_names.isdisjoint(tool.sessions))
    }


def argv(name: str, tool: Tool, given: Mapping[str, object], policy: Policy) -> list[str]:
    """Raises Refused. A value fills a place within one argument, and is never read again."""
    if unknown := sorted(given.keys() - tool.parameters.keys()):
        raise Refused(f"{name} has no parameter {unknown[0][:80]!r}. Use: sandgate call {usage(name, tool)}")
    values = {}
    for key, parameter in tool.parameters.items():
        if key not in given and parameter.required:
            raise Refused(f"{name} needs the parameter {key}. Use: sandgate call {usage(name, tool)}")
        values[key] = _text(given.get(key, parameter.default))
        if wanted := _unmet(parameter, values[key]):
            raise Refused(f"{name}: {key} must be {wanted}, not {values[key][:80]!r}")
    words = []
    for position, template in enumerate(tool.argv):
        word = tool.placeholders.sub(lambda found: values[found[1]], programs.fixed(template, policy))
        if (found := tool.placeholders.match(template)) and word.lstrip().startswith(_OPTION_MARKS):
            numeric = tool.parameters[found[1]].type in ("integer", "number")
            if not (numeric and "--" in tool.argv[:position]):
                raise Refused(
                    f"{name}: {found[1]} cannot start with -, + or @, which would make it an option"
                )
        words.append(word)
    return words


def usage(name: str, tool: Tool) -> str:
    words = [name]
    for key, parameter in tool.parameters.items():
        word = f"{key}={'|'.join(parameter.choices) or parameter.type.upper()}"
        words.append(word if parameter.required else f"[{word}]")
    return " ".join(words)


def describe(name: str, tool: Tool) -> dict[str, Any]:
    """What a sandbox may know of a tool. Its argv can hold a credential."""
    parameters = {
        key: {
            "type": parameter.type,
            "required": parameter.required,
            "description": parameter.description,
            "pattern": parameter.pattern,
            "choices": parameter.choices,
        }
        for key, parameter in tool.parameters.items()
    }
    return {"name": name, "description": tool.description, "parameters": parameters}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise Refused("a host tool's parameter takes text, a number or a boolean")
    return str(value)


def _unmet(parameter: Parameter, value: str) -> str | None:
    """What the value would have to be, if it is not."""
    form, kind = _FORMS[parameter.type]
    if len(value) > parameter.max_length:
        return f"at most {parameter.max_length} characters"
    if not re.fullmatch(form, value):
        return kind
    if parameter.type in ("integer", "number"):
        number = int(value) if parameter.type == "integer" else float(value)
        if not math.isfinite(number):
            return kind
        if number < parameter.minimum:
            return f"at least {parameter.minimum:g}"
        if number > parameter.maximum:
            return f"at most {parameter.maximum:g}"
    if parameter.choices and value not in parameter.choices:
        return f"one of {', '.join(parameter.choices)}"
    if parameter.pattern and not re.fullmatch(parameter.pattern, value):
        return f"text that matches {parameter.pattern}"
    return None
