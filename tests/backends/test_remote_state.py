"""What a session's file holds about its remote sandbox, and what happens when that is damaged."""

import json

import pytest

from sandgate.backends.remote import state
from sandgate.base.errors import SandgateError

STORED = {
    "version": 2, "sandbox": "box", "origin": "o", "made_with": "m", "egress": "e", "paused": True,
    "instance": "i", "applied": 3, "busy": True, "modes": [None, "off"],
    "snapshot": "s", "guest": "g", "secret": "TOKEN",
}  # fmt: skip


def test_every_stored_field_is_read():
    assert vars(state.parse(STORED)) == STORED
    assert state.parse({}) == state.RemoteState()


def test_the_lists_that_version_1_kept_are_passed_over():
    stored = {"version": 1, "sandbox": "box", "kept": ["a"], "left_out": []}
    assert state.parse(stored) == state.RemoteState("box", version=1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("applied", "3"), ("applied", True), ("modes", [[]]), ("sandbox", ""), ("other", 1)],
)
def test_a_damaged_field_is_named(name, value):
    with pytest.raises(SandgateError, match=f"damaged at 'memory.{name}'. Run `sandgate stop`"):
        state.parse(STORED | {name: value})


def test_a_later_version_is_not_called_damaged():
    with pytest.raises(SandgateError, match="newer Sandgate"):
        state.parse({"version": 3, "machine": "box"})


@pytest.mark.slow
@pytest.mark.parametrize("damage", [{"applied": "many"}, {"sandbox": ["box"]}])
def test_a_damaged_session_runs_nothing_until_it_is_stopped(place_for, damage):
    place = place_for("cube")
    place.out("echo mine > file")
    place.kill_daemon()
    [path] = (place.folders.state / "sessions").glob("*.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"memory": record["memory"] | damage}))
    result = place.sh("touch ran")
    assert (result.returncode, "damaged" in result.stderr) == (125, True)
    assert place.sandgate("stop").returncode == 0
    assert place.server.live() == []
    assert place.sh("ls; cat file").stdout == "file\nmine\n"
