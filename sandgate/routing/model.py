"""What routing is given, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from sandgate.config import Config
from sandgate.git.remotes import GitSettings
from sandgate.grants import Grant
from sandgate.shell.scan import Call
from sandgate.workspace.locate import Workspace

Verdict = Literal["host", "sandbox", "ask", "deny"]
STEERED = ". Project files may steer it, so project code may run outside the sandbox"
STANDALONE = ". It uses no project file that it does not name"
"""The reason for a prompt ends with one of these two."""


class View(Protocol):
    """How a session's sandbox relates to the host. Paths are absolute and already free of links."""

    shares_files: bool
    """The sandbox has the workspace itself, not a copy."""

    def writable(self, path: str) -> bool:
        """Whether any sandbox of this user, now or earlier, could have written `path` on the host."""

    def differs_inside(self, program: str) -> bool:
        """Whether the sandbox may find another program of this name than the host does."""

    def busy(self) -> bool:
        """Whether a sandbox process that can write to the workspace is alive."""

    @property
    def has_gateway(self) -> bool:
        """Whether the sandbox's connections pass through the daemon, which can add logins to them."""

    @property
    def has_gh(self) -> bool:
        """Whether the sandbox is known to have gh, if the host has."""

    @property
    def removes_mounts(self) -> bool:
        """Whether a command can remove a worktree that the sandbox has as a mount."""

    def git_settings(self, repository: Workspace) -> GitSettings:
        """The user's own, less whatever a sandbox changed."""

    def git_changes(self, folder: Path) -> Sequence[str]:
        """The remotes, hooks and the like that a sandbox changed in the repository at `folder`."""


class FileRule(NamedTuple):
    """One of the agent's rules about files, such as `Read(./.env)`."""

    tool: str
    pattern: str


@dataclass(frozen=True)
class AgentRules:
    """The agent's own shell rules, as the text inside `Bash(...)`. `*` stands for a bare `Bash`."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny_files: tuple[FileRule, ...] = ()
    ask_files: tuple[FileRule, ...] = ()


@dataclass(frozen=True)
class Context:
    cwd: Path
    home: Path
    workspace: Path
    env: Mapping[str, str]
    config: Config
    view: View
    executor: Path
    session: str
    """The id that follows `--routed`."""
    agent_rules: AgentRules = field(default_factory=AgentRules)
    follows_cd: bool = False
    """The agent starts its next call where this one's shell ended."""
    leave_sandbox: bool = False
    """The call asks to run unsandboxed, as `dangerouslyDisableSandbox` does."""
    read_only: bool = False
    """The call may change nothing, so it is routed to a read-only command."""
    background: bool = False
    """The agent goes on to other calls while this one runs."""
    carry: Callable[[str], str] = str
    """Gives the text that stands for a command in the routed form: as a rule, the command itself."""
    grants: tuple[Grant, ...] = ()
    """Those that the session has already."""
    offer: str = "ID"
    """The id that follows `--grant`, if the call needs any."""
    has_npm_login: Callable[[], bool] = lambda: False
    would_open: Callable[[Grant], bool] = lambda _: False
    """Whether a host or a path is closed, and a prompt may offer to open it."""
    describe_held: Callable[[Sequence[str]], str] = lambda _: ""
    """What applying these held changes would do."""
    attended: bool = False
    """A user is there to answer a prompt, which shows the rewritten command."""
    earlier: tuple[Call, ...] = ()
    """For a finder of needs: the calls that stand before the one that it is given."""
    needs: tuple["Need", ...] = ()
    """Routing sets it, once it knows what the parts that go inside will need."""
    asks_for_host: bool = False
    """Routing sets it, once it knows that another part does."""

    @property
    def adds_logins(self) -> bool:
        return self.view.has_gateway and self.config.network.mode != "off"

    @property
    def runs_gh(self) -> bool:
        return self.adds_logins and self.view.has_gh


@dataclass(frozen=True)
class Need:
    """What one call needs to do its work inside."""

    call: Call
    grants: tuple[Grant, ...]
    effect: str
    """Completes "it would ..." in the prompt, and names all that the grants allow."""
    asks: bool = True
    by_rule: bool = True
    """An allow rule of the agent's, or an approved prefix, that matches the call's words settles it."""
    note: str = ""
    """What the agent is told after the command, once in a session."""


@dataclass(frozen=True)
class ExplainedPart:
    """One simple command, as `sandgate explain` shows it."""

    text: str
    verdict: Verdict
    rule: str


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    command: str | None = None
    """What runs in place of the original, or None to leave it as it is."""
    approved: bool = False
    """No prompt is needed: for `ask`, an allow rule of the agent's has settled it. Otherwise the agent's own
    rules decide a `host` or `sandbox` verdict."""
    outside: tuple[tuple[str, ...], ...] = ()
    """For `ask`: the words of each command that asks. Empty if they are not all known."""
    parts: tuple[ExplainedPart, ...] = ()
    needs: tuple[Need, ...] = ()
    """Their grants go to the routed parts of `command`."""


class Unproven(Exception):
    """Why a command may not run on the host unasked. The message completes "sandboxed, because ..."."""
