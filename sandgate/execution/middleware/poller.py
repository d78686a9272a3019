"""Looks at a sandbox again and again while something runs in it, and sleeps while nothing does."""

import logging
import threading
import time
from collections.abc import Callable

from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.sessions.session import SandboxSession


class Poller:
    def __init__(self, session: SandboxSession, look: Callable[[], float], first: float) -> None:
        """`look` returns the seconds until the next look. The first comes `first` seconds after a `wake`."""
        self._session, self._look, self._first = session, look, first
        self._woken = threading.Event()
        self._stopped = False
        threads.start(self, self._run)

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()

    def _run(self) -> None:
        pause: float | None = None
        while not self._stopped:
            if self._woken.wait(pause):
                time.sleep(self._first)
                self._woken.clear()
            if self._stopped:
                return
            try:
                busy = self._session.busy()  # Asked first, so that the last look sees an empty sandbox.
                pause = self._look()
                pause = pause if busy else None
            except (OSError, SandgateError):
                pause = 1.0  # The sandbox is ending.
            except Exception:
                logging.exception("cannot watch session %s", self._session.id)
                pause = 1.0
