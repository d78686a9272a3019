"""One project is stopped at a known point, and another is served meanwhile."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandgate import client
from sandgate.control import records
from sandgate.control.survey import Place
from sandgate.daemon import wiring
from sandgate.sessions.registry import Sessions
from sandgate.workspace import locate
from tests.world import wait_for


@pytest.fixture
def other(world):
    folder = world.home / "other"
    world.git("init", "-q", folder)
    return folder


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as made:
        yield made


def daemon_pid(world):
    return client.call("status", world.env)["pid"]


def open_files(pid):
    found = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                found.add(os.readlink(link))
    return found


def kill_daemon(world):
    pid = daemon_pid(world)
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    os.kill(pid, signal.SIGKILL)
    # Its first thread lets go of the files before the others do.
    wait_for(lambda: not any(open_files(task.name) for task in tasks))


@contextlib.contextmanager
def blocked_at(world, place):
    """Holds a place's record, as the CLI can. Gives a function that waits until the daemon is stuck on it."""
    with records.opened(world.folders) as store, store.locked(place):
        (lock,) = (world.folders.state / "control/places").glob(f".{records._name(place)}.lock")
        yield lambda: wait_for(lambda: str(lock) in open_files(daemon_pid(world)))


def assert_served(world, folder):
    assert world.hook("git status", cwd=folder, session="another").permission != "deny"
    result = world.sh("echo made > file; cat file", cwd=folder)
    assert (result.returncode, result.stdout) == (0, "made\n"), result.stderr
    undone = world.sandgate("undo", "--yes", cwd=folder)
    assert undone.returncode == 0 and not (folder / "file").exists(), undone.stderr


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_check_of_control_files_holds_up_only_its_own_project(world, other, pool):
    assert world.sh("true").returncode == 0
    with blocked_at(world, Place("git", f"{world.project}/nested/.git")) as stuck:
        command = pool.submit(world.sh, "git init -q nested && echo ran")
        stuck()
        assert_served(world, other)
        assert not command.done()
    assert command.result().stdout == "ran\n"


@pytest.mark.sandbox
@pytest.mark.slow
def test_an_undo_that_a_new_daemon_finishes_holds_up_only_its_own_project(world, other, pool):
    world.commit({"kept": "text"})
    assert world.sh("rm kept").returncode == 0
    client.shut_down(world.env)
    with blocked_at(world, Place("top", str(world.project))) as stuck:
        undo = pool.submit(world.sandgate, "undo", "--yes")
        stuck()
        kill_daemon(world)
        assert undo.result().returncode != 0
        assert_served(world, other)
        stuck()
        # Nothing but the recovery keeps this call waiting: its verdict needs no check of control files.
        call = pool.submit(world.sh, "ls .claude/settings.json || echo gone")  # A hook would give up in time.
        assert_served(world, other)
        assert not call.done()
    assert call.result().stdout == "gone\n"
    assert world.sh("cat kept").stdout == "text"


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_last_check_that_a_new_daemon_makes_holds_up_only_its_own_project(world, other, pool):
    assert world.sh("sleep 600 > /dev/null 2>&1 &").returncode == 0
    kill_daemon(world)
    world.write(world.project / ".claude/settings.json", "{}")
    with blocked_at(world, Place("git", f"{world.project}/.git")) as stuck:
        assert_served(world, other)
        stuck()
        call = pool.submit(world.hook, "pwd")
        assert_served(world, other)
        assert not call.done()
    assert call.result().permission != "deny"
    assert not (world.project / ".claude/settings.json").exists()


def test_an_undo_prepares_only_the_sandboxes_that_can_see_it(world, other):
    sessions, prepared = Sessions(world.folders, wiring.BACKENDS), []
    session = sessions.named("default", locate.at(world.project), world.env)
    session.sandbox, session._prepared_for = (
        SimpleNamespace(prepare=prepared.append),
        session.policy(world.env),
    )
    session.prepare_again({str(other)})
    assert not prepared
    session.prepare_again({str(other), str(world.project)})
    assert len(prepared) == 1


def test_replacing_a_session_holds_up_no_other(world, other, pool):
    sessions = Sessions(world.folders, wiring.BACKENDS)
    entered, proceed = threading.Event(), threading.Event()

    def named(folder):
        return sessions.named("default", locate.at(folder), world.env)

    old = named(world.project)
    old.release = lambda: (entered.set(), proceed.wait())
    sessions._records.remove(old.record.key)
    try:
        replaced = pool.submit(named, world.project)
        assert entered.wait(20)
        served = pool.submit(named, other).result(20)
        assert pool.submit(sessions.routed, served.id, other, world.env).result(20) is served
        assert pool.submit(sessions.for_agent, "claude", "a", other, other, world.env).result(20)
        assert served in pool.submit(sessions.stored).result(20)
        assert not replaced.done()
    finally:
        proceed.set()
    assert replaced.result().id != old.id
