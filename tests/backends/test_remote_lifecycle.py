"""Reuse, renewal, idleness and strays; and what becomes of a command when something fails."""

import shutil
import socket
import urllib.request

import pytest

from tests.backends import places
from tests.world import wait_for

pytestmark = pytest.mark.slow
MACHINES = ["cube", "e2b", "daytona"]
SERVERS = [*MACHINES, "execd", "sandbox-api"]
COUNTING = "echo x >> runs; for n in $(seq 20000); do echo line $n; done"
COUNTED = "".join(f"line {number}\n" for number in range(1, 20001))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@pytest.mark.parametrize("name", SERVERS)
def test_faults_are_ridden_out_and_nothing_runs_twice(place_for, name):
    place = place_for(name)
    server = place.server
    for fault in (429, 503, "lose"):
        server.inject(server.creates, fault)
    assert place.out("echo first") == "first\n"
    assert len(server.live()) == (server.backend != "execd")
    for fault in (500, "lose", 429, ("cut", 50_000), 502, ("cut", 100_000)):
        server.inject(server.runs, fault)
    assert place.out(COUNTING) == COUNTED
    assert (server.heal(), (place.project / "runs").read_text()) == (0, "x\n")

    server.expire()
    result = place.sh("cat runs")
    assert (result.returncode, result.stdout) == (0, "x\n")
    assert "uploaded again" in result.stderr

    with place.begin("rm runs; echo ready; sleep 600") as process:
        server.expire()
        assert (process.wait(), b"not run again" in process.stderr.read()) == (125, True)
    assert place.sh("cat runs").stdout == "x\n"


def test_a_workspace_that_came_back_empty_deletes_nothing_here(place_for):
    place = place_for("cube")
    place.write(place.project / "work", "precious\n")
    place.out("rm -r /home/user")
    inside = place.server.live()[0].machine.tree / str(place.project)[1:]
    for wipe in (
        lambda: [(inside / "work").unlink(), shutil.rmtree(inside / ".git")],
        lambda: shutil.rmtree(inside),
    ):
        wipe()
        assert place.sh("cat work").stdout == (place.project / "work").read_text() == "precious\n"


def test_a_provider_that_stays_down_is_an_error_and_never_the_host(place_for):
    place = place_for("cube")
    place.set(remote={"request_seconds": 1})
    place.server.inject("", "hang", times=9)
    result = place.sh("touch ran")
    assert (
        result.returncode,
        "no answer within 1 seconds" in result.stderr or "timed out" in result.stderr,
    ) == (125, True)
    place.server.heal()
    place.set(remote={"request_seconds": 30})
    place.out("touch /tmp/kept")
    place.server.inject("", 503, times=99)
    result = place.sh("touch ran")
    assert (result.returncode, "HTTP 503" in result.stderr) == (125, True)
    place.server.heal()
    place.out("test -e /tmp/kept -a ! -e ran")
    assert not (place.project / "ran").exists()


@pytest.mark.parametrize("name", ["cube", "sandbox-api", "container"])
@pytest.mark.parametrize("session", [["--keep-alive"], []], ids=["kept", "passing"])
def test_a_command_outlives_the_daemon(place_for, name, session):
    place = place_for(name)
    command = "echo x >> runs; echo one; read a; echo $a; read b; echo $b; exit 4"
    with place.start(place.folders.executor, *session, "-c", command, bufsize=0) as process:
        process.stdin.write(b"two\n")
        assert process.stdout.readline() + process.stdout.readline() == b"one\ntwo\n"
        first = place.kill_daemon()
        wait_for(lambda: (place.report("status")["daemon"] or {"pid": first})["pid"] != first)
        assert process.communicate(b"three\n") == (b"three\n", b"")
    assert (process.returncode, (place.project / "runs").read_text()) == (4, "x\n")
    assert len(place.report("sessions")) == len(session)


@pytest.mark.parametrize("name", [*SERVERS, "container"])
def test_a_sandbox_is_found_again_and_only_ours_are_ended(place_for, name):
    place = place_for(name)
    listed = name in ("cube", "e2b", "daytona")
    for number in range(250 * listed):
        place.server.add({"sandgate": "someone else's", "n": str(number)}, 600, running=False)
    place.out("mkdir node_modules; echo kept > node_modules/state; echo old > file")
    place.kill_daemon()
    assert [found["state"] for found in place.report("sessions")] == ["detached"]
    place.kill_daemon()
    shutil.rmtree(place.folders.state / "sessions")
    assert [found["state"] for found in place.report("sessions")] == ["stray"] * (name != "sandbox-api")
    assert place.out("cat node_modules/state file") == "kept\nold\n"
    place.kill_daemon()
    place.out("test ! -e node_modules", "--reset")
    place.kill_daemon()
    assert len(place.report("stop", "--all")["stopped"]) == 1
    assert place.report("sessions") == []
    assert place.server is None or len(place.server.live()) == 250 * listed


def test_a_command_that_stays_out_of_reach_is_ended_once_the_provider_is_back(place_for):
    place = place_for("cube")
    place.set(remote={"reconnect_seconds": 0})
    with place.begin("echo $$ > /tmp/pid; echo ready; cat") as process:
        place.server.inject("", 503, times=99)
        process.stdin.write(b"never arrives")
        assert (process.wait(), b"may still be running" in process.stderr.read()) == (125, True)
    place.server.heal()
    wait_for(lambda: place.sh("kill -0 $(cat /tmp/pid)").returncode == 1)


def test_uninstalling_ends_remote_sandboxes(place_for):
    place = place_for("cube")
    place.out("true")
    assert place.sandgate("uninstall", "--all").returncode == 0
    assert place.server.live() == []


def test_our_strays_are_listed_through_every_page(place_for):
    place = place_for("e2b")
    place.out("true")
    labels = place.server.live()[0].labels
    for number in range(120):
        place.server.add(labels | {"sandgate-session": f"{number:04}00000000"}, 600, running=False)
    assert len(place.report("sessions")) == 121
    assert place.report("stop", "0007") == {"stopped": ["000700000000"]}
    assert len(place.report("stop", "--all")["stopped"]) == 120
    assert place.server.live() == []


@pytest.mark.parametrize("name", ["e2b", "daytona", "execd", "container"])
def test_it_is_renewed_while_in_use_and_ends_by_itself_after_a_crash(place_for, name):
    place = place_for(name)
    seconds = 15 if name == "container" else 6  # On a busy machine, one call to the engine takes several.
    place.set(remote={"lifetime_minutes": seconds / 60})
    assert place.out(f"sleep {seconds + 2}; echo alive") == "alive\n"
    sandbox = place.report("sessions")[0]["sandbox"]["id"]
    place.kill_daemon()
    gone = {
        "execd": lambda: not list(place.server.machine.tree.glob("tmp/.sandgate-*")),
        "container": lambda: sandbox not in places.engine("ps", "--all"),
    }
    wait_for(gone.get(name, lambda: not place.server.live()), 60)


@pytest.mark.parametrize("name", ["cube", "e2b", "daytona"])
def test_an_idle_sandbox_is_paused_or_ended(place_for, name):
    place = place_for(name)
    place.set(sandbox={"idle_minutes": 0.005}, remote={"when_idle": "pause"})
    place.out("echo kept > /tmp/state")
    wait_for(lambda: [box.state for box in place.server.live()] == ["paused"])
    wait_for(lambda: [found["state"] for found in place.report("sessions")] == ["paused"])
    assert place.out("cat /tmp/state") == "kept\n"
    place.set(remote={"when_idle": "end"})
    place.sh("true")
    wait_for(lambda: not place.server.live())


def test_what_a_background_process_wrote_comes_back_without_another_command(place_for):
    place = place_for("cube")
    place.set(remote={"lifetime_minutes": 0.1})
    place.out("mkfifo /tmp/go; (cat /tmp/go; echo done > late) &")
    (box,) = place.server.live()
    (box.machine.tree / "tmp/go").write_text("")
    wait_for((place.project / "late").exists)
    place.out("(cat /tmp/go; echo done > last; touch /tmp/written; sleep 600) &")
    (box.machine.tree / "tmp/go").write_text("")
    wait_for((box.machine.tree / "tmp/written").exists)
    place.sandgate("stop")
    assert (place.project / "last").exists()
    assert place.sandgate("undo", "--yes").returncode == 0 and not (place.project / "last").exists()


@pytest.mark.parametrize("name", MACHINES)
def test_the_network_policy_is_handed_to_the_provider_and_follows_the_config(place_for, name):
    place = place_for(name)
    place.set(network={"allow": ["pypi.example", "db.example:5432", "localhost:80"]})
    place.out("true")
    policy = repr(place.server.live()[0].network)
    assert "['pypi.example']" in policy and ("0.0.0.0/0" in policy or "'block_all': True" in policy)
    assert place.sh("true", "--network", "off").returncode == 0
    (box,) = place.server.live()
    assert "pypi.example" not in repr(box.network)


def test_what_a_provider_lacks_is_an_error_that_names_the_setting(place_for):
    place = place_for("execd")
    for settings, arguments, named in [
        ({"provider_network": False}, [], "remote.provider_network"),
        ({"provider_network": True}, ["--network", "off"], "cannot enforce network.mode = 'off'"),
        ({"ports": [8000]}, [], "remote.ports"),
        ({"when_idle": "pause"}, [], "remote.when_idle"),
        ({"when_idle": "end", "ports": []}, ["--backend", "container"], "remote.container.image"),
    ]:
        place.set(remote=settings)
        result = place.sh(
            "touch ran", *arguments, *(["--network", "off"] if "container" in arguments else [])
        )
        assert (result.returncode, named in result.stderr) == (125, True), result.stderr
    assert place.server.log == [] and not (place.project / "ran").exists()


def test_a_named_port_appears_on_this_machines_loopback(place_for):
    place, port = place_for("cube"), _free_port()
    place.set(remote={"ports": [port]})
    place.write(place.project / "page", "served\n" * 50_000)
    place.out(
        f"python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &"
        f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done"
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{port}/page").read() == b"served\n" * 50_000


def test_a_provider_that_ignores_the_filter_does_not_cost_others_their_sandboxes(place_for):
    place = place_for("e2b")
    listing = place.server.listing
    place.server.listing = lambda request: (request.query.pop("metadata"), listing(request))
    theirs = place.server.add({"team": "other"}, 600, running=False)
    place.out("true")
    assert theirs in place.server.live()


def test_a_daytona_without_search(place_for):
    place = place_for("daytona")
    place.server.searches = False
    theirs = place.server.add({"team": "other"}, 600, running=False)
    place.out("true")
    place.kill_daemon()
    shutil.rmtree(place.folders.state / "sessions")
    assert len(place.report("stop", "--all")["stopped"]) == 1
    assert place.server.live() == [theirs]


def test_a_daytona_sandbox_that_refuses_renewal_as_deleted_is_replaced(place_for):
    place = place_for("daytona")
    place.out("true")
    place.kill_daemon()
    renew = place.server.renew

    def too_late(request, name):
        place.server.renew = renew
        place.server.expire()
        renew(request, name)

    place.server.renew = too_late
    result = place.sh("echo ran")
    assert (result.stdout, "expired" in result.stderr) == ("ran\n", True), result
