"""Starts every thread, so that each has a name, an owner and a logged failure.

The owner is the object whose end also ends the thread: it closes the socket that the thread reads, or sets
the flag that its loop tests. No thread keeps the process alive, since the daemon may die at any moment.
"""

from __future__ import annotations  # The remote guest uses this, on Python 3.9 or later.

import logging
import threading
from collections.abc import Callable


def start(owner: object, work: Callable[..., object], *arguments: object) -> threading.Thread:
    """Run `work(*arguments)` in a thread named for both, such as `Acceptor.run`."""
    return _launch(threading.Thread(target=_run, args=(work, arguments)), owner, work)


def later(owner: object, seconds: float, work: Callable[..., object], *arguments: object) -> threading.Timer:
    """As `start`, after a delay during which the owner can cancel it."""
    timer = threading.Timer(seconds, _run, (work, arguments))
    _launch(timer, owner, work)
    return timer


def _launch(thread: threading.Thread, owner: object, work: Callable[..., object]) -> threading.Thread:
    names = (type(owner).__name__, getattr(work, "__name__", "work"))
    thread.name, thread.daemon = ".".join(name.lstrip("_") for name in names), True
    thread.start()
    return thread


def _run(work: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        work(*arguments)
    except Exception:
        logging.exception("thread %s failed", threading.current_thread().name)
