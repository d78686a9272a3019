"""Claims what a remote sandbox's sync writes on the host, as the supervisor does for a local one.

The sandbox does not say which of its processes made a change, so a path is claimed for all the commands that
are running there. Syncs of one sandbox take turns; a timeline may ask `writing` at any moment.
"""

import contextlib
from collections.abc import Iterator

from sandgate.base import safefs
from sandgate.protocol import claims
from sandgate.undo.timeline import ActiveRun, Timeline


class SyncClaims:
    def __init__(self) -> None:
        self.runs: dict[ActiveRun, Timeline] = {}
        self._writing: list[tuple[str, str]] = []

    @contextlib.contextmanager
    def claimed(self, path: str) -> Iterator[None]:
        """The block changes `path`, which is absolute."""
        runs, found = self.runs.copy(), claims.stamp_at(path)
        self._writing = [(run.token, path) for run in runs]
        try:
            for run, timeline in runs.items():
                # On a full disk, deleting must still work. The change is then kept as nobody's.
                with contextlib.suppress(OSError), safefs.closing(timeline.claims.appender()) as fd:
                    claims.append(fd, claims.line(run.token, path, found))
            yield
        finally:
            self._writing = []

    def writing(self) -> list[tuple[str, str]]:
        return self._writing

    def lingering(self) -> bool:
        """What is left running there changes the host only as part of a command."""
        return False

    def mapped(self) -> list[str]:
        return []

    def command_ended(self) -> bool:
        return False

    def close(self) -> None:
        self.runs = {}
