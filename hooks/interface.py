"""What an agent's module provides.

The daemon uses it to answer the hook, the installer to write the agent's files, and `sandgate doctor` to
check them. A module only describes: it returns data, and is handed an `Inspector` to look around with. So it
imports neither the daemon nor the installer, and neither of them needs to know which agent it has.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from sandgate.base.folders import Folders
from sandgate.hooks.files import File, JsonEntries, Site
from sandgate.hooks.protocol import Answer, Caller, HookEvent, Json, Notice
from sandgate.hooks.settings import SettingsSource
from sandgate.policy.agent_files import AgentFiles

Evidence = Literal["proof", "hint"] | None
"""Proof counts for more than the name of the calling process, and a hint for less."""


class Problem(NamedTuple):
    """Something that keeps an installed hook from running, or its answer from being followed."""

    detail: str
    fix: str
    certain: bool = True


class Inspector(Protocol):
    """What `sandgate doctor` lends an agent's module, to look for problems with."""

    folders: Folders
    env: Mapping[str, str]
    workspace: Path | None
    """The one that the user is in."""
    scratch: Path
    """A private folder, which is emptied afterwards."""

    def load(self, path: Path) -> Any:
        """A JSON settings file, or None if it cannot be read."""

    def read(self, path: Path) -> bytes:
        """Any file, or nothing if it cannot be read."""

    def output(self, argv: Sequence[str], env: Mapping[str, str]) -> str:
        """What a program prints in a scratch project, with `env` added to the user's environment."""

    def switches(self, paths: Iterable[Path], off: Mapping[str, object]) -> Iterator[Problem]:
        """`off` holds, by dotted name, the values that turn hooks off."""

    def variables(
        self, env: Mapping[str, Any], names: Iterable[str], place: object, effect: str = ...
    ) -> Iterator[Problem]:
        """Those among `names` that are switched on in `env`."""

    def other_hooks(
        self, paths: Iterable[Path], event: str, tool: str, sign: bytes = ...
    ) -> Iterator[Problem]:
        """Other hooks on the shell tool. The pattern `sign` matches the code of one that rewrites."""


class Agent(Protocol):
    TITLE: str
    PROGRAMS: tuple[str, ...]

    # Its hook protocol.

    REWRITE_APPROVES: bool
    """A rewritten command runs without the agent's prompt, whatever the answer says."""
    SHOWS_STDERR: bool
    """The model sees a failed hook's standard error. Otherwise the failure is also printed as a refusal."""
    OTHERS_RUN_ITS_HOOKS: bool

    def recognise(self, payload: Json, caller: Caller) -> Evidence:
        """Whether a call to another agent's hook comes from this one."""

    def read(self, payload: Json, caller: Caller) -> HookEvent:
        """Raises BadPayload."""

    def answer(self, event: HookEvent, answer: Answer) -> Json | None:
        """What the hook prints before a tool runs."""

    def tell(self, event: HookEvent, notice: Notice) -> Json | None:
        """What it prints at `start`, `prompt`, `edited` and `stop`. The model hears nothing at `stop`."""

    # Its own rules.

    def sources(self, event: HookEvent, caller: Caller) -> list[SettingsSource]:
        """The files that may hold the user's own rules for this agent."""

    def own_files(self, payload: Json, event: HookEvent, caller: Caller) -> AgentFiles:
        """What its commands expect to find of its own: skills, saved output and its shell's definitions."""

    # What the installer writes.

    READS_BOM: bool
    NEXT_STEP: str
    """What the user must still do before the hook runs, if anything."""

    def folder(self, env: Mapping[str, str], home: Path) -> Path:
        """The user's settings folder."""

    def hook_files(self, site: Site, folders: Folders) -> list[File]:
        """The hook, and the permissions that the routed form needs. The hook's own file comes first."""

    def mcp_file(self, site: Site, folders: Folders) -> File:
        """The entry that makes the agent start `sandgate mcp`."""

    def status_file(self, site: Site, folders: Folders) -> JsonEntries | None:
        """The entry that makes `sandgate status --line` its status line, if it has one."""

    # What `sandgate doctor` checks.

    def sample_call(self, command: str, cwd: Path, conversation: str) -> Json:
        """What the agent sends its hook before it runs `command`."""

    def read_answer(self, output: Json) -> Answer:
        """What the agent makes of the hook's output: the reverse of `answer`."""

    def problems(self, site: Site, inspector: Inspector) -> Iterator[Problem]:
        """What is wrong outside Sandgate's own entries, which the installer checks by itself."""
