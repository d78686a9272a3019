"""What the sessions of one daemon share, because it belongs to a workspace and not to any one of them."""

from sandgate.base.watch import Watchers
from sandgate.control.open_guards import OpenGuards
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.workspace.recoveries import Recoveries


class Workspaces:
    def __init__(self) -> None:
        self.watchers = Watchers()
        self.guards = OpenGuards(self.watchers)
        self.timelines = OpenTimelines(self.watchers)
        self.recoveries = Recoveries()
