"""The limits and priority that a local command would inherit from its caller."""

import _socket
import os
import resource

from sandgate import thin
from sandgate.protocol.start import InheritedLimits

# Not the number of processes, which [limits] sets.
_NAMES = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "STACK")
_OWN = {(kind := getattr(resource, f"RLIMIT_{name}")): resource.getrlimit(kind) for name in _NAMES}
_OWN_NICE = os.getpriority(os.PRIO_PROCESS, 0)


def of(client: _socket.socket) -> InheritedLimits | None:
    """What differs from the daemon's, which the guest has. Mostly nothing does."""
    pid = thin.peer_pid(client)
    try:
        nice = os.getpriority(os.PRIO_PROCESS, pid) - _OWN_NICE
        limits = {kind: pair for kind, own in _OWN.items() if (pair := resource.prlimit(pid, kind)) != own}
    except OSError:
        return None  # It has gone, or runs with another group's rights.
    # The daemon has raised its soft limit on open files, so that differs from nearly every caller's.
    if limits.get(resource.RLIMIT_NOFILE, (0, 0))[1] == _OWN[resource.RLIMIT_NOFILE][1]:
        del limits[resource.RLIMIT_NOFILE]
    if nice <= 0 and not limits:
        return None
    # Nothing inside may raise its priority or a hard limit.
    held = [[kind, *(_least(one, _OWN[kind][1]) for one in pair)] for kind, pair in limits.items()]
    return InheritedLimits(nice=max(nice, 0), limits=held)


def _least(*limits: int) -> int:
    return min((one for one in limits if one != resource.RLIM_INFINITY), default=resource.RLIM_INFINITY)
