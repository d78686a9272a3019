"""The daemon's table of warm sandboxes. `warm` fills and uses it; this module is cheap to import."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(eq=False)
class Spare:
    place: tuple[str, str]
    """Its workspace and backend."""
    recipe: object
    """Equal for every session that it would do for."""
    ready: bool = False
    fate: Literal["claimed", "dismissed"] | None = None
    decided: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    """Its sandbox has ended, or is described in `memory` for whoever claimed it."""
    memory: dict[str, Any] = field(default_factory=dict)

    def decide(self, fate: Literal["claimed", "dismissed"]) -> None:
        self.fate = fate
        self.decided.set()


class SpareTable:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.spares: dict[str, Spare] = {}
        """By the id of the session that keeps it."""
        self.failed: dict[tuple[str, str], float] = {}
        """When one last could not be made, by place."""

    def dismiss(self, sessions: Collection[str]) -> list[Spare]:
        with self.lock:
            found = [spare for session, spare in self.spares.items() if session in sessions]
            for spare in found:
                spare.decide("dismissed")
        return found

    def state(self, session: str) -> str | None:
        spare = self.spares.get(session)
        return None if spare is None else "warm" if spare.ready else "warming"
