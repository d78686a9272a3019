"""`[limits]`: caps on all that runs in one local sandbox. 0 lifts a cap."""

import os
from dataclasses import dataclass, field

from sandgate.config.schema import setting, smaller

_MACHINE_MB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
_CAP = setting(tightens=smaller, at_least=0, at_most=1 << 30)
_SMALLEST = {"memory_mb": 32, "processes": 8}
"""Below these, not even a shell starts."""


@dataclass(frozen=True)
class Limits:
    memory_mb: int = field(default=_MACHINE_MB * 4 // 5, metadata=_CAP)
    """Beyond it, the largest process is killed. The default is four fifths of the machine's memory."""
    processes: int = field(default=8192, metadata=setting(tightens=smaller, at_least=0, at_most=1 << 22))
    """Processes and threads together."""
    tmp_mb: int = field(default=8192, metadata=_CAP)
    """The size of each of /tmp, /var/tmp and /dev/shm, at most half of `memory_mb`, in new sandboxes."""

    def __post_init__(self) -> None:
        for name, least in _SMALLEST.items():
            if 0 < getattr(self, name) < least:
                raise ValueError(f"limits.{name} must be at least {least}, or 0 for no cap")

    @property
    def tmp_size_mb(self) -> int:
        """Temporary files take memory, and killing a process does not give it back."""
        return min(filter(None, (self.tmp_mb, self.memory_mb // 2)), default=0)
