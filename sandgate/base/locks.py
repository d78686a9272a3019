"""One lock for each key, so that work on one workspace or session never waits for another."""

import threading
import weakref
from collections.abc import Hashable


class KeyedLocks:
    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, threading.RLock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def __getitem__(self, key: Hashable) -> "threading.RLock":
        """A re-entrant lock. It is forgotten once nobody holds it, waits for it or refers to it."""
        with self._lock:
            lock = self._locks.get(key)
            if lock is None:
                lock = self._locks[key] = threading.RLock()
            return lock
