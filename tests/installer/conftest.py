import pytest


@pytest.fixture
def user(world):
    """A world whose allowed hosts are settled, so that an install asks no registry."""
    world.configure("[network]\nallow = []\n")
    return world
