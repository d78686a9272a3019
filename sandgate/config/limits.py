"""`[limits]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    tmp_mb: int = 8192
