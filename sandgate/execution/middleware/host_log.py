"""Notes, for each command's record, the hosts that it reached and those that it was refused.

Connections are served on many threads. One lock guards the running commands and the counts, and is not held
while a connection's owner is looked for.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from sandgate.base.errors import SandgateError
from sandgate.network import refusals
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

Owner = Callable[[], Sequence[Command] | None]
_MOST_HOSTS = 50
_MOST_LOOKUPS = 8
"""For one host between the starts of two commands, as finding an owner reads every process's sockets."""


class HostLog:
    def __init__(self, session: SandboxSession) -> None:
        self._session, self._lock = session, threading.Lock()
        self._running: list[Command] = []
        self._seen: Counter[tuple[str, bool]] = Counter()

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        with self._lock:
            self._running.append(command)
            self._seen.clear()
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(command)

    def add(self, host: str, by: Owner, *, refused: bool = False, grantable: bool = False) -> None:
        key = host, refused
        with self._lock:
            if key not in self._seen and sum(one == refused for _, one in self._seen) >= _MOST_HOSTS:
                return
            self._seen[key] += 1
            count = self._seen[key]
            lacking = [one for one in self._running if host not in (one.refused if refused else one.hosts)]
        if lacking and count <= _MOST_LOOKUPS:
            owners = by() or lacking
            with self._lock:
                for command in owners:
                    if refused:
                        command.refused |= {host}
                    else:
                        command.hosts |= {host}
                    command.hosts_grew()
        if grantable and count == 1:
            session = self._session
            with contextlib.suppress(SandgateError, OSError):  # The command is told all the same.
                refusals.add(
                    session.folders, refusals.RefusedHost(host, str(session.workspace.root), session.id)
                )
