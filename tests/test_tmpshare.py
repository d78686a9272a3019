import os
import shutil
import socket
import time
import uuid
from pathlib import Path

import pytest

pytestmark = pytest.mark.sandbox


@pytest.fixture
def spot():
    """A name directly under the real /tmp, which nothing else uses."""
    path = Path("/tmp", f"sandgate-test-{uuid.uuid4().hex}x")
    yield path
    for made in Path("/tmp").glob(f"{path.name}*"):
        shutil.rmtree(made) if made.is_dir() and not made.is_symlink() else made.unlink()


def test_a_file_goes_back_and_forth(world, spot):
    world.sh("true")
    spot.write_text("from the agent\n")
    result = world.sh(f"cat {spot}; echo from the command >> {spot}")
    assert (result.stdout, result.stderr) == ("from the agent\n", "")
    assert spot.read_text() == "from the agent\nfrom the command\n"
    spot.write_text("edited\n")
    world.write(world.project / "unnamed.sh", f"cat {spot}")
    assert world.sh("sh unnamed.sh").stdout == "edited\n"


def test_trees_globs_and_relative_names_come_in(world, spot):
    world.sh("true")
    world.write(spot / "deep/a.txt", "a")
    Path(f"{spot}.log").write_text("b")
    Path(f"{spot}.py").write_text("c")
    assert world.sh(f"cd {spot} && cat deep/a.txt && echo d > made").stdout == "a"
    assert (spot / "made").read_text() == "d\n"
    assert world.sh(f"cat {spot}*.log; cd /tmp; cat {spot.name}.py").stdout == "bc"


def test_what_a_command_makes_is_published_but_is_no_program_link_or_repository(world, spot):
    world.write(
        world.project / "make.sh",
        f"mkdir -p {spot}/out {spot}-cache; cd {spot}; echo x > out/tool; chmod +x out/tool; ln -s /etc link;"
        f"git init -q; echo x > {spot}-cache/code",
    )
    assert world.sh("sh make.sh").stderr == ""
    assert sorted(path.name for path in spot.rglob("*")) == ["out", "tool"]
    assert not os.access(spot / "out/tool", os.X_OK)
    assert not Path(f"{spot}-cache").exists()
    assert world.sh(f"test -x {spot}/out/tool && rm {spot}/out/tool").returncode == 0
    assert not (spot / "out/tool").exists()


def test_a_later_sandbox_may_replace_what_an_earlier_one_published(world, spot):
    world.exec("-c", f"echo one > {spot}")
    assert world.exec("-c", f"cat {spot}; echo two > {spot}").stdout == "one\n"
    assert spot.read_text() == "two\n"


def test_older_files_are_neither_shown_nor_harmed(world, spot):
    world.write(spot / "state", "theirs")
    Path(f"{spot}.txt").write_text("theirs")
    time.sleep(0.02)
    result = world.sh(f"cat {spot}.txt")
    assert result.stdout == ""
    assert f"sandgate allow {spot}.txt" in result.stderr
    result = world.sh(f"mkdir -p {spot}; echo ours | tee {spot}.txt {spot}/state {spot}/new")
    assert f"{spot}/new stays in the sandbox" in result.stderr
    assert Path(f"{spot}.txt").read_text() == (spot / "state").read_text() == "theirs"
    assert not (spot / "new").exists()


def test_a_glob_does_not_carry_damage_to_another_programs_new_file(world, spot):
    world.sh("true")
    spot.write_text("theirs")
    world.sh(f'for f in {spot}*; do echo spoilt > "$f"; done')
    world.sh(f"rm {spot}")
    assert spot.read_text() == "theirs"


def test_links_on_either_side_lead_nowhere(world, spot):
    world.sh("true")
    secret = world.write(world.home / ".ssh/key", "secret")
    spot.symlink_to(secret)
    Path(f"{spot}.d").symlink_to(secret.parent)
    assert world.sh(f"cat {spot} {spot}.d/key {secret}").stdout == ""
    world.sh(f"mkdir {spot}.d; echo x | tee {spot} {spot}.d/key {spot}.d/new")
    assert [(path.name, path.read_text()) for path in secret.parent.iterdir()] == [("key", "secret")]


def test_host_sockets_are_unreachable_whether_older_or_newer(world, spot):
    with socket.socket(socket.AF_UNIX) as older, socket.socket(socket.AF_UNIX) as newer:
        older.bind(f"{spot}.old")
        older.listen()
        world.sh("true")
        newer.bind(f"{spot}.new")
        newer.listen()
        for path in (f"{spot}.old", f"{spot}.new"):
            result = world.sh(
                f"python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
            )
            assert "FileNotFoundError" in result.stderr
