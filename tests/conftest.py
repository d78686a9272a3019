import pytest

from tests.world import World


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path.resolve())
    yield made
    made.close()
