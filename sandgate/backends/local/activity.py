"""Tells from the sandbox's /proc whether anything in it can still act."""

import os
import re

from sandgate.backends.local.processes import numbered
from sandgate.base import safefs

_INERT = re.compile(rb"^State:\t(?:Z |t (?s:.*)^TracerPid:\t1$)", re.M)
"""Dead, or held by the guest, which does that to an idle kernel. No signal or timer undoes either."""


def busy(processes: int) -> bool:
    pids = numbered(os.listdir(processes))
    if not pids:
        return False
    try:
        for pid in pids:
            with safefs.folder(f"{pid}/task", processes) as tasks:
                threads = os.listdir(tasks)
                states = (safefs.read(f"{thread}/status", tasks, limit=8192) for thread in threads)
                if not all(map(_INERT.search, states)) or os.listdir(tasks) != threads:
                    return True
    except OSError:
        return True
    return numbered(os.listdir(processes)) != pids  # One may have forked before it died.
