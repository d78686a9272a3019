import pytest

SETTLED = '[network]\nallow = []\n[remote.container]\nengine = "/nonexistent"\n'
"""With this config, an install asks no registry, and none of this machine's container engines."""


@pytest.fixture
def user(world):
    world.configure(SETTLED)
    return world
