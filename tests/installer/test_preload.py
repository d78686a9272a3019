import sys

import pytest

from sandgate.installer import preload


def imported(world):
    result = world.run(sys.executable, "-IS", "-Ximporttime", world.folders.executor, "--version")
    assert result.stdout.startswith("sandbox_exec ")
    return "sandgate.thin" in result.stderr


@pytest.mark.parametrize("damage", [b"", b"not compiled code"])
def test_the_launcher_imports_nothing_of_ours_unless_its_cache_is_damaged(world, damage):
    assert not imported(world)
    next(preload.folder(world.folders).glob("sandgate.sandbox_exec.*")).write_bytes(damage)
    assert imported(world)
