"""The line of commands that wait for room at one provider. Only the first asks, so it is not flooded."""

import time
from collections.abc import Callable
from typing import TypeVar

from sandgate.backends.base import AtCapacity

T = TypeVar("T")
_LOOK_SECONDS = 0.1
_LONGEST_DELAY = 5


class CreationQueue:
    def __init__(self) -> None:
        self._line: list[object] = []
        self._moved = 0.0

    def waiting(self) -> bool:
        return bool(self._line)

    def wait(
        self, attempt: Callable[[], T], full: AtCapacity, patience: float, left: Callable[[float], bool]
    ) -> T:
        """Repeat `attempt` in turn. Raises `full` once the line has stood still for `patience` seconds.

        `left(seconds)` waits, and says whether the caller has gone, which raises it too.
        """
        place, since, delay = object(), time.monotonic(), _LOOK_SECONDS
        self._line.append(place)
        try:
            while time.monotonic() - max(since, self._moved) < patience and not left(delay):
                if self._line[0] is not place:
                    continue
                try:
                    result = attempt()
                except AtCapacity as error:
                    full, delay = error, min(2 * delay, _LONGEST_DELAY)
                else:
                    self._moved = time.monotonic()
                    return result
            raise full
        finally:
            self._line.remove(place)
