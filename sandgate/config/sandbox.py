"""`[sandbox]`: where commands run, and what they can see."""

import os
import typing
from dataclasses import dataclass, field
from typing import Literal

from sandgate.config.schema import always, ordered, setting, smaller

BackendName = Literal["local", "container", "e2b", "cube", "daytona", "execd"]
BACKEND_NAMES: tuple[str, ...] = typing.get_args(BackendName)


@dataclass(frozen=True)
class SandboxSettings:
    backend: BackendName = "local"
    idle_minutes: float = field(default=30, metadata=setting(at_least=0.001))
    read: tuple[str, ...] = ()
    """Folders and files outside the workspace that are shown read-only."""
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = field(default=(), metadata=setting(tightens=always))
    """Workspace files that cannot be read inside, as gitignore patterns."""
    pass_env: tuple[str, ...] = ()
    """Variables that go in although they look secret."""
    copy_mb: int = field(default=2048, metadata=setting(tightens=smaller, at_least=1))
    """The largest workspace that `--copy` copies, and the most that one `--get` brings back."""
    pip_index: str = ""
    supervisor: bool = field(default=True, metadata=setting(tightens=ordered(False, True)))
    """Learn from the kernel which command wrote what. It takes effect when a sandbox starts."""

    def __post_init__(self) -> None:
        for path in self.read + self.write:
            if not os.path.isabs(path) and not path.startswith("~/"):
                raise ValueError(f"sandbox.read and sandbox.write take paths from / or ~/, not {path!r}")
