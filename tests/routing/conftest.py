import pytest

from tests.routing.scene import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path.resolve() / "home")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One scene for the tests that change nothing in it."""
    return Scene(tmp_path_factory.mktemp("routing").resolve() / "home")
