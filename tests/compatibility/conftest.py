import json
import shutil

import pytest

from tests.compatibility import archive


@pytest.fixture(params=sorted(archive.RELEASES.glob("[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    """The folder of each release in turn."""
    return request.param


@pytest.fixture
def upgraded(world, release):
    """Gives `world` the files that the named scenario left, and returns it."""

    def unpack(scenario):
        file = release / f"{scenario.__name__}.toml"
        if not file.exists():
            pytest.skip(f"the scenario is newer than {release.name}")
        shutil.rmtree(world.project / ".git")
        archive.unpack(file, world.root)
        world.told = json.loads((world.root / "told.json").read_text())
        return world

    yield unpack
    archive.published(world.root).unlink(missing_ok=True)
