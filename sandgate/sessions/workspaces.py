"""What the sessions of one daemon share: all that is open for a workspace, and the providers' workers."""

import collections

from sandgate.backends.worker_table import WorkerTable
from sandgate.base.watch import Watchers
from sandgate.control.open_guards import OpenGuards
from sandgate.sessions.creation_queue import CreationQueue
from sandgate.sessions.spares import SpareTable
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.workspace.recoveries import Recoveries


class Workspaces:
    def __init__(self) -> None:
        self.watchers = Watchers()
        self.guards = OpenGuards(self.watchers)
        self.timelines = OpenTimelines(self.watchers)
        self.workers = WorkerTable()
        self.spares = SpareTable()
        self.queues: dict[str, CreationQueue] = collections.defaultdict(CreationQueue)
        """By backend."""
        self.recoveries = Recoveries()
