"""`[routing]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Routing:
    only: tuple[str, ...] = ()
