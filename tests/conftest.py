import sys

import pytest

from sandgate.backends.local import supervisor
from tests.world import World


@pytest.fixture
def world(request, tmp_path):
    made = World(tmp_path.resolve())
    if request.node.get_closest_marker("sandbox") and sys.platform == "linux":
        made.use_compiled_loop()
    yield made
    made.close()


@pytest.fixture(params=["python", pytest.param("launcher", marks=pytest.mark.slow)])
def either_client(request, world):
    """Runs a test with the Python clients, and again with the compiled launcher under the sanitizers."""
    if request.param == "launcher":
        world.use_launcher(sanitized=True)
    return request.param


@pytest.fixture(params=["python", "compiled"])
def either_loop(request, world):
    """Runs a sandbox test without the supervisor's compiled loop too. It must come before any sandbox."""
    if request.param == "python":
        supervisor.library(world.folders).unlink()
    return request.param
