"""Real daemons that are stopped, deadlocked or busy."""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest

from sandgate import client, thin
from sandgate.base.errors import SandgateError
from sandgate.protocol import launch, watchdog
from tests.world import CHECKOUT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]


def address(world):
    return world.folders.state / "run" / thin.socket_name()


def daemon(world):
    return client.call("status", world.env)["pid"]


def ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def stop(pid):
    os.kill(pid, signal.SIGSTOP)  # Its threads go on until one of them has taken the signal.
    wait_for(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())


@pytest.fixture
def stopped(world):
    assert world.sh("true").returncode == 0
    pid = daemon(world)
    stop(pid)
    yield pid
    if not ended(pid):
        os.kill(pid, signal.SIGCONT)


def faulty(world, fault, function="receive"):
    """Start a daemon that runs `fault` as it reads a request, before it listens, or as it decides."""
    patched = {"receive": "request.receive", "bind": "socket.socket.bind", "decide": "Judge.decide"}[function]
    code = f"""if True:
        import os, socket, threading, time
        from sandgate.agents.verdicts import Judge
        from sandgate.protocol import request
        from sandgate.daemon.start import main
        def faulty(*arguments, real={patched}):
            {fault}
            return real(*arguments)
        {patched} = faulty
        main()
    """
    with world.start(sys.executable, "-c", code, cwd=CHECKOUT) as starter:
        assert starter.wait() == 0
        if function != "bind":
            assert starter.stderr.read() == b""
    return wait_for(lambda: watchdog.holder(os.fsencode(address(world)) + b".lock"))


@pytest.mark.usefixtures("either_client")
def test_many_clients_replace_a_stopped_daemon_once_and_each_command_runs_once(world, stopped):
    command = "echo {} >> ran; test ! -e " + str(world.write(world.home / "host-only", ""))
    calls = [world.start(world.folders.executor, "--keep-alive", "-c", command.format(n)) for n in range(8)]
    for call in calls:
        errors = call.communicate()[1]
        assert call.returncode == 0, errors
    assert sorted((world.project / "ran").read_text().split()) == list("01234567")
    log = (world.folders.state / "run/daemon.log").read_text().splitlines()
    assert {line.split("pid ")[1].split(":")[0] for line in log if "killed" in line} == {str(stopped)}
    assert ended(stopped)


@pytest.mark.usefixtures("either_client")
def test_the_hook_replaces_a_stopped_daemon_and_gives_its_verdict(world, stopped):
    # The payload is larger than the socket's buffer. On a loaded machine the hook may block once.
    wait_for(lambda: world.hook("make # " + "x" * 500_000).result.returncode == 0)
    assert ended(stopped) and world.hook("make").verdict == "sandbox"


def test_off_lets_the_agent_go_on(world, stopped):
    assert world.report("off") == {"enabled": False, "enabled_here": False}
    assert ended(stopped)
    result = world.hook("make").result
    assert (result.returncode, result.stdout) == (0, "")


def test_off_lets_the_agent_go_on_while_its_last_verdict_is_deadlocked(world):
    faulty(world, "threading.Event().wait()", "decide")
    assert "no verdict within" in world.hook("make").reason
    assert world.report("off") == {"enabled": False, "enabled_here": False}
    result = world.hook("make").result
    assert (result.returncode, result.stdout) == (0, "")


def test_a_full_queue_is_no_obstacle(world, stopped):
    with contextlib.chdir(address(world).parent), pytest.raises(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX) as sock:
                sock.setblocking(False)
                sock.connect(thin.socket_name())
    assert world.report("status")["daemon"]["pid"] != stopped


def test_an_accepted_command_is_not_run_again(world):
    with world.start(world.folders.executor, "--keep-alive", "-c", "echo x | tee -a ran; cat") as call:
        call.stdout.readline()
        stop(daemon(world))
        assert world.sh("true").returncode == 0
        assert call.wait() == 125 and b"not run again" in call.stderr.read()
    assert (world.project / "ran").read_text() == "x\n"


@pytest.mark.parametrize("function", ["receive", "bind"])
def test_a_deadlocked_daemon_is_replaced(world, function):
    pid = faulty(world, "threading.Event().wait()", function)
    assert daemon(world) != pid and ended(pid)


@pytest.mark.parametrize("function", ["receive", "bind"])
def test_a_busy_daemon_is_waited_for(world, function):
    done = world.root / "done"
    pid = faulty(world, f"while not os.path.exists({str(done)!r}): pass", function)
    threading.Timer(7, done.touch).start()  # Longer than a sleeping daemon is given.
    assert daemon(world) == pid


def test_the_hook_blocks_while_the_daemon_is_too_busy(world):
    done = world.root / "done"
    pid = faulty(world, f"while not os.path.exists({str(done)!r}): pass")
    reply = world.hook("ls")
    done.touch()
    assert reply.result.returncode == 2 and "no verdict within" in reply.reason
    assert daemon(world) == pid


def test_an_endless_loop_is_ended(world, monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOP_SECONDS", 0.5)
    pid = faulty(world, "while True: pass")
    assert daemon(world) != pid


def test_a_daemon_that_answers_others_is_left_alone(world):
    first = "if not os.environ.get('SEEN'): os.environ['SEEN'] = '1'; time.sleep(6)"
    pid = faulty(world, first)
    assert daemon(world) == pid


def test_a_request_that_was_given_up_never_runs(world, stopped, monkeypatch):
    monkeypatch.setattr(launch, "DEADLINE_SECONDS", 0.3)
    with pytest.raises(SandgateError, match=f"kill process {stopped}"):
        client.request("exec", ["--keep-alive", "-c", "touch late"], cwd=world.project, env=world.env)
    os.kill(stopped, signal.SIGCONT)
    assert world.sh("touch next").returncode == 0
    assert [path.name for path in world.project.glob("[a-z]*")] == ["next"]


def test_another_program_that_holds_the_lock_is_named_and_not_killed(world):
    daemon(world)
    client.shut_down(world.env)
    code = "from sandgate import client; from sandgate.protocol import launch, watchdog\n"
    code += "launch.DEADLINE_SECONDS, watchdog._ASLEEP_SAMPLES_NOT_LISTENING = 1, 2; client.call('status')"
    with open(f"{address(world)}.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert f"kill process {os.getpid()}" in world.run(sys.executable, "-c", code, cwd=CHECKOUT).stderr
