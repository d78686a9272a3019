"""The supervisor of a real local sandbox, asked directly."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandgate.backends import guest_command
from sandgate.backends.local import calls_under_way
from sandgate.backends.local.call_paths import CallPaths
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.backends.local.supervisor import library
from sandgate.base import safefs
from sandgate.config import Config
from sandgate.policy import Policy
from sandgate.protocol.start import StartMessage
from sandgate.workspace import locate
from tests.world import wait_for

pytestmark = pytest.mark.sandbox


@pytest.fixture
def sandbox(world, either_loop):
    made = LocalSandbox(Policy("", locate.at(world.project), world.folders, Config(), world.env))
    made.supervisor.watch({str(world.project): False})  # As for any command. It opens the short way.
    yield made
    made.stop()


def run(world, sandbox, script):
    start, output = StartMessage(), []
    start.argv, start.cwd, start.env = ["sh", "-c", script], str(world.project), world.env
    with sandbox.connect() as channel:
        status = guest_command.run(channel, start, lambda _, piece: output.append(piece))
    return status, b"".join(output).decode()


def quiet_moment(supervisor):
    return wait_for(lambda: not supervisor.in_call_between(now := time.time(), now) and now)


def test_it_tells_when_calls_were_under_way(world, sandbox):
    supervisor = sandbox.supervisor
    before = quiet_moment(supervisor)
    assert run(world, sandbox, "mkdir made; sleep 600 &") == (0, "")
    after = quiet_moment(supervisor)
    assert supervisor.in_call_between(before, after)
    assert not supervisor.in_call_between(after, time.time())


def test_a_call_counts_for_as_long_as_it_lasts(world, sandbox):
    run(world, sandbox, "mkfifo pipe; (touch ready; echo x > pipe) &")
    wait_for((world.project / "ready").exists)
    wait_for(lambda: all(sandbox.supervisor.in_call_between(time.time(), time.time()) for _ in range(200)))
    assert (world.project / "pipe").read_text() == "x\n"
    quiet_moment(sandbox.supervisor)


def test_a_process_that_computes_is_seen_to_have_left_its_call(world):
    with subprocess.Popen(["sh", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE) as busy:
        busy.stdout.readline()
        call = calls_under_way.Progress((0, 1, ()))

        def has_left():
            call.runtime = call.runtime and 1 << 62  # Not merely for having run so long.
            return not calls_under_way.may_be_in(busy.pid, call)

        try:
            wait_for(has_left)
        finally:
            busy.kill()


def test_a_descriptor_that_is_hidden_in_a_socket_counts_as_open(world, sandbox):
    hide = (
        "import os, socket, time; a, b = socket.socketpair(); fd = os.open('file', os.O_WRONLY);"
        "socket.send_fds(a, [b'x'], [fd]); os.close(fd); os.mkdir('ready'); time.sleep(600)"
    )
    with world.write(world.project / "file", "").open() as file:
        assert not sandbox.supervisor.has_open(file.fileno())
        run(world, sandbox, f'python3 -c "{hide}" &')
        wait_for((world.project / "ready").exists)
        assert sandbox.supervisor.has_open(file.fileno())


def test_paths_are_claimed_as_the_sandbox_resolves_them_once_their_writer_is_admitted(world, sandbox):
    top, supervisor, asked = str(world.project), sandbox.supervisor, []
    with (world.root / "claims").open("a+") as log:

        def admit(writer, folder, path):
            asked.append((path, os.path.exists(path)))
            supervisor.admit(writer, folder, "token", log.fileno())

        supervisor.cover([top], admit)
        script = f"ln -s {top} /tmp/way; mkdir /tmp/way/a; cd a; ln -s ../b link; "
        script += "setsid -w touch link; mv ../a ../c"
        assert run(world, sandbox, script) == (0, "")
        log.seek(0)
        lines = [json.loads(line) for line in log.read().split("\n")[1:]]
    assert asked == [(f"{top}/a", False)]
    claimed = {os.path.relpath(line[1], top): line[4:] for line in lines}
    assert claimed == {"a": ["", True], "a/link": ["", False], "b": ["", False], "c": [f"{top}/a", True]}


def test_one_claim_serves_a_skipped_package_but_not_what_leads_out_of_it(world, sandbox):
    top, supervisor = str(world.project), sandbox.supervisor
    for name in ("src/linked", "node_modules/a/lib/old"):
        world.write(world.project / name, "")
    os.link(world.project / "src/linked", world.project / "node_modules/a/linked")
    with (world.root / "claims").open("a+") as log:

        def claimed(script):
            start = log.seek(0, os.SEEK_END)
            assert run(world, sandbox, script) == (0, "")
            log.seek(start)
            lines = map(json.loads, log.read().split("\n")[1:])
            return [os.path.relpath(line[1], top) + "/" * line[5] for line in lines]

        skipped = ["node_modules"]
        supervisor.cover([top], lambda who, at, _: supervisor.admit(who, at, "token", log.fileno(), skipped))
        assert claimed(
            "cd node_modules; touch a/new a/lib/new; echo x > a/linked; rm a/lib/old a/lib/new; rmdir a/lib;"
            "ln -s ../../src a/lib; mkdir a/lib/made; rm a/lib/linked; mkdir b; : > ../twice; : > ../twice"
        ) == [
            *("node_modules/a/", "node_modules/a/linked", "node_modules/a/lib"),
            *("src/made", "src/linked", "node_modules/b", "twice"),
        ]
        world.write(world.project / "inner/.git/refs/node_modules/a/one", "")
        assert claimed("rm inner/.git/refs/node_modules/a/one") == ["inner/.git/refs/node_modules/a/one"]


@contextlib.contextmanager
def claiming(world, sandbox):
    """Gives a function that runs Python code, and returns the claims, with a slash after each tree."""
    top, supervisor = str(world.project), sandbox.supervisor
    with (world.root / "claims").open("a+") as log:

        def claimed(code):
            start = log.seek(0, os.SEEK_END)
            world.write(world.project / "work.py", f"import os, threading\n{code}")
            assert run(world, sandbox, "python3 work.py") == (0, "")
            log.seek(start)
            lines = map(json.loads, log.read().split("\n")[1:])
            return {line[1].removeprefix(top + "/") + "/" * line[5]: line[3] for line in lines}

        skipped = ["node_modules"]
        supervisor.cover([top], lambda who, at, _: supervisor.admit(who, at, "token", log.fileno(), skipped))
        yield claimed


def test_each_name_in_a_run_of_new_files_is_claimed_for_what_it_is(world, sandbox, either_loop):
    old = world.write(world.project / "tree/old", "")
    for name in ("elsewhere/file", "tree/inner/file"):
        world.write(world.project / name, "")
    (world.project / "tree/link").symlink_to("../elsewhere")
    (world.project / "tree/dangling").symlink_to("../target")
    plain = ['quo"te', "back\\slash", "line\nend", "é", "\udcff", "...", "x" * 255, "inner/new"]
    odd = {
        "link/new": "elsewhere/new", "dangling": "target", "../up": "up", "inner/../side": "tree/side",
        "./dot": "tree/dot", "inner//twice": "tree/inner/twice", "old": "tree/old",
    }  # fmt: skip
    with claiming(world, sandbox) as claimed:
        found = claimed(f"""
def make(name, **where):
    for one in ("tree/usual", "tree/usual2"):
        os.close(os.open(one + str(len(os.listdir("tree"))), os.O_CREAT | os.O_WRONLY))
    os.close(os.open(name, os.O_CREAT | os.O_WRONLY, **where))
for name in {[*plain, *odd]!a}:
    make("tree/" + name)
make("held", dir_fd=os.open("tree/inner", os.O_RDONLY))
os.makedirs("tree/node_modules/a/lib")
make("tree/node_modules/a/lib/file")
os.chdir("tree/inner")
os.mkdir("moved")
""")
    others = {name: before for name, before in found.items() if "usual" not in name}
    assert others.pop("tree/old")[0] == old.stat().st_ino
    assert others.pop("tree/node_modules/a/") is None
    new = [f"tree/{name}" for name in (*plain, "inner/held", "inner/moved", "node_modules", "node_modules/a")]
    assert others == {name: [] for name in (*new, *odd.values()) if name != "tree/old"}
    assert {name for name in found if "usual" in name} == {
        f"tree/{path.name}" for path in world.project.glob("tree/usual*")
    }
    maps = Path(f"/proc/{sandbox.supervisor._process.pid}/maps").read_text()
    assert (str(library(world.folders)) in maps) == (either_loop == "compiled")


def test_a_name_that_is_opened_with_a_folder_as_its_root_is_claimed_in_that_folder(world, sandbox):
    (world.project / "image").mkdir()
    with claiming(world, sandbox) as claimed:
        found = claimed("""
import ctypes, struct
in_root = struct.pack("3Q", os.O_CREAT | os.O_WRONLY, 0o600, 0x10)
for name in (b"/absolute", b"../climbs", b"plain"):
    assert ctypes.CDLL(None).syscall(437, os.open("image", os.O_PATH), name, in_root, len(in_root)) > 0
""")
    assert found == {f"image/{name}": [] for name in ("absolute", "climbs", "plain")}
    assert len(os.listdir(world.project / "image")) == 3


def test_a_folder_that_is_made_again_is_claimed_once_it_is_missing(world, sandbox):
    (world.project / "tree/inner").mkdir(parents=True)
    with claiming(world, sandbox) as claimed:
        found = claimed("""
import contextlib
for name in ("tree/a", "tree/b", "tree", "tree/inner", "tree/c"):
    with contextlib.suppress(FileExistsError):
        os.mkdir(name)
for name in ("tree/a", "tree/b", "tree/c", "tree/inner", "tree"):
    os.rmdir(name)
os.makedirs("tree/again")
""")
    assert set(found) == {"tree", *(f"tree/{name}" for name in ("a", "b", "c", "inner", "again"))}


def test_a_folder_that_is_replaced_during_a_run_of_new_files_is_looked_at_afresh(world, sandbox):
    old = world.write(world.project / "spare/old", "")
    for name in ("again", "swapped", "elsewhere"):
        (world.project / "tree" / name).mkdir(parents=True)
    other = world.write(world.project / "tree/elsewhere/old", "")
    inode, swapped = old.stat().st_ino, world.project / "tree/swapped"

    def swap():
        wait_for((swapped / "9").exists)
        swapped.rename(world.project / "away")
        old.parent.rename(swapped)

    with claiming(world, sandbox) as claimed, ThreadPoolExecutor() as pool:
        swapping = pool.submit(swap)
        found = claimed("""
import contextlib, itertools, time
def make(*names):
    for name in names:
        os.close(os.open(f"tree/{name}", os.O_CREAT | os.O_WRONLY))
make("again/a", "again/b", "again/c", "elsewhere/new", "elsewhere/old")
for name in "abc":
    os.unlink(f"tree/again/{name}")
os.rmdir("tree/again")
os.symlink("elsewhere", "tree/again")
make("again/d", "again/e", "again/f")
for index in itertools.count():
    with contextlib.suppress(FileNotFoundError):
        make(f"swapped/{index}")
    time.sleep(0.002)
    if os.path.exists("tree/swapped/old"):
        break
time.sleep(0.002)
make("swapped/old")
""")
        swapping.result()
    assert [found[f"tree/{name}/old"][0] for name in ("swapped", "elsewhere")] == [inode, other.stat().st_ino]
    assert [found[f"tree/elsewhere/{name}"] for name in "def"] == [[]] * 3


def test_many_threads_write_at_once_and_are_seen_to_have_finished(world, sandbox):
    (world.project / "tree").mkdir()
    with claiming(world, sandbox) as claimed:
        found = claimed("""
together = threading.Barrier(100)
def make(number):
    together.wait()
    for index in range(5):
        os.mkdir(f"tree/{number}-{index}")
for number in range(100):
    threading.Thread(target=make, args=[number]).start()
""")
    assert found == {f"tree/{number}-{index}": [] for number in range(100) for index in range(5)}
    quiet_moment(sandbox.supervisor)


def test_the_daemon_is_heard_among_calls_that_never_pause(world, sandbox):
    (world.project / "tree").mkdir()
    loop = "import os\nwhile True: os.mkdir('tree/new'); os.rmdir('tree/new')"
    world.write(world.project / "loop.py", loop)
    with claiming(world, sandbox):
        run(
            world, sandbox, "for copy in 1 2 3; do (mkdir -p $copy/tree; cd $copy; python3 ../loop.py) & done"
        )
        wait_for(lambda: len({path for _, path in sandbox.supervisor.unfinished()[0] if "new" in path}) > 1)
        assert all(sandbox.supervisor.in_call_between(time.time() - 1, time.time()) for _ in range(100))


def test_a_pause_after_a_run_of_calls_is_noticed_unasked(world, sandbox):
    (world.project / "tree").mkdir()
    with claiming(world, sandbox) as claimed:
        assert len(claimed("for index in range(50): os.mkdir(f'tree/{index}')")) == 50
    status = Path(f"/proc/{sandbox.supervisor._process.pid}/status")

    def sleeps_on():
        before = status.read_text()
        time.sleep(0.1)
        return status.read_text() == before and time.time()

    moment = wait_for(sleeps_on)
    assert not sandbox.supervisor.in_call_between(moment, time.time())


def test_a_path_that_climbs_is_resolved_while_other_files_are_being_renamed(tmp_path):
    (tmp_path / "folder").mkdir()
    name = bytes(tmp_path / "folder") + b"/../folder" * 20
    loop = "import os; os.mkdir('a'); print(flush=True)\nwhile True: os.rename('a', 'b'); os.rename('b', 'a')"
    with (
        safefs.folder("/") as root,
        subprocess.Popen([sys.executable, "-c", loop], cwd=tmp_path, stdout=subprocess.PIPE) as renamer,
    ):
        try:
            renamer.stdout.readline()
            paths = CallPaths(root)
            inodes = [paths.find(name, False)[1][:1] for _ in range(3000)]
        finally:
            renamer.kill()
    assert inodes == [[(tmp_path / "folder").stat().st_ino]] * 3000


def test_a_refused_write_fails_and_reads_go_on(world, sandbox):
    top, supervisor = str(world.project), sandbox.supervisor
    world.write(world.project / "file", "kept\n")
    supervisor.cover([top], lambda writer, folder, _: supervisor.refuse(writer, folder))
    status, output = run(world, sandbox, "rm file; cat file")
    assert status == 0 and "Read-only file system" in output and "kept\n" in output


def test_the_sandbox_ends_with_its_supervisor(world, sandbox):
    run(world, sandbox, "sleep 600 &")
    os.kill(sandbox.supervisor._process.pid, signal.SIGKILL)
    wait_for(lambda: not os.path.exists(f"/proc/{sandbox.pid}"))
    assert not sandbox.alive() and sandbox.supervisor.in_call_between(0, 1)
