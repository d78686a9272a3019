"""What every agent's hook call comes down to."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sandgate.base.errors import SandgateError
from sandgate.hooks.process import AgentProcess
from sandgate.hooks.settings import Settings

Json = dict[str, Any]
Kind = Literal["start", "end", "prompt", "stop", "shell", "input", "file", "edited", "ran", "other"]
"""`start` and `end` are a conversation's, and `prompt` and `stop` a turn's. An interrupt sends no `stop`.

`shell` and `file` come before a tool runs. `edited` follows a file tool that writes, unless it was
refused, and `ran` a command whose answer was `awaited`. With `input`, the agent asks whether it may type
into the process that the earlier call `call` started.
"""
Access = Literal["read", "search", "list", "write"]
"""A search reads the files below a folder, and a listing only their names."""
_TYPE_NAMES = {str: "a string", dict: "an object", list: "a list", bool: "true or false"}
_SHELL_TOOL = re.compile(
    r"bash|monitor|(power|local_)?shell(_?tool|_command)?|exec_command|run_shell_command", re.IGNORECASE
)


class BadPayload(SandgateError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"the agent's hook input {fault}. Run `sandgate doctor`")


class Caller(NamedTuple):
    """Where the hook was started."""

    env: Mapping[str, str]
    cwd: Path
    home: Path
    process: AgentProcess | None = None
    entry: tuple[str, ...] = ()
    """The arguments that the agent's settings give the hook."""

    def values(self, *options: str) -> list[str]:
        """What the agent was given for these command-line options."""
        return self.process.values(*options) if self.process else []

    def has(self, *options: str) -> bool:
        return self.process is not None and self.process.has(*options)

    def folder(self, variable: str, default: Path) -> Path:
        value = self.env.get(variable, "")
        return Path(value) if os.path.isabs(value) else default


class FileCall(NamedTuple):
    """A call of one of the agent's own file tools."""

    tool: str
    access: Access
    paths: tuple[Path, ...]
    """Absolute, with links and `..` as the model wrote them, and as a tool might tidy them."""
    suffixes: tuple[str, ...] = ()
    """If given, a search reads only files whose names end in one of these."""
    guesses: bool = False
    """No file has that path, and the tool would look for another whose path ends like it."""


class Transcript(NamedTuple):
    """A file of JSON lines, in which the agent will write whether a call ran."""

    path: Path
    ran: Callable[[Json, set[str]], bool | None]
    """What an entry says of the call that has this id and these texts, if anything. It may add an id."""


class Notice(NamedTuple):
    """What Sandgate has to say at an event that it does not decide. An agent drops what it cannot show."""

    model: str = ""
    user: str = ""


@dataclass(frozen=True)
class HookEvent:
    kind: Kind
    conversation: str = ""
    cwd: Path = Path("/")
    project: Path = Path("/")
    project_named: bool = True
    """Otherwise `project` is only where this call runs, and the session knows better."""
    name: str = ""
    """What the agent calls this event."""
    command: str = ""
    tool_input: Json = field(default_factory=dict)
    call: str = ""
    """The agent's id for this tool call, if any. A file tool's call always has one, the same afterwards."""
    subagent: str = ""
    """Which of the conversation's subagents makes it, if the agent says."""
    file: FileCall | None = None
    """For `file` and `edited`."""
    failed: bool = False
    """The tool that `edited` follows reported an error. Not every agent sends `edited` then."""
    prompt: str = ""
    """What the user typed."""
    can_ask: bool = False
    """An `ask` either reaches the user or stops the command."""
    can_ask_with_rewrite: bool = True
    """After a yes, the rewritten command runs and not the original."""
    unattended: bool = False
    """There may be nobody to answer a prompt."""
    agent_stays: bool = False
    """The conversation has ended, as with `/clear`, and the same process goes on with another."""
    follows_cd: bool = False
    plan_mode: bool = False
    read_only: bool = False
    """The agent's settings let this call change nothing. As in plan mode, it runs as a read-only command."""
    background: bool = False
    """The agent goes on to other calls while this one runs."""
    leave_sandbox: bool = False
    only_allowed: bool = False
    """The agent refuses every command that changes something, unless one of its allow rules covers it."""
    allowed_unwrapped: bool = False
    """The agent's rules allow this command, and would not allow the routed form."""
    keeps_prompt: bool = False
    """The agent's own prompt is never skipped, since it is not known to run the rewritten command."""
    transcript: Transcript | None = None
    worktree: Path | None = None
    """The one that the agent confines this call to."""
    settings: Settings = field(default_factory=Settings)
    """Those that come from the payload or the agent's command line, not from a file."""


@dataclass(frozen=True)
class Answer:
    permission: Literal["allow", "ask", "deny"] | None
    """None leaves it to the agent's own rules."""
    reason: str = ""
    command: str | None = None
    """What runs in place of the original."""
    leave_own_sandbox: bool = False
    """It can only work outside the agent's own sandbox."""
    stands_alone: bool = False
    """Anything added to it would lose it the exemption from that sandbox."""
    shown: str = ""
    """A line for the user, where the agent can show one."""
    awaited: bool = False
    """The log waits to hear whether this call ran."""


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


def is_shell_tool(name: str, known: tuple[str, ...]) -> bool:
    """Whether `name` is among `known`. Another shell is refused, since the agent might ignore a rewrite."""
    if name not in known and _SHELL_TOOL.fullmatch(name):
        raise BadPayload(f"is for the tool `{name}`, and for this agent only `{known[0]}` can be routed")
    return name in known


def take_folder(holder: Json, key: str, base: Path) -> Path:
    """The folder that `holder[key]` names from `base`, or else `base`."""
    return base / str(take(holder, key, str, ""))


def _is_text(value: str) -> bool:
    try:
        return b"\0" not in value.encode()
    except UnicodeEncodeError:
        return False
