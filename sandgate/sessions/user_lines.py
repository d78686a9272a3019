"""What the user is told on screen. An agent folds a command's notes away, so the next hook answer says it."""

import threading

from sandgate.base import secrets
from sandgate.base.text import printable

_MOST_SHOWN, _MOST_KEPT = 3, 100


class UserLines:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: list[str] = []

    def add(self, line: str) -> None:
        with self._lock:
            if line not in self._lines and len(self._lines) < _MOST_KEPT:
                self._lines.append(line)

    def take(self) -> list[str]:
        with self._lock:
            lines, self._lines = self._lines, []
        shown = [printable(secrets.mask(f"Sandgate: {line}")) for line in lines[:_MOST_SHOWN]]
        if more := len(lines) - len(shown):
            shown[-1] += f" (and {more} more)"
        return shown
