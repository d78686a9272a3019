"""The backends by name."""

import pkgutil

from sandgate.backends.base import Start

_REMOTE = "sandgate.backends.remote.sandbox:RemoteSandbox"
"""One driver for all the providers in `remote.provider.KINDS`."""
# Imported when chosen: an SDK takes up to a second to load.
_BACKENDS = {
    "local": "sandgate.backends.local.sandbox:LocalSandbox",
    **dict.fromkeys(("container", "e2b", "cube", "daytona", "execd"), _REMOTE),
}


def starter(name: str) -> Start:
    start: Start = pkgutil.resolve_name(_BACKENDS[name])
    return start
