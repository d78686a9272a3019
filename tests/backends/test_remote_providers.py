"""What is particular to one provider's control plane or sandbox."""

import os
import shutil

import pytest

from tests.backends.standins.server import Status
from tests.world import wait_for

pytestmark = pytest.mark.slow


def test_on_daytona_a_command_waits_for_its_network_policy_or_is_refused(place_for):
    place = place_for("daytona")
    place.set(network={"allow": ["pypi.example"]}, remote={"request_seconds": 4})
    place.out("true")
    (box,) = place.server.live()
    for statuses, cause in [(["pending", "failed"], "the runner refused it"), (["pending"], "(pending)")]:
        place.server.applying = statuses
        result = place.sh("touch ran", "--network", "off")
        assert (result.returncode, cause in result.stderr) == (125, True), result.stderr
    assert "pypi.example" in repr(box.network) and not (place.project / "ran").exists()
    place.server.applying = ["pending", "pending", "applied"]
    place.server.log.clear()
    place.out("true")  # The change that is still pending must not arrive under a later command.
    assert any(line.startswith("PUT") for line, _ in place.server.log)
    place.out("true", "--network", "off")
    assert box.network == {"block_all": True}


def test_daytonas_limits_are_handled_or_named(place_for):
    place = place_for("daytona")
    place.set(network={"allow": ["pypi.example", "192.0.2.7", "intranet", "[2001:db8::1]"]})
    place.server.enabled = False
    result = place.sh("true")
    assert (result.returncode, "feature not enabled" in result.stderr) == (125, True)
    assert "key" not in result.stderr
    place.server.enabled = True
    notes = place.sh("echo intranet 192.0.2.7; false").stderr
    assert "cannot be given intranet" in notes and "ports 80 and 443 of 192.0.2.7" in notes
    (box,) = place.server.live()
    assert (box.network["allow_domains"], box.network["allow_cidrs"]) == (["pypi.example"], ["192.0.2.7/32"])
    assert box.made_with["lifecycle_policy"]["idle_expiry_seconds"] == -1


def test_cubes_token_outlasts_the_daemon_and_without_it_the_sandbox_is_replaced(place_for):
    place = place_for("cube")
    place.out("echo kept > /tmp/state")
    place.kill_daemon()
    assert place.out("cat /tmp/state") == "kept\n"
    place.kill_daemon()
    shutil.rmtree(place.folders.state / "leases")
    result = place.sh("test ! -e /tmp/state && echo ran")
    assert (result.stdout, "a new one" in result.stderr, len(place.server.live())) == ("ran\n", True, 1)
    place.sandgate("stop")
    assert list((place.folders.state / "leases").iterdir()) == []


def test_cube_works_with_the_variables_of_its_quick_start(place_for):
    place = place_for("cube")
    key = place.env.pop("CUBE_API_KEY")
    place.env["E2B_API_KEY"] = key
    assert "needs a key" in place.sh("true").stderr  # Beside Cube's own address, that is E2B's key.
    place.env["E2B_API_URL"] = place.env.pop("CUBE_API_URL")
    assert place.out("echo ran") == "ran\n"


def test_a_server_that_lacks_the_route_is_called_old(place_for):
    place = place_for("cube")
    env = {"E2B_API_URL": place.server.url, "E2B_API_KEY": place.server.key}
    result = place.sh("true", "--backend", "e2b", env=env)
    assert (result.returncode, "too old" in result.stderr, '"cube"' in result.stderr) == (125, True, True)


def test_a_launch_that_fails_inside_says_why(place_for):
    place = place_for("cube")
    place.out("true")
    place.server.live()[0].machine.install("python3", "#!/bin/sh\necho libz.so.1 is missing >&2; exit 127\n")
    result = place.sh("touch ran")
    assert (result.returncode, "libz.so.1 is missing" in result.stderr) == (125, True), result.stderr


@pytest.mark.parametrize("pauses", [True, False])
def test_e2bs_longest_run_is_passed_between_commands(place_for, pauses):
    place = place_for("e2b")
    place.server.longest_run = 3600
    place.out("echo kept > /tmp/state; echo mine > file")
    place.kill_daemon()
    (box,) = place.server.live()
    box.started -= 3500

    def refuse(request, name):
        raise Status(400, {"code": 400, "message": "pausing is off"})

    if not pauses:
        place.server.pause = refuse
    result = place.sh("cat file /tmp/state")
    assert result.stdout == "mine\n" + "kept\n" * pauses
    assert ("longest run" in result.stderr) != pauses
    (now,) = place.server.live()
    assert (now is box, now.ends - now.started < 3000) == (pauses, True)


def test_e2b_gets_no_name_server_unless_a_wildcard_needs_it(place_for):
    place = place_for("e2b")
    place.set(network={"allow": ["pypi.example", "192.0.2.7"]})
    assert "pypi.example" in place.out("getent -s files hosts pypi.example")
    (box,) = place.server.live()
    assert box.made_with["network"]["dnsServers"] == box.network["dnsServers"] == []
    assert "pypi.example" not in place.out("cat /etc/hosts", "--network", "public")
    place.set(network={"allow": ["pypi.example", "*.files.example"]})
    assert place.out("cat /etc/hosts") == "127.0.0.1 localhost\n::1 localhost\n"
    assert "dnsServers" not in box.network


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give the stand-in two users")
def test_roots_files_in_the_workspace_stop_no_command(place_for):
    place = place_for("e2b")
    place.server.two_users = True
    assert place.out("id -u; sudo mkdir out; sudo sh -c 'echo 1 > out/f'") == "1000\n"
    (place.project / "out/f").write_text("2\n")
    assert place.out("cat out/f") == "2\n"

    result = place.sh("sudo sh -c 'umask 077; echo 1 > private'")
    assert (result.returncode, "may not read it: private" in result.stderr) == (0, True), result.stderr
    place.out("sudo chown 1000 private; sudo chown 0 out")
    assert (place.project / "private").read_text() == "1\n"

    (place.server.live()[0].machine.tree / "opt/bin/sudo").rename(place.root / "sudo")
    (place.project / "out/f").write_text("3\n")
    result = place.sh("cat out/f")
    assert (result.stdout, "may not write there: out/f" in result.stderr) == ("2\n", True), result.stderr
    (place.root / "sudo").rename(place.server.live()[0].machine.tree / "opt/bin/sudo")
    assert place.out("cat out/f") == (place.project / "out/f").read_text() == "3\n"


def test_execd_keeps_no_commands_output(place_for):
    place = place_for("execd")

    def replies():
        files = place.server.machine.tree.glob("tmp/*.stdout")
        return [path for path in files if "sandgate:" in path.read_text()]

    place.out("echo private")
    first = replies()
    assert first and all(path.stat().st_mode & 0o077 == 0 for path in first)
    wait_for(lambda: place.out("true") == "" and not any(path.exists() for path in first))
    place.kill_daemon()
    assert replies()
    place.sandgate("stop")
    assert list(place.server.machine.tree.glob("tmp/*.std*")) == []
