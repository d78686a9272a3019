"""`[remote]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remote:
    pass
