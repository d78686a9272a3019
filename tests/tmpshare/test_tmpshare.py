import os
import shutil
import socket
import time
import uuid
from pathlib import Path

import pytest

from tests.world import wait_for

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


def test_a_script_that_the_agent_edits_can_still_be_run(world, spot):
    world.sh(f"echo 'echo first' > {spot}; chmod +x {spot}")
    spot.write_text("echo second\n")
    assert world.sh(str(spot)).stdout == "second\n"
    assert not spot.stat().st_mode & 0o111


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


@pytest.mark.parametrize("count", [2, 250])
def test_a_deleted_tree_is_gone_on_both_sides_and_can_be_made_again(world, spot, count):
    make = f"mkdir {spot} {spot}/sub && cd {spot}/sub && touch $(seq {count})"
    for command in (make, f"rm -r {spot}", make):
        result = world.sh(command)
        assert (result.returncode, result.stderr) == (0, "")
        assert len(list(spot.glob("sub/*"))) == (count if command == make else 0)
        assert spot.exists() == (command == make)


def test_a_deleted_tree_of_the_hosts_stays_there_and_does_not_come_back(world, spot):
    world.sh("true")
    world.write(spot / "sub/a", "a")
    assert world.sh(f"rm -r {spot}").returncode == 0
    result = world.sh(f"test -e {spot}")
    assert (result.returncode, result.stderr) == (1, "")
    assert (spot / "sub/a").read_text() == "a"
    world.write(spot / "sub/b", "b")
    assert world.sh(f"cat {spot}/sub/*").stdout == "b"


def test_naming_tmp_itself_shows_the_agents_files_but_no_programs_private_ones(world, spot):
    world.sh("true")
    spot.write_text("the agent's")
    world.write(Path(f"{spot}.private"), "theirs", 0o600)
    world.write(Path(f"{spot}.d/inner"), "theirs").parent.chmod(0o700)
    assert world.sh(f"cd /tmp && cat {spot.name}").stdout == "the agent's"
    assert world.sh(f"grep -rh . {spot}*").stdout == "the agent's\n"


def test_a_file_that_only_a_script_names_gets_a_note_whose_fix_works(world, spot):
    world.sh("true")
    spot.write_text("data")
    world.write(world.project / "read.sh", f"cat {spot}")
    world.sh(world.sh("sh read.sh").stderr.split("`")[1])
    assert world.sh("sh read.sh").stdout == "data"


def test_an_edit_does_not_replace_a_programs_private_or_open_file(world, spot):
    world.sh("true")
    private = world.write(Path(f"{spot}.private"), "theirs", 0o600)
    with open(spot, "w") as log:
        print(end="theirs", file=log, flush=True)
        result = world.sh(f"echo spoilt | tee {spot} {private}")
    assert spot.read_text() == private.read_text() == "theirs"
    assert f"sandgate allow {spot} --write" in result.stderr


def test_an_edit_that_stays_inside_a_named_tree_is_noted(world, spot):
    world.sh("true")
    world.write(spot / "a", "old")
    assert f"{spot}/a stays in the sandbox" in world.sh(f"cd {spot} && echo new > a").stderr


def test_a_background_process_log_reaches_the_host_without_another_command(world, spot):
    world.sh(f"(until [ -e go ]; do sleep 0.05; done; echo listening; sleep 60) > {spot} 2>&1 &")
    world.write(world.project / "go", "")
    assert wait_for(spot.read_text) == "listening\n"
