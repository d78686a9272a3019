"""What every agent's hook call comes down to, and what an adapter provides."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from sandgate.errors import SandgateError
from sandgate.hooks.settings import Source

Json = dict[str, Any]
Kind = Literal["start", "end", "shell", "other"]
_TYPE_NAMES = {str: "a string", dict: "an object", list: "a list", bool: "true or false"}


class BadPayload(SandgateError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"the agent's hook input {fault}. Run `sandgate doctor`")


@dataclass(frozen=True)
class Caller:
    """The hook's own process."""

    env: Mapping[str, str]
    cwd: Path
    home: Path

    def folder(self, variable: str, default: Path) -> Path:
        value = self.env.get(variable, "")
        return Path(value) if os.path.isabs(value) else default


@dataclass(frozen=True)
class Event:
    kind: Kind
    conversation: str = ""
    cwd: Path = Path("/")
    project: Path = Path("/")
    command: str = ""
    tool_input: Json = field(default_factory=dict)
    call: str = ""
    """The agent's id for this tool call, if it gives one."""
    can_ask: bool = False
    """An `ask` either reaches the user or stops the command."""
    follows_cd: bool = False
    plan_mode: bool = False
    leave_sandbox: bool = False
    extra_folders: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Answer:
    permission: Literal["allow", "ask", "deny"] | None
    """None leaves it to the agent's own rules."""
    reason: str = ""
    command: str | None = None
    """What runs in place of the original."""


class Adapter(Protocol):
    @property
    def REWRITE_APPROVES(self) -> bool:
        """A rewritten command runs without the agent's prompt, whatever the answer says."""

    def read(self, payload: Json, caller: Caller) -> Event:
        """Raises BadPayload."""

    def answer(self, event: Event, answer: Answer) -> Json | None:
        """What the hook prints for a shell call."""

    def greet(self, text: str) -> Json | None:
        """What it prints at session start, to put `text` before the model."""

    def sources(self, event: Event, caller: Caller) -> list[Source]:
        """The files that may hold the user's own rules for this agent."""


def take(holder: Json, key: str, kind: type, default: Any = None) -> Any:
    """`holder[key]`, which must be of this type, and present unless there is a default."""
    value = holder.get(key)
    if value is None and default is None:
        raise BadPayload(f"has no `{key}`")
    if value is None:
        return default
    if not isinstance(value, kind):
        raise BadPayload(f"has a `{key}` that is not {_TYPE_NAMES[kind]}")
    if isinstance(value, str) and not _is_text(value):
        raise BadPayload(f"has a NUL or invalid Unicode in `{key}`")
    return value


def take_folder(holder: Json, key: str, base: Path) -> Path:
    """The folder that `holder[key]` names from `base`, or else `base`."""
    return base / str(take(holder, key, str, ""))


def _is_text(value: str) -> bool:
    try:
        return b"\0" not in value.encode()
    except UnicodeEncodeError:
        return False
