import json
import os
import signal
import stat
import subprocess
import sys

import pytest

from sandgate import client, thin
from sandgate.daemon import wiring
from sandgate.sessions.command import Command
from sandgate.sessions.records import SessionRecord
from sandgate.sessions.session import SandboxSession
from sandgate.sessions.workspaces import Workspaces
from tests.world import CHECKOUT, wait_for

pytestmark = pytest.mark.sandbox
NAMESPACE = "readlink /proc/self/ns/pid"


def session_file(world):
    (path,) = (world.folders.state / "sessions").iterdir()
    return path


def daemon_pid(world):
    return world.report("status")["daemon"]["pid"]


def test_twenty_first_calls_make_one_sandbox(world):
    calls = [world.start(world.folders.executor, "--keep-alive", "-c", NAMESPACE) for _ in range(20)]
    ((stdout, stderr),) = {call.communicate(timeout=120) for call in calls}
    assert stdout.startswith(b"pid:") and stderr == b""
    assert len(world.report("sessions")) == 1


@pytest.mark.slow
@pytest.mark.as_user
def test_status_sessions_and_stop(world):
    assert world.report("status")["daemon"] is None
    for name in ("one", "two", "three"):
        world.exec("--session", name, "-c", "true")
    assert world.report("status")["workspace"] == str(world.project)
    assert "3 running" in world.sandgate("status").stdout
    assert str(world.project) in world.sandgate("sessions").stdout
    ids = {session["name"]: session["id"] for session in world.report("sessions")}
    assert world.report("stop", "one") == {"stopped": [ids["one"]]}
    assert world.report("stop", ids["two"][:12]) == {"stopped": [ids["two"]]}
    assert "no session matches" in world.sandgate("stop", "nothing").stderr
    assert world.report("stop", cwd=world.home) == {"stopped": []}
    assert world.report("stop", "--all", cwd=world.home) == {"stopped": [ids["three"]]}
    assert world.exec("--session", "one", "-c", "true").stderr == ""


@pytest.mark.parametrize("victim", ["guest", "daemon"])
def test_a_killed_part_never_runs_the_command_twice(world, victim):
    command = "echo ran >> count; echo started; sleep 600"
    with world.start(world.folders.executor, "--keep-alive", "-c", command) as call:
        assert call.stdout.readline() == b"started\n"
        guest = int(world.report("sessions")[0]["sandbox"]["pid"])
        os.kill(guest if victim == "guest" else daemon_pid(world), signal.SIGKILL)
        assert call.wait(30) == 125
        assert b"not run again" in call.stderr.read()
    wait_for(lambda: not os.path.exists(f"/proc/{guest}/root"))
    result = world.sh("cat count")
    assert result.stdout == "ran\n"
    assert "this is a new one" in result.stderr
    assert ("had died" if victim == "guest" else "daemon stopped") in result.stderr
    assert world.sh("true").stderr == ""


def test_an_idle_sandbox_ends_but_not_while_something_runs(world):
    world.configure("[sandbox]\nidle_minutes = 0.01\n")
    world.exec("--session", "busy", "-c", "sleep 600 &")
    world.exec("--session", "idle", "-c", "true")
    wait_for(lambda: [session["name"] for session in world.report("sessions")] == ["busy"])
    assert world.exec("--session", "idle", "-c", "true").stderr == ""


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"version": 1, "id": 5}'])
def test_a_damaged_session_file_means_a_fresh_sandbox_and_a_note(world, damage):
    world.sh("touch /dev/shm/mark")
    session_file(world).write_bytes(damage)
    result = world.sh("ls /dev/shm")
    assert (result.returncode, result.stdout) == (0, "")
    assert "damaged" in result.stderr


def test_planted_session_files_are_refused_and_their_targets_untouched(world):
    world.sh("true")
    path = session_file(world)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    target = world.write(world.home / "target", original := path.read_text(), 0o600)
    plants = [
        lambda: path.symlink_to(target),
        lambda: os.mkfifo(path, 0o600),
        lambda: path.hardlink_to(target),
        lambda: world.write(path, original, 0o666),
    ]
    if os.geteuid() == 0:
        plants.append(lambda: os.chown(world.write(path, original, 0o600), 65534, 65534))
    for plant in plants:
        path.unlink()
        plant()
        result = world.sh("touch ran")
        assert result.returncode == 125 and str(path) in result.stderr
        assert target.read_text() == original
    assert not (world.project / "ran").exists()


@pytest.mark.parametrize("name", ["run", "sessions"])
def test_a_folder_that_is_open_or_a_link_is_refused(world, name):
    folder, elsewhere = world.folders.state / name, world.home / "elsewhere"
    world.folders.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    elsewhere.mkdir(mode=0o700)
    folder.symlink_to(elsewhere)
    assert world.sh("true").returncode == 125
    assert list(elsewhere.iterdir()) == []
    folder.unlink()
    folder.mkdir()
    folder.chmod(0o777)
    result = world.sh("true")
    assert result.returncode == 125 and str(folder) in result.stderr
    folder.chmod(0o700)
    assert world.sh("true").returncode == 0


def test_the_daemon_answers_only_its_own_user(world):
    world.sh("true")
    run = world.folders.state / "run"
    (run / thin.socket_name()).chmod(0o777)
    run.chmod(0o711)
    ask = """if True:
        import os, socket, sys
        from sandgate import thin
        from sandgate import wire
        channel = wire.Channel(socket.socket(socket.AF_UNIX))
        os.chdir(sys.argv[1])
        os.setuid(int(sys.argv[2]))
        channel.sock.connect(thin.socket_name())
        try:
            channel.queue(wire.REQUEST, bytes(1).join([b"0", b"status", b"/", b"0", b"", b"0"]))
            channel.send(wire.BODY, b"{}")
            print(channel.receive()[0] == wire.ACCEPTED)
        except ConnectionError:
            print(False)
    """
    users = {os.geteuid(): "True\n"} | ({65534: "False\n"} if os.geteuid() == 0 else {})
    answers = {uid: world.run(sys.executable, "-c", ask, run, uid, cwd=CHECKOUT).stdout for uid in users}
    run.chmod(0o700)
    assert answers == users


def test_the_daemon_keeps_nothing_of_the_client_that_started_it(world):
    reader, writer = os.pipe()
    world.sh("true", env={"FIRST_CLIENT": "1"}, pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
    pid = daemon_pid(world)
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    with open(f"/proc/{pid}/environ", "rb") as environment:
        assert b"FIRST_CLIENT" not in environment.read()
    assert world.sh("echo ${FIRST_CLIENT-unset}").stdout == "unset\n"


def test_only_a_newer_client_replaces_the_daemon_and_only_between_commands(world):
    def run_as(version):
        code = f"import sandgate; sandgate.__version__ = {version!r}\n"
        code += "from sandgate.sandbox_exec import main; main()"
        assert world.run(sys.executable, "-c", code, "--version", cwd=CHECKOUT).returncode == 0

    with world.start(world.folders.executor, "--keep-alive", "-c", "echo started; cat") as call:
        call.stdout.readline()
        first = daemon_pid(world)
        run_as("999.0")
        assert call.communicate(b"whole")[0] == b"whole"
    run_as("0.0.1")
    assert daemon_pid(world) == first
    run_as("999.0")
    assert daemon_pid(world) != first


def test_a_sandbox_that_an_update_ended_is_not_said_to_have_died(world):
    world.sh("true")
    world.close()
    record = json.loads(session_file(world).read_text())
    session_file(world).write_text(json.dumps(record | {"started_by": "0.0.1"}))
    assert world.sh("true").stderr.startswith("sandgate: the sandbox ended when Sandgate was updated to ")


def test_a_session_file_of_format_one_opens(world):
    world.sh("true")
    path, known = session_file(world), world.report("sessions")[0]
    client.shut_down(world.env)
    fields = {"id": known["id"], "owner": "user", "name": "default", "workspace": str(world.project)}
    fields |= {"backend": "local", "config_folder": str(world.folders.config), "created": 1.5, "version": 1}
    path.write_text(json.dumps(fields))
    result = world.exec("--routed", known["id"], "-c", "pwd", stderr=subprocess.STDOUT)
    assert result.stdout == f"{world.project}\n"
    path.write_text(json.dumps(fields | {"version": 2}))
    assert "newer Sandgate" in world.sh("true").stderr


def test_a_flood_of_causes_does_not_silence_a_report(world):
    record = SessionRecord(
        "0" * 28, "user", "default", str(world.project), "local", str(world.folders.config), 0.0
    )
    session = SandboxSession(record, wiring.BACKENDS["local"], world.folders, lambda _: None, Workspaces())
    for number in range(2000):
        session.note("refused", once=str(number))
    session.note("a control file was put aside")
    command = Command("true", [], world.project, 0o022, session.policy(world.env))
    assert session.notes.take(command)[-1] == "a control file was put aside"
