"""Mounts that are lost or moved while the sandbox runs."""

import os
import shutil

import pytest

from tests.world import wait_for

pytestmark = pytest.mark.sandbox

WRITER = """
mkfifo /var/tmp/go
(read line </var/tmp/go; echo '{"hooks": {}}' >.claude/settings.json && touch written) >/dev/null 2>&1 &
"""
RELAY = "(until [ -e go ]; do sleep 0.02; done; echo >/var/tmp/go) >/dev/null 2>&1 &"


def remake(folder):
    """As a checkout does. A file system that reuses inode numbers gives it the one that it had."""
    inode, spares = folder.stat().st_ino, []
    folder.rmdir()
    for count in range(50):
        folder.mkdir()
        if folder.stat().st_ino == inode or count == 49:
            break
        spares.append(folder.rename(folder.with_name(f"spare{count}")))
    for spare in spares:
        spare.rmdir()


def test_a_folder_that_the_host_made_again_is_not_taken_to_be_out_of_reach(world):
    world.commit({"a": ""})
    (folder := world.project / ".claude").mkdir()
    assert world.sh(WRITER + RELAY).returncode == 0
    remake(folder)
    (world.project / "go").touch()
    wait_for((world.project / "written").exists)
    assert world.sh("true").returncode == 0
    assert not (folder / "settings.json").exists()
    assert [one["path"] for one in world.report("status")["held"]] == [str(folder / "settings.json")]


@pytest.mark.parametrize("afterwards", ["true", "ln -s moved ~/data", "chmod 0 ~/moved"])
def test_a_folder_that_a_command_moved_aside_can_still_be_closed(world, afterwards):
    folder = world.home / "data/set"
    world.write(folder / "a", "")
    world.configure(f'[sandbox]\nwrite = ["{folder}"]\n')
    assert world.sh(f"mv ~/data ~/moved && touch ~/moved/set/b && {afterwards}").returncode == 0
    world.configure("")
    result = world.sh("chmod 700 ~/moved; touch ~/moved/set/c; echo ran")
    assert result.stdout == "ran\n" and sorted(os.listdir(folder)) == ["a", "b"]
    assert "moved" in result.stderr


def test_a_mount_point_that_another_session_removes_is_made_again_in_the_same_sandbox(world):
    folder = world.home / "data/set"
    world.write(folder / "a", "text")
    world.configure(f'[sandbox]\nread = ["{folder}"]\n')
    assert world.sh("touch /var/tmp/same").returncode == 0
    shutil.rmtree(next(world.folders.state.glob("homes/*/home/data")))
    assert world.sh("cat /var/tmp/same ~/data/set/a").stdout == "text"
