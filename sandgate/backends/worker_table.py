"""The daemon's provider workers. `remote.gateway` starts and uses them; this module is cheap to import."""

import socket
from collections.abc import Hashable

from sandgate.base.locks import KeyedLocks


class WorkerTable:
    def __init__(self) -> None:
        self.controls: dict[Hashable, socket.socket] = {}
        """By provider settings. A worker leaves when its socket closes, as it does with the daemon."""
        self.locks = KeyedLocks()
