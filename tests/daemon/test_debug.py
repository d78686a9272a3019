import re

import pytest

from sandgate.protocol import debuglog

ON = {"SANDGATE_DEBUG": "1"}


def path(world):
    return world.folders.state / "run/debug.log"


def lines(world):
    """Each as its id, source and message."""
    return [line.split(None, 4)[2:] for line in path(world).read_text().splitlines()]


@pytest.mark.sandbox
@pytest.mark.slow
def test_one_call_is_followed_under_one_id_in_a_daemon_that_was_running(world):
    command = "touch 'a b'; echo out; echo err >&2; exit 3"
    plain = world.through_hook(command)
    assert not path(world).exists()
    followed = world.through_hook(command, env=ON)
    assert (followed.returncode, followed.stdout, followed.stderr) == (3, "out\n", plain.stderr)
    assert world.through_hook("touch unlogged").returncode == 0
    assert len({call for call, _, text in lines(world) if "asking" not in text}) == 1
    text = "\n".join(f"{source} {message}" for _, source, message in lines(world))
    for expected in (
        r"hook pid \d+: accepted",
        r"daemon verdict sandbox: \S+",
        f"daemon session {world.report('sessions')[0]['id']}",
        r"daemon middleware \w+ before: [\d.]+ ms",
        r"daemon middleware \w+ after: [\d.]+ ms",
        r"guest started pid \d+",
        "guest exit status 3",
        r"sandbox_exec pid \d+: exit status 3",
    ):
        assert re.search(f"^{expected}", text, re.MULTILINE), expected
    assert "unlogged" not in text and path(world).stat().st_mode & 0o777 == 0o600


@pytest.mark.sandbox
@pytest.mark.slow
def test_calls_that_overlap_keep_their_own_ids(world):
    replies = [world.hook(f"touch {name}", env=ON) for name in ("one", "two")]
    for reply in replies:
        assert world.run("bash", "-c", reply.command, env=ON).returncode == 0
    ids = [{call for call, _, text in lines(world) if f"touch {name}" in text} for name in ("one", "two")]
    assert [len(found) for found in ids] == [1, 1] and ids[0] != ids[1]


@pytest.mark.sandbox
@pytest.mark.slow
def test_secrets_are_masked(world):
    command = "API_TOKEN='hunter gatherer' touch ran; echo https://me:swordfish@example.invalid opensesame"
    assert world.through_hook(command, env=ON | {"DB_PASSWORD": "opensesame"}).returncode == 0
    for log in path(world).parent.glob("*.log"):
        assert not re.search("hunter|gatherer|swordfish|opensesame", log.read_text())
    assert "API_TOKEN=*** touch ran" in path(world).read_text()


def test_a_client_that_reaches_no_daemon_says_why(world):
    path(world).parent.mkdir(mode=0o700, parents=True)
    path(world).with_name("daemon.log").mkdir()
    assert world.sh("true", env=ON).returncode == 125
    assert "the daemon did not start" in path(world).read_text()


def test_the_file_keeps_its_newest_lines_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(debuglog, "MOST_BYTES", 2000)
    for number in range(100):
        debuglog.append(tmp_path / "run", "id", "daemon", f"line\n{number}", {})
        assert (tmp_path / "run/debug.log").stat().st_size <= 2000
    kept = [int(line.split("\\n")[1]) for line in (tmp_path / "run/debug.log").read_text().splitlines()]
    assert len(kept) > 10 and kept == list(range(kept[0], 100))


def test_a_planted_link_is_not_written_through(tmp_path):
    (tmp_path / "run").mkdir(mode=0o700)
    (tmp_path / "run/debug.log").symlink_to(tmp_path / "target")
    debuglog.append(tmp_path / "run", "id", "daemon", "line", {})
    assert not (tmp_path / "target").exists()
