"""Reads the user's own rules from an agent's settings files."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sandgate.base import safefs
from sandgate.base.errors import ConfigError
from sandgate.policy.restrictions import NONE, Restrictions
from sandgate.routing.model import AgentRules, FileRule, View
from sandgate.routing.rules import allowing_pattern, restricting_pattern
from sandgate.shell.scan import TooIntricate, scan
from sandgate.shell.wrappers import layers
from sandgate.workspace import writable

_LARGEST = 8 << 20
_CHANGE_NOTHING = frozenset({"cd", "pwd", "echo", "true", "ls", "cat", "head", "tail", "grep", "wc"})
# Most calls need none of these, so they are compiled at first use.
_NOT_JSON = r'(?s)("(?>(?:[^"\\]|\\.)*)")|//[^\n]*+|/\*.*?(?:\*/|\Z)'
_LISTED = r"(?s)[^\s,(]+(?:\(.*?\)(?=[\s,]|\Z))?"
_LAST_COMMA = r'(?s)("(?>(?:[^"\\]|\\.)*)")|,(?=\s*+[\]}])'


class Settings(NamedTuple):
    """Rules are patterns as in `routing.model.AgentRules`."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Additional directories, as written."""
    exceptions: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Deny and ask rules that the agent lets allow rules overrule, each with those rules."""
    sandboxed: bool | None = None
    """Whether the agent's own sandbox is on, if this says."""
    deny_files: tuple[FileRule, ...] = ()
    ask_files: tuple[FileRule, ...] = ()
    managed_allow_only: bool = False
    """An administrator's file says that only its own allow rules count."""
    barred: Restrictions = NONE
    """What the agent's own sandbox keeps from commands while it is on. Paths may be relative."""
    hosts: tuple[str, ...] = ()
    """Those that its sandbox reaches unasked."""
    hosts_only: bool = False
    """It refuses other hosts, and does not ask."""
    managed_hosts_only: bool = False


class SettingsSource(NamedTuple):
    path: str
    parse: Callable[[str], Settings]
    """Raises ValueError or SyntaxError for text that it cannot read."""
    managed: bool = False
    guarded: bool = True
    """Under this name it is a control file, which no sandbox can leave changed."""
    given: str | None = None
    """The text itself, where it is the value of the option that `path` names."""


_NONE = Settings()
_accepted: dict[str, Settings] = {}
"""By path, for files that a sandbox might reach: what each held when no sandbox was running."""


def gather(given: Settings, sources: Iterable[SettingsSource], view: View) -> Settings:
    """All rules together. What loosens is left out wherever a sandbox may have written it."""
    found = [(source.managed, _trusted(source, view)) for source in sources]
    managed = [settings for is_managed, settings in found if is_managed]
    whole = merge([*(settings for is_managed, settings in found if not is_managed), given, *managed])
    if any(part.managed_allow_only for part in managed):
        whole = whole._replace(allow=merge(managed).allow)
    if any(part.managed_hosts_only for part in managed):
        whole = whole._replace(hosts=merge(managed).hosts, hosts_only=True)
    return whole


def restrictions(settings: Settings) -> Restrictions:
    if not settings.sandboxed:
        return NONE
    return settings.barred._replace(only_hosts=settings.hosts if settings.hosts_only else None)


def allows_all(command: str, settings: Settings) -> bool:
    """Whether allow rules cover every part of `command`."""
    try:
        calls = scan(command)
    except TooIntricate:
        return False
    return "*" in settings.allow or all(
        allowing_pattern(settings.allow, [" ".join(call.assignments + call.words)])
        and set(call.written) <= {"/dev/null"}
        for call in calls
        if call.written or call.assignments or not _CHANGE_NOTHING.issuperset(call.words[:1])
    )


def merge(parts: Iterable[Settings]) -> Settings:
    """`parts` go from the weakest to the strongest."""
    whole = _NONE
    for part in parts:
        if part is not _NONE:
            whole = Settings(
                whole.deny + part.deny,
                whole.ask + part.ask,
                whole.allow + part.allow,
                whole.folders + part.folders,
                whole.exceptions + part.exceptions,
                whole.sandboxed if part.sandboxed is None else part.sandboxed,
                whole.deny_files + part.deny_files,
                whole.ask_files + part.ask_files,
                barred=Restrictions(
                    whole.barred.unreadable + part.barred.unreadable,
                    whole.barred.unwritable + part.barred.unwritable,
                    whole.barred.variables + part.barred.variables,
                    whole.barred.denied_hosts + part.barred.denied_hosts,
                ),
                hosts=whole.hosts + part.hosts,
                hosts_only=whole.hosts_only or part.hosts_only,
            )
    return whole


def ranked(rules: Sequence[tuple[str, str]]) -> Settings:
    """For agents where the last matching rule wins. Each is a pattern, with `deny`, `ask` or `allow`."""

    def having(action: str, start: int = 0) -> tuple[str, ...]:
        # The agent applies a rule for everything to the rewritten command by itself.
        return tuple(pattern for pattern, given in rules[start:] if given == action and pattern != "*")

    exceptions = [(rule[0], having("allow", place)) for place, rule in enumerate(rules) if rule[1] != "allow"]
    return Settings(having("deny"), having("ask"), having("allow"), exceptions=tuple(exceptions))


def rules_for(command: str, settings: Settings) -> AgentRules:
    """The rules as routing takes them, less those that are overruled for every part of `command`."""
    lifted = set()
    with contextlib.suppress(TooIntricate):
        calls = layers(command) if any(allowed for _, allowed in settings.exceptions) else []
        for pattern, allowed in settings.exceptions:
            hits = [" ".join(call.words) for call in calls if restricting_pattern([pattern], "", [call])]
            if hits and all(allowing_pattern(allowed, [hit]) for hit in hits):
                lifted.add(pattern)
    deny, ask = (tuple(p for p in some if p not in lifted) for some in (settings.deny, settings.ask))
    return AgentRules(deny, ask, settings.allow, settings.deny_files, settings.ask_files)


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
        plain = re.sub(_NOT_JSON, lambda match: match[1] or "\n" * match[0].count("\n"), text)
        return json.loads(re.sub(_LAST_COMMA, lambda match: match[1] or "", plain)) if plain.strip() else {}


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


def file_rules(rules: Any) -> tuple[FileRule, ...]:
    """Those among `rules` that name files. A bare `Read` is about the agent's own tool."""
    found = (FileRule(tool, pattern) for tool in ("Read", "Edit") for pattern in patterns(rules, tool))
    return tuple(rule for rule in found if rule.pattern != "*")


def prefix(words: str) -> str:
    """The pattern for every command that starts with `words`."""
    return words if words.endswith("*") else f"{words} *"


def listed(values: Iterable[str]) -> list[str]:
    """The rules in command-line values, where commas or spaces part them."""
    return [rule for value in values for rule in re.findall(_LISTED, value)]


def _trusted(source: SettingsSource, view: View) -> Settings:
    try:
        if source.given is not None:
            return source.parse(source.given)
        info = os.stat(source.path)
        settings = _read(source, info.st_ino, info.st_size, info.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        _accepted.pop(source.path, None)
        return _NONE
    except (OSError, ValueError, SyntaxError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(f"cannot read your rules in {source.path}: {cause}. Correct the file") from None
    if not (settings.allow or settings.folders or settings.hosts or settings.sandboxed is False):
        return settings
    real, links = writable.resolve(source.path)
    if not any(map(view.writable, (real, *(link for link, _ in links)))):
        return settings
    # Settings are guarded by their name, so one that is a link to another workspace file is not guarded.
    renamed = real.split("/")[-2:] != source.path.split("/")[-2:]
    if renamed or info.st_nlink > 1 or not source.guarded:
        return _no_looser(settings, _NONE)
    # A file that a sandbox makes is put aside, at the latest when its processes have ended.
    if _accepted.get(source.path) != settings and not view.busy() and os.path.exists(real):
        _accepted[source.path] = settings
    return _no_looser(settings, _accepted.get(source.path, _NONE))


def _no_looser(settings: Settings, accepted: Settings) -> Settings:
    return settings._replace(
        allow=tuple(filter(set(accepted.allow).__contains__, settings.allow)),
        folders=tuple(folder for folder in settings.folders if folder in accepted.folders),
        hosts=tuple(host for host in settings.hosts if host in accepted.hosts),
        sandboxed=settings.sandboxed or accepted.sandboxed,
    )


@functools.lru_cache(maxsize=256)
def _read(source: SettingsSource, *_version: int) -> Settings:
    return source.parse(safefs.read(os.path.realpath(source.path), limit=_LARGEST).decode("utf-8-sig"))
