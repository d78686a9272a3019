"""Warm sandboxes, and many runs at once."""

import json
import os
import signal

import pytest

from tests.world import CHECKOUT, wait_for

pytestmark = pytest.mark.slow
INTERRUPTIBLE = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
"""A suite that runs as a background job would hand down an ignored SIGINT."""
MARK = "mkdir -p node_modules; cat /proc/sys/kernel/random/uuid > node_modules/mark; echo built > built"


def _warm(place):
    return {one["sandbox"]["id"] for one in place.report("sessions") if one["state"] == "warm"}


def _ran_in(place, *options, command="true"):
    receipt = place.root / f"{os.urandom(4).hex()}.json"
    place.quiet(*options, "--result-file", receipt, "-c", command)
    return json.loads(receipt.read_text())["runtime"]["id"]


@pytest.mark.parametrize("name", ["cube", "container"])
def test_a_warm_sandbox_is_handed_out_once_and_is_then_the_sessions_own(place_for, name):
    place = place_for(name)
    place.set(remote={"warm": 1, "bootstrap": MARK})
    _ran_in(place, "--copy")
    (first,) = wait_for(lambda: _warm(place), 60)
    assert not (place.project / "built").exists()
    place.write(place.project / "later", "")
    assert _ran_in(place, "--copy", command="test -e later -a -e node_modules/mark -a -e built") == first
    (second,) = wait_for(lambda: _warm(place), 60)
    assert _ran_in(place, "--keep-alive") == second != first
    assert (place.project / "built").exists()
    wait_for(lambda: _warm(place), 60)
    place.kill_daemon()
    assert _ran_in(place, "--keep-alive") == second
    place.sandgate("stop", "--all")  # A new spare is still being made.
    assert place.report("sessions") == []


def test_warm_sandboxes_that_no_longer_fit_or_go_unused_are_ended(place_for):
    place = place_for("cube")
    place.set(remote={"warm": 1, "bootstrap": MARK, "lock_files": ["lock"], "when_idle": "pause"})
    _ran_in(place)
    stale = wait_for(lambda: _warm(place))
    place.write(place.project / "lock", "changed")
    assert _ran_in(place) not in stale
    online = wait_for(lambda: _warm(place) - stale)
    place.set(sandbox={"idle_minutes": 0.03})
    assert _ran_in(place, "--network", "off") not in online
    wait_for(lambda: {box.id for box in place.server.live()} - stale - online)
    wait_for(lambda: not place.server.live())


def test_twenty_shards_wait_for_room_and_each_gets_a_sandbox_and_a_receipt(place_for):
    place = place_for("cube")
    place.commit(
        {f"tests/test_{number}.py": "exit 0\n" for number in range(19)} | {"test_bad.py": "exit 3\n"}
    )
    place.out("echo 'sh $1' > ~/runner")
    place.report("snapshot", "save", "ready")
    place.sandgate("stop")
    place.server.capacity = 4
    place.server.log.clear()
    result = place.run(CHECKOUT / "examples/sharded_tests.sh", "ready", 20, place.root / "out", "sh ~/runner")
    assert (result.returncode, result.stdout.count("failed")) == (1, 1), result
    receipts = [json.loads(path.read_text()) for path in (place.root / "out").glob("*.json")]
    assert sorted(one["exit_code"] for one in receipts) == [0] * 19 + [3]
    assert len({one["runtime"]["id"] for one in receipts}) == 20
    assert {one["runtime"]["snapshot"] for one in receipts} == {"ready"}
    creations = sum(line == "POST /sandboxes" for line, _ in place.server.log)
    assert (place.server.most_at_once, place.server.live()) == (4, []) and 20 < creations < 120


def test_ctrl_c_leaves_nothing_running_whether_a_shard_ran_or_waited(place_for):
    place = place_for("cube")
    place.commit({f"test_{number}.py": "" for number in range(5)})
    place.out("true")
    place.report("snapshot", "save", "ready")
    place.sandgate("stop")
    place.server.capacity = 2
    example, out = CHECKOUT / "examples/sharded_tests.sh", place.root / "out"
    with place.start(
        example, "ready", 5, out, "touch /tmp/started; sleep 600; :", **INTERRUPTIBLE
    ) as process:
        wait_for(lambda: len(list(place.server.folder.glob("*/tmp/started"))) == 2, 60)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert place.server.live() == [] and len(list(place.server.folder.glob("*/tmp/started"))) == 2
    assert [json.loads(path.read_text())["exit_code"] for path in out.glob("*.json")] == [143] * 5

    place.set(remote={"bootstrap": "touch /tmp/bootstrapping; sleep 600"})
    with place.start(place.folders.executor, "--copy", "-c", "true", **INTERRUPTIBLE) as process:
        wait_for(lambda: list(place.server.folder.glob("*/tmp/bootstrapping")))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_for(lambda: not place.server.live())


@pytest.mark.parametrize("name", ["e2b", "daytona"])
def test_a_full_provider_is_waited_for_and_then_named(place_for, name):
    place = place_for(name)
    place.server.capacity = 0
    place.set(remote={"queue_minutes": 0.005})
    result = place.sh("touch ran")
    assert (result.returncode, "remote.queue_minutes" in result.stderr) == (125, True), result.stderr
    place.set(remote={"queue_minutes": 5})
    with place.start(place.folders.executor, "-c", "echo ran") as process:
        assert b"Waiting for room" in process.stderr.readline()
        place.server.capacity = 1
        assert process.communicate()[0] == b"ran\n"
