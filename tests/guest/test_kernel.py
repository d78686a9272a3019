"""The kernel, as `sandbox_exec --keep-alive --code` and the Python API reach it."""

import contextlib
import sys
import sysconfig

import pytest

from sandgate import client
from sandgate.api import Session
from tests.world import World, wait_for

pytestmark = pytest.mark.sandbox


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("user").resolve())) as made:
        yield made


@pytest.fixture
def world(user):
    """One daemon serves all of these tests, each in a project of its own."""
    user.project = user.home / f"{len(list(user.home.iterdir()))}/project"
    user.project.mkdir(parents=True)
    user.git("init", "-q")
    yield user
    Session(user.project, environ=user.env).reset()


@pytest.fixture
def session(world):
    return Session(world.project, environ=world.env)


def code(world, text, *arguments, **options):
    return world.exec("--keep-alive", *arguments, "--code", text, **options)


def shown(session, text):
    result = session.run_code(text)
    assert result.status == 0, result
    return result.stdout.decode()


def busy(world):
    (found,) = (one for one in client.call("sessions", world.env) if one["workspace"] == str(world.project))
    return found["busy"]


def test_the_executor_and_the_api_share_variables_and_other_sessions_do_not(world, session):
    assert code(world, "import math\nx = 6").stdout == ""
    assert shown(session, "print('a')\nx * 7, math.pi > 3") == "a\n(42, True)\n"
    assert shown(session, "_[0]") == "42\n"
    assert shown(session, "x;") == shown(session, "") == ""
    assert "NameError" in world.exec("--session", "other", "--code", "x").stderr
    assert "NameError" in world.exec("--code", "x").stderr
    session.reset()
    after = session.run_code("x")
    assert b"NameError" in after.stderr and after.notes == ()


def test_a_traceback_shows_only_the_users_lines(session):
    shown(session, "def divide(n):\n    return 1 / n")
    result = session.run_code("x = 1\n\ndivide(0)")
    places = [line.strip() for line in result.stderr.decode().splitlines() if "File" in line]
    assert places == ['File "<code-2>", line 3, in <module>', 'File "<code-1>", line 2, in divide']
    assert (result.status, b"return 1 / n" in result.stderr) == (1, True)
    mistyped = session.run_code("x = 2\nif x\n")
    assert mistyped.stderr.startswith(b'  File "<code-3>", line 2') and b"SyntaxError" in mistyped.stderr
    assert shown(session, "x") == "1\n"


def test_streams_and_status_are_as_in_a_fresh_python(world):
    text = "import os, sys\nos.system('echo child')\nprint(input(), file=sys.stderr)\nsys.exit(3)"
    result = code(world, text, input="first\nunread\n")
    assert (result.returncode, result.stdout, result.stderr) == (3, "child\n", "first\n")
    assert code(world, "sys.stdin.read()", input="next").stdout == "'next'\n"
    assert code(world, "sys.stdout.buffer.write(b'\\xff'); sys.stdout.close()", input=b"").stdout == b"\xff"
    assert code(world, "print('open again'); exit('why')").stdout == "open again\n"
    assert code(world, "input()", input="still\n").stdout == "'still'\n"


def test_the_callers_folder_and_variables_apply_and_the_codes_own_last(world):
    (world.project / "sub").mkdir()
    world.write(world.project / "json.py", "raise SystemExit('shadowed')")
    world.write(world.project / "mine.py", "VALUE = 5")
    look = "import os; print(os.path.basename(os.getcwd()), os.environ.get('A'), os.environ.get('B'))"
    assert code(world, f"import mine; {look}", "--env", "A=1").stdout == "project 1 None\n"
    assert code(world, f"os.chdir('/tmp'); os.environ['B'] = '2'; {look}").stdout == "tmp None 2\n"
    assert code(world, look).stdout == "tmp None 2\n"
    assert code(world, look, cwd=world.project / "sub").stdout == "sub None 2\n"


def test_await_works_at_the_top_level_and_tasks_go_on_between_calls(world, session):
    assert shown(session, "import asyncio\nawait asyncio.sleep(0, 'slept')") == "'slept'\n"
    assert shown(session, "asyncio.run(asyncio.sleep(0, 1))") == "1\n"
    later = "async def later():\n    await asyncio.sleep(0.1)\n    open('done', 'w').close()\n"
    shown(session, later + "await asyncio.to_thread(int)\ntask = asyncio.create_task(later())")
    wait_for((world.project / "done").exists)
    assert shown(session, "task.done()") == "True\n"
    assert not busy(world)


@pytest.mark.parametrize("wait", ["time.sleep(60)", "while True: pass", "await asyncio.sleep(60)"])
def test_a_timeout_interrupts_and_keeps_the_state(session, wait):
    shown(session, "import asyncio, time")
    result = session.run_code(f"x = 1\nprint('so far')\n{wait}", timeout=0.3)
    assert (result.state, result.status, result.stdout) == ("timed_out", 124, b"so far\n")
    assert shown(session, "x") == "1\n"


def test_code_that_will_not_stop_costs_the_kernel(session):
    shown(session, "import signal, time")
    result = session.run_code("signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)", timeout=0.5)
    assert result.status == 124 and "did not stop" in result.notes[0]
    assert shown(session, "'time' in globals()") == "False\n"


def test_a_dead_kernel_restarts_and_says_so(world, session):
    result = code(world, "import os; x = 1; os._exit(7)")
    assert result.returncode == 7 and "kernel died" in result.stderr
    again = session.run_code("import os; 'x' in globals(), os.getpid()")
    assert again.stdout.startswith(b"(False") and "this is a new one" in again.notes[0]
    assert session.run(f"kill {again.stdout.decode().split()[1][:-1]}").status == 0
    once_more = session.run_code("1 + 1")
    assert once_more.stdout == b"2\n" and "this is a new one" in once_more.notes[0]


def test_calls_wait_their_turn_and_a_waiting_one_can_be_stopped(world, session):
    first = session.start_code("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nx = [1]")
    second, third = session.start_code("x.append(2)"), session.start_code("x")
    assert second.stop().state == "stopped"
    assert session.run("touch go").status == 0
    assert (first.wait().status, third.wait().stdout) == (0, b"[1]\n")


def test_an_idle_kernel_is_not_busy_but_code_that_it_left_running_is(world, session):
    shown(
        session, "import os, subprocess, threading, time; child = subprocess.Popen('true'); time.sleep(0.1)"
    )
    assert not busy(world)
    shown(session, "def wait():\n    while not os.path.exists('go'): time.sleep(0.01)")
    shown(session, "threading.Thread(target=wait).start()")
    assert busy(world)
    world.write(world.project / "go", "")
    wait_for(lambda: not busy(world))
    pid = shown(session, "os.getpid()").strip()
    assert session.run(f"kill -CONT {pid}").status == 0
    assert not busy(world)
    shown(session, "child = subprocess.Popen(['sleep', '60'])")
    assert busy(world)


def test_what_the_code_defines_can_be_sent_to_worker_processes(session):
    shown(session, "import multiprocessing\ndef double(n): return 2 * n")
    assert (
        shown(session, "with multiprocessing.Pool(2) as pool: print(pool.map(double, [1, 2]))") == "[2, 4]\n"
    )


@pytest.mark.slow
def test_figures_come_back_from_the_projects_environment(world, session):
    made = world.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    assert made.returncode == 0, made.stderr
    libraries = sysconfig.get_path("purelib")
    world.configure(f"[sandbox]\nread = [{libraries!r}]")
    world.write(next(world.project.glob(".venv/lib/*/site-packages")) / "shared.pth", libraries)
    assert shown(session, "import sys; print(sys.prefix)") == f"{world.project}/.venv\n"
    result = session.run_code(
        "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.bar([1], [2]);"
    )
    assert [figure[:4] for figure in result.figures] == [b"\x89PNG"] * 2, result
    assert session.run_code("1").figures == ()
    saved = code(world, "plt.plot([1]); plt.show()").stderr.split()[-1]
    assert session.read_file(saved)[:4] == b"\x89PNG"
    assert session.run(["rm", saved]).status == 0
