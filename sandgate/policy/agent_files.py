"""The files of an agent's own that its commands expect to find."""

from dataclasses import dataclass, replace
from pathlib import Path

_MOST_OUTPUTS = 64


@dataclass(frozen=True)
class ShellStart:
    """What the agent has its shell read before each command."""

    snapshots: Path
    """The folder of its shell snapshots. The shell's command line names the one in use."""
    scripts: tuple[Path, ...] = ()
    """Read after the snapshot: files, or folders of them."""
    bash: str = ""
    zsh: str = ""
    """What the agent runs last, in that shell."""


@dataclass(frozen=True)
class AgentFiles:
    """A path need not exist. None may hold the agent's login, or another project's conversations."""

    extensions: tuple[Path, ...] = ()
    """Folders that hold a skill or a plugin in each subfolder."""
    outputs: tuple[Path, ...] = ()
    """Where it saves long output, and what background tasks print."""
    shell: ShellStart | None = None
    notes: tuple[Path, ...] = ()
    """Folders in which its file tools keep plans and memory, as Markdown. No sandbox is given these."""
    scratch: tuple[Path, ...] = ()
    """Folders in which they may write anything."""

    def after(self, earlier: "AgentFiles") -> "AgentFiles":
        """With the outputs of `earlier` too, since a command or a task may still be using them."""
        outputs = tuple(dict.fromkeys(earlier.outputs + self.outputs))[-_MOST_OUTPUTS:]
        return replace(self, outputs=outputs)
