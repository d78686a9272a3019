import pytest


@pytest.fixture
def remote(world):
    """A bare repository outside the workspace. Gives a function that tells whether a push has reached it."""
    path = world.home / "remote.git"
    world.git("init", "-q", "--bare", path)
    world.commit({"notes.txt": "first line\n"})
    world.git("remote", "add", "origin", path)

    def pushed():
        return bool(world.git("ls-remote", path))

    return pushed
