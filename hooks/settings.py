"""Reads the user's own rules from an agent's settings files."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sandgate import safefs
from sandgate.errors import ConfigError
from sandgate.routing.model import View
from sandgate.workspace import writable

_LARGEST = 8 << 20
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+")|,(?=\s*+[\]}])', re.DOTALL)


@dataclass(frozen=True)
class Settings:
    """Rules are patterns as in `routing.model.AgentRules`."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Additional directories, as written."""
    sole_allower: bool = False
    """An administrator's file says that only its own allow rules count."""


@dataclass(frozen=True)
class Source:
    path: str
    parse: Callable[[str], Settings]
    """Raises ValueError for text that it cannot read."""
    managed: bool = False


_accepted: dict[str, Settings] = {}
"""By path, for files that a sandbox might reach: what each held when no sandbox was running."""


def gather(sources: Iterable[Source], view: View) -> Settings:
    """All the files' rules together. What loosens is left out wherever a sandbox may have written it."""
    found = [(source, _vetted(source, view)) for source in sources]
    sole = any(source.managed and settings.sole_allower for source, settings in found)
    return Settings(
        deny=tuple(rule for _, settings in found for rule in settings.deny),
        ask=tuple(rule for _, settings in found for rule in settings.ask),
        allow=tuple(rule for source, each in found if source.managed or not sole for rule in each.allow),
        folders=tuple(folder for _, settings in found for folder in settings.folders),
    )


def files_in(folder: str | Path, suffix: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(suffix)]
    except OSError:
        return []


def loose_json(text: str) -> Any:
    """JSON that may have comments and trailing commas, as most agents accept."""
    try:
        return json.loads(text)
    except ValueError:
        plain = _NOT_JSON.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        return json.loads(_LAST_COMMA.sub(lambda match: match[1] or "", plain)) if plain.strip() else {}


def dig(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def strings(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(item for item in items if isinstance(item, str) and "\0" not in item)


def patterns(rules: Any, *tools: str) -> tuple[str, ...]:
    """What is inside each `TOOL(...)` among `rules`; `*` for a bare `TOOL`."""
    parts = (rule.strip().partition("(") for rule in strings(rules))
    return tuple(
        rest[:-1] or "*"
        for tool, bracket, rest in parts
        if tool in tools and (not bracket or rest[-1:] == ")")
    )


def _vetted(source: Source, view: View) -> Settings:
    try:
        info = os.stat(source.path)
        settings = _read(source, info.st_ino, info.st_size, info.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        _accepted.pop(source.path, None)
        return Settings()
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(f"cannot read your rules in {source.path}: {cause}. Correct the file") from None
    if not (settings.allow or settings.folders):
        return settings
    real, links = writable.resolve(source.path)
    if not any(map(view.writable, (real, *(link for link, _ in links)))):
        return settings
    # Settings are guarded by their name, so one that is a link to another workspace file is not guarded.
    if real.split("/")[-2:] != source.path.split("/")[-2:] or info.st_nlink > 1:
        return replace(settings, allow=(), folders=())
    # A file that a sandbox makes is put aside, at the latest when its processes have ended.
    if _accepted.get(source.path) != settings and not view.busy() and os.path.exists(real):
        _accepted[source.path] = settings
    accepted = _accepted.get(source.path, Settings())
    return replace(
        settings,
        allow=tuple(filter(set(accepted.allow).__contains__, settings.allow)),
        folders=tuple(folder for folder in settings.folders if folder in accepted.folders),
    )


@functools.lru_cache(maxsize=256)
def _read(source: Source, *_version: int) -> Settings:
    return source.parse(safefs.read(os.path.realpath(source.path), limit=_LARGEST).decode("utf-8-sig"))
