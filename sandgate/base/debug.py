"""The daemon's loggers for following one call. They are disabled unless a caller asks: see daemon/debug.py.

Pass commands and other text as they are, not as `%r`: secrets are masked by their shape.
"""

import contextlib
import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

log = logging.getLogger("sandgate.daemon")
log.propagate = False  # The daemon's own log masks nothing.
guest = log.getChild("guest")
"""What the guest reports. It cannot reach the file itself."""


def timed(owner: object, step: AbstractContextManager[None]) -> AbstractContextManager[None]:
    """`step`, with the time that entering it and leaving it take logged under its owner's name."""
    return _timed(type(owner).__name__, step) if log.isEnabledFor(logging.DEBUG) else step


@contextlib.contextmanager
def _timed(name: str, step: AbstractContextManager[None]) -> Iterator[None]:
    phase, began = "before", time.monotonic()
    try:
        with step:
            log.debug("middleware %s before: %.1f ms", name, (time.monotonic() - began) * 1000)
            try:
                yield
            finally:
                phase, began = "after", time.monotonic()
    finally:
        failed = ", and it stopped the command" if phase == "before" else ""
        log.debug("middleware %s %s: %.1f ms%s", name, phase, (time.monotonic() - began) * 1000, failed)
