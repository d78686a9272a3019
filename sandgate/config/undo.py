"""`[undo]`: what the history covers, and how much of it is kept."""

from dataclasses import dataclass, field

from sandgate.config.schema import always, ordered, setting


@dataclass(frozen=True)
class Undo:
    enabled: bool = field(default=True, metadata=setting(tightens=ordered(False, True)))
    """With false, commands are still contained and logged, but cannot be undone."""
    skip: tuple[str, ...] = ("node_modules",)
    """Folders to leave out, as glob patterns for a name or a path."""
    markers: tuple[str, ...] = ("CACHEDIR.TAG", "pyvenv.cfg")
    """A folder that holds a file of such a name when it is first seen is left out."""
    keep: tuple[str, ...] = field(default=(), metadata=setting(tightens=always))
    """Folders to cover in spite of `skip`, `markers` and the limits, as glob patterns."""
    max_file_mb: float = field(default=1024, metadata=setting(at_least=0.001))
    """Larger files are left out, except in `.git`."""
    max_files: int = field(default=1_000_000, metadata=setting(at_least=1))
    """The most files to cover. Ignored ones leave first; commands are refused if the rest are more."""
    max_workspace_mb: float = field(default=10_240, metadata=setting(at_least=0.001))
    """The same for the size of all covered files."""
    max_history_mb: float = field(default=5120, metadata=setting(at_least=0.001))
    """Room for one workspace's earlier versions. The oldest go first, but never the last hour's."""
    max_days: float = field(default=14, metadata=setting(at_least=0))
    """Older records are dropped. The last hour's are always kept."""
