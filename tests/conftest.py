import pytest

from tests.world import World


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path.resolve())
    yield made
    made.close()


@pytest.fixture(params=["python", pytest.param("launcher", marks=pytest.mark.slow)])
def either_client(request, world):
    """Runs a test with the Python clients, and again with the compiled launcher under the sanitizers."""
    if request.param == "launcher":
        world.use_launcher(sanitized=True)
    return request.param
