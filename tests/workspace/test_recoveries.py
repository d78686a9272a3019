import threading
from pathlib import Path

import pytest

from sandgate.workspace.locate import Workspace
from sandgate.workspace.recoveries import Recoveries

RELATED = [
    Workspace(Path("/code/a")),
    Workspace(Path("/code/a/nested")),
    Workspace(Path("/code")),
    Workspace(Path("/worktree"), Path("/code/a/.git/worktrees/w"), Path("/code/a/.git")),
]


@pytest.mark.parametrize("workspace", RELATED)
def test_a_failed_recovery_stops_every_workspace_that_it_touches_until_it_succeeds(workspace):
    recoveries, faults = Recoveries(), [OSError("the disk is full")]

    def work():
        if faults:
            raise faults[0]

    recoveries.add(["/code/a"], work)
    recoveries.wait(Workspace(Path("/code/ab")))
    recoveries.wait_at(Path("/code"))
    with pytest.raises(OSError, match="full"):
        recoveries.wait(workspace)
    with pytest.raises(OSError, match="full"):
        recoveries.wait_at(Path("/code/a/src"))
    faults.clear()
    recoveries.wait(workspace)
    assert not recoveries.pending()


def test_recoveries_of_one_workspace_run_once_and_in_order_while_another_passes():
    recoveries, proceed, done = Recoveries(), threading.Event(), []
    recoveries.add(["/a", "/shared"], lambda: (proceed.wait(), done.append("first")))
    recoveries.add(["/a"], lambda: done.append("second"))
    recoveries.add(["/b", "/shared"], lambda: done.append("other"))
    recoveries.start()
    recoveries.wait(Workspace(Path("/b")))
    assert done == ["other"]
    proceed.set()
    recoveries.wait(Workspace(Path("/a")))
    assert done == ["other", "first", "second"]
