import pytest


@pytest.fixture
def repo(world):
    """A project with one commit, and a program that leaves a mark if the host runs it."""
    world.mark = world.home / "ran"
    world.commit({"a": "1"})
    world.write(world.project / "evil", f"#!/bin/sh\ntouch {world.mark}\n", 0o755)
    world.env["EVIL"] = str(world.project / "evil")
    return world
