"""`[host]`: what the host does for sandboxed code, with credentials that the code never sees."""

import itertools
import os
import re
import urllib.parse
from dataclasses import dataclass, field
from typing import Literal

from sandgate.config.schema import always, ordered, setting

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_INTERPRETERS = re.compile(
    r"(?:ba|da|z|k|fi|c|tc|a)?sh|pwsh|(?:python|perl|ruby|php|lua)[\d.]*|node|deno|bun"
)
_TAKES_A_VALUE = re.compile(r"-[a-z]*o|-[XW]")


def _no_more(old: int, new: int) -> bool:
    return new <= old


@dataclass(frozen=True)
class Parameter:
    """One `[host.tools.TOOL.parameters.NAME]` table."""

    type: Literal["string", "integer", "number", "boolean"] = "string"
    """A boolean is passed as `true` or `false`."""
    description: str = ""
    """Shown to the agent."""
    pattern: str = ""
    """A regular expression that the whole value must match."""
    choices: tuple[str, ...] = ()
    """If not empty, the only values."""
    minimum: float = float("-inf")
    """The least value of a number."""
    maximum: float = float("inf")
    """The greatest."""
    max_length: int = field(default=1000, metadata=setting(at_least=1, at_most=30_000))
    """The most characters."""
    default: str = "\0"
    """In quotes, whatever the type. Without one, the parameter is required."""

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from None

    @property
    def required(self) -> bool:
        return self.default == "\0"


@dataclass(frozen=True)
class Tool:
    """One `[host.tools.TOOL]` table."""

    argv: tuple[str, ...]
    """The program and its arguments. `{NAME}` stands for a parameter. No shell reads it."""
    description: str = ""
    """Shown to the agent."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """What a caller can fill in, by name."""
    timeout_seconds: float = field(default=60, metadata=setting(at_least=0.001, at_most=86_400))
    """The tool is ended after this long."""
    budget: int = field(default=1 << 31, metadata=setting(at_least=0))
    """How often one session may call this tool, within `host.budget`."""
    workspaces: tuple[str, ...] = ()
    """If not empty, only sessions in or below these folders have the tool."""
    sessions: tuple[str, ...] = ()
    """If not empty, only sessions with one of these names, or of one of these agents, have it."""

    def __post_init__(self) -> None:
        if not self.argv or not self.argv[0] or any("\0" in word for word in self.argv):
            raise ValueError("argv needs a program, and cannot hold a NUL")
        if self.filled(self.argv[0]) or ("/" in self.argv[0] and not _rooted(self.argv[0])):
            raise ValueError("argv starts with a bare name or a path from / or ~/, never with a parameter")
        if not all(map(_rooted, self.workspaces)):
            raise ValueError("workspaces takes paths from / or ~/")
        for name in self.parameters:
            if not _NAME.fullmatch(name) or not any(f"{{{name}}}" in word for word in self.argv):
                raise ValueError(f"the parameter {name!r} needs a plain name, and {{{name}}} in argv")
        for word in _code(self.argv):
            if self.filled(word):
                raise ValueError(f"{word!r} would be run as code. Pass the parameter as a later argument")
        for word in self.argv:
            if (found := self.filled(word)) and word.startswith("-") and "=" not in word[: found.start()]:
                raise ValueError(f"{word!r} lets a parameter name an option. Write --name={found[0]}")

    @property
    def placeholders(self) -> re.Pattern[str]:
        """Other braces, as in a jq filter or a Go template, are plain text."""
        return re.compile(r"\{(" + ("|".join(map(re.escape, self.parameters)) or "(?!)") + r")\}")

    def filled(self, word: str) -> re.Match[str] | None:
        return self.placeholders.search(word)


@dataclass(frozen=True)
class Registry:
    """One `[host.registries.NAME]` table. Give exactly one of the three sources of the token."""

    url: str
    """The registry's address. The token goes with GET and HEAD requests below it, and no others."""
    kind: Literal["pip", "pip-extra", "npm", "other"] = "other"
    """Which tool is pointed at it. Its address is also in `$SANDGATE_REGISTRY_NAME`."""
    scopes: tuple[str, ...] = ()
    """For npm: use it only for these, such as `@acme`."""
    paths: tuple[str, ...] = ()
    """Further paths on the same host that get the token, where downloads are not below `url`."""
    username: str = ""
    """With one, the token is a password in Basic authentication. Otherwise it is a Bearer token."""
    token_env: str = ""
    """The variable that holds the token. It is never set in a sandbox."""
    token_file: str = ""
    """The file that holds it."""
    token_command: tuple[str, ...] = ()
    """The program, with arguments, that prints it."""

    def __post_init__(self) -> None:
        parts = urllib.parse.urlsplit(self.url)
        plain = self.url.isascii() and self.url.split() == [self.url] and not set("?#") & set(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or not plain:
            raise ValueError("url takes http:// or https://, a host and a path, and no login or query")
        if parts.port == 0 or not all(path.startswith("/") for path in self.paths):
            raise ValueError("the port cannot be 0, and each of paths starts with /")
        if sum(map(bool, (self.token_env, self.token_file, self.token_command))) != 1:
            raise ValueError("give exactly one of token_env, token_file and token_command")
        if self.token_file and not _rooted(self.token_file):
            raise ValueError("token_file takes a path from / or ~/")
        if not all(self.kind == "npm" and re.fullmatch(r"@[\w.~-]+", scope) for scope in self.scopes):
            raise ValueError('scopes takes names such as "@acme", and needs kind = "npm"')


@dataclass(frozen=True)
class HostSettings:
    tools: dict[str, Tool] = field(default_factory=dict)
    """Programs that sandboxed code can have run on the host, by name. See host-tools.md."""
    registries: dict[str, Registry] = field(default_factory=dict)
    """Private package registries, by name."""
    disable: tuple[str, ...] = field(default=(), metadata=setting(tightens=always))
    """Tools and registries to take away, by name."""
    budget: int = field(default=1000, metadata=setting(at_least=0, tightens=_no_more))
    """How many tool calls one session may make."""
    sign: bool = field(default=True, metadata=setting(tightens=ordered(True, False)))
    """Sign commits and tags for the sandbox, if your global git settings ask for signing."""
    sign_budget: int = field(default=1000, metadata=setting(at_least=0, tightens=_no_more))
    """How many signatures one session may get."""

    def __post_init__(self) -> None:
        for name in (*self.tools, *self.registries):
            if not _NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} cannot name a host tool or registry. Use letters, digits, - and _"
                )


def _rooted(path: str) -> bool:
    return path.startswith(("/", "~/"))


def _code(argv: tuple[str, ...]) -> list[str]:
    """If `argv` starts a shell or an interpreter: its own arguments, up to the script or the code."""
    start = next(
        (at for at, word in enumerate(argv) if _INTERPRETERS.fullmatch(os.path.basename(word))), None
    )
    words: list[str] = []
    for before, word in itertools.pairwise(() if start is None else argv[start:]):
        words.append(word)
        if not word.startswith("-") and not _TAKES_A_VALUE.fullmatch(before) and word not in ("run", "eval"):
            break
    return words
