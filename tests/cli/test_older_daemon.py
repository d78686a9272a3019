"""After an upgrade, a daemon that is busy goes on serving."""

import sys

import pytest

from tests.world import wait_for

NEWER = "import sandgate; sandgate.__version__ = '99'; from sandgate.cli.main import main; main()"


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_newer_version_leaves_the_history_to_a_busy_daemon(world):
    def newer(*arguments):
        return world.run(sys.executable, "-c", NEWER, *arguments)

    with world.start(world.folders.executor, "--keep-alive", "-c", "touch started; read -r _") as server:
        wait_for((world.project / "started").exists)
        for name in ("log", "undo", "doctor"):
            refused = newer(name)
            assert refused.returncode == 1 and "still runs a command" in refused.stderr
        assert newer("status", "--line").stdout == "sandgate: on, upgrade waits\n"
        assert newer("stop", "--all").returncode == 0
        server.communicate()
    assert "touch started" in world.sandgate("log").stdout
