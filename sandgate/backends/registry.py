"""The backends by name."""

import pkgutil

from sandgate.backends.base import Start

# Imported when chosen: an SDK takes up to a second to load.
_BACKENDS = {
    "local": "sandgate.backends.local.sandbox:LocalSandbox",
}


def starter(name: str) -> Start:
    start: Start = pkgutil.resolve_name(_BACKENDS[name])
    return start
