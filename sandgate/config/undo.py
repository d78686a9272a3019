"""`[undo]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Undo:
    enabled: bool = True
