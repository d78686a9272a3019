"""Decides which of a session's commands shows a note.

A note is queued with its suspects: the command that caused it or, where that is not known, all that were
running. It is shown once, after the first suspect that fails or else after the youngest, so a server that
has run for hours holds back nobody else's note. With no suspect, the next command to end shows it.
One lock guards the queue, and nothing is called while it is held.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from sandgate.sessions.command import Command

_MOST_CAUSES = 1000


class _Queued(NamedTuple):
    message: str
    cause: str | None
    suspects: list[Command]
    """Oldest first."""


class Notes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[Command] = []
        self._queue: list[_Queued] = []
        self._causes: set[str] = set()

    def begin(self, command: Command) -> None:
        """It is a suspect from now until `take`."""
        with self._lock:
            self._running.append(command)

    def others(self, command: Command) -> list[Command]:
        with self._lock:
            return [one for one in self._running if one is not command]

    def add(self, message: str, once: str | None, by: Sequence[Command] | None) -> bool:
        """Returns whether it was queued."""
        with self._lock:
            suspects = [one for one in self._running if by is None or one in by]
            if once is not None:
                if not self._is_news(once, suspects):
                    return False
                self._causes.add(once)
            self._queue.append(_Queued(message, once, suspects))
            return True

    def take(self, command: Command) -> list[str]:
        """What to show after this command, which has ended."""
        with self._lock:
            if command in self._running:
                self._running.remove(command)
            shown, queue, self._queue = [], self._queue, []
            for note in queue:
                suspected = command in note.suspects
                if (
                    not note.suspects
                    or note.suspects[-1] is command
                    or (suspected and command.outcome.status)
                ):
                    shown.append(note.message)
                    continue
                if suspected:
                    note.suspects.remove(command)
                self._queue.append(note)
            return shown

    def _is_news(self, cause: str, suspects: list[Command]) -> bool:
        if cause not in self._causes:
            return len(self._causes) < _MOST_CAUSES
        # A note that still waits for another command has told nobody yet.
        waiting = [note.suspects for note in self._queue if note.cause == cause]
        return bool(waiting and suspects) and all(held and suspects[-1] not in held for held in waiting)
