"""Who changed it: real sandboxes, with other commands, servers and the user at work beside each other."""

import contextlib
import json
import os
import random
import signal
import sqlite3
import sys
import time

import pytest

from sandgate import client
from sandgate.api import Session
from sandgate.backends.local import supervisor
from sandgate.protocol import claims
from sandgate.undo import heartbeat
from tests.network.servers import free_port
from tests.trees import listing
from tests.undo.steps import UNSUPERVISED, sh, undo
from tests.world import wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]


@pytest.fixture
def project(world):
    world.commit({"src/a.py": "one\n", "src/b.py": "two\n", ".gitignore": ".env\ndist\nbundle.js\n"})
    world.write(world.project / "notes.md", "untracked\n")
    return world.project


def record_of(world, text):
    return next(one for one in world.report("log", "-n", "0") if text in one["command"])


def changed(record):
    return {change["path"] for change in record["changes"]}


@contextlib.contextmanager
def paused(world, before, after="true", *arguments):
    """A command that waits between its two halves for as long as the block lasts."""
    script = f"{before}; echo half; read go; {after}"
    with world.start(world.folders.executor, "--keep-alive", *arguments, "-c", script) as process:
        try:
            assert process.stdout.readline() == b"half\n", process.stderr.read()
            yield process
        finally:
            process.communicate(b"\n")


def claims_closed(world):
    """Looking at the history closes the claims that are over, as waiting a moment would."""
    client.call("history", world.env, root=str(world.project))


@pytest.mark.parametrize("supervised", [True, False])
@pytest.mark.parametrize("background", [True, False])
def test_the_users_commit_beside_a_server_stays(world, project, supervised, background):
    world.configure("" if supervised else UNSUPERVISED)
    port = free_port()
    server = f"python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 {'&' * background}"
    with world.start(world.folders.executor, "--keep-alive", "-c", server) as process:
        wait_for(lambda: world.run("curl", "-sf", f"127.0.0.1:{port}").returncode == 0)
        world.commit({"mine.txt": "mine\n"})
        process.terminate()
    world.report("stop")
    mine = listing(project)
    for _ in range(2):
        result = world.sandgate("undo", "--yes")
        assert result.returncode == 1 and listing(project) == mine
    assert "no command has changes left" in result.stderr


@pytest.mark.parametrize("session", ["one", "two"])
def test_each_of_two_commands_has_its_own_changes(world, project, session):
    with paused(world, "cat src/a.py >/dev/null; touch first", "echo x >last", "--session", "one"):
        sh(world, "rm -rf src", "--session", session)
        world.write(project / "mine", "mine\n")
    waiting, removal = record_of(world, "read go"), record_of(world, "rm -rf")
    assert changed(waiting) == {"first", "last"} and changed(removal) == {"src", "src/a.py", "src/b.py"}
    undo(world, removal["id"])
    assert (project / "src/a.py").exists() and (project / "first").exists()
    undo(world, waiting["id"])
    assert sorted(os.listdir(project)) == [".git", ".gitignore", "mine", "notes.md", "src"]


def test_a_file_that_two_commands_wrote_is_a_conflict_and_undo_moves_on(world, project):
    sh(world, "rm notes.md")
    with paused(world, "exec 3>>src/a.py; echo first >&3", "echo again >&3"):
        sh(world, "echo second >>src/a.py; touch other")
    first, second = record_of(world, "read go"), record_of(world, "second")
    result = world.sandgate("undo", "--yes")
    assert result.returncode == 1 and "src/a.py: it was changed since" in result.stdout
    assert f"src/a.py: record {second['id']} changed it too" in world.sandgate("undo", "--yes").stdout
    assert first["conflicts"] == second["conflicts"] == ["src/a.py"]
    undo(world)
    assert (project / "notes.md").exists() and not (project / "other").exists()
    assert (project / "src/a.py").read_text() == "one\nfirst\nsecond\nagain\n"


@pytest.mark.parametrize(
    "edit", ["echo more >>src/a.py", "sed -i s/one/1/ src/a.py", "mv src/a.py moved", "mv src lib"]
)
def test_the_users_edit_just_before_a_commands_own_is_a_conflict(world, project, edit):
    with paused(world, "touch started; sleep 0.03", edit):
        world.write(project / "src/a.py", "one\nmine\n")
    result = world.sandgate("undo", "--yes")
    assert result.returncode == 1 and "someone else changed it too" in result.stdout
    assert world.run("grep", "-rq", "mine", ".", "--exclude-dir=.git").returncode == 0


def test_the_users_edit_after_a_commands_own_is_a_conflict(world, project):
    with paused(world, "echo theirs >src/a.py; rm -f absent; mkdir -p src"):
        claims_closed(world)
        world.write(project / "src/a.py", "mine\n")
        world.write(project / "absent", "mine\n")
    assert changed(record_of(world, "theirs")) == {"src/a.py"}
    assert world.sandgate("undo", "--yes").returncode == 1
    assert (project / "src/a.py").read_text() == (project / "absent").read_text() == "mine\n"


def test_writes_of_a_detached_process_through_old_descriptors_belong_to_its_command(world, project):
    job = """import mmap, os, time
log, notes = open('log', 'w', buffering=1), open('notes.md', 'r+b')
memory = mmap.mmap(notes.fileno(), 0)
os.closerange(notes.fileno(), 100)
os.rename('log', 'log.1')
while not os.path.exists('go'): time.sleep(0.02)
memory[:2] = b'XX'
print('done', file=log)
while not os.path.exists('stop'): time.sleep(0.02)
"""
    world.write(project / "job.py", job)
    sh(world, "setsid -f python3 job.py >/dev/null 2>&1; until [ -e log.1 ]; do sleep 0.02; done")
    sh(world, "touch go; until grep -q done log.1; do sleep 0.02; done")
    assert changed(record_of(world, "touch go")) == {"go"}
    (project / "stop").touch()
    wait_for(lambda: not world.report("sessions")[0]["busy"])
    undo(world, record_of(world, "setsid")["id"])
    assert (project / "notes.md").read_text() == "untracked\n" and not (project / "log.1").exists()
    assert (project / "go").exists() and (project / "stop").exists()


def test_plain_undo_passes_over_build_output_but_not_over_what_cannot_be_rebuilt(world, project):
    world.write(project / ".env", "KEY=1\n")
    for command in ("rm notes.md", "rm .env", "cd src; echo >m.py; python3 -c 'import m'; rm m.py"):
        sh(world, command)
    assert (project / "src/__pycache__").exists()
    result = world.sandgate("undo", "--yes")
    assert "Passing over 3" in result.stdout and (project / ".env").exists()
    undo(world)
    assert (project / "notes.md").exists()


def test_a_watcher_that_builds_after_each_undo_does_not_hold_undo_up(world, project):
    sh(world, "rm notes.md")
    sh(world, "echo changed >src/a.py")
    build = "cmp -s src/a.py dist/a || { mkdir -p dist; cp src/a.py bundle.js; cp src/a.py dist/a; }"
    sh(world, f"while sleep 0.02; do {build}; done >/dev/null 2>&1 &")
    for _ in range(3):
        wait_for(lambda: world.run("cmp", "src/a.py", "dist/a").returncode == 0)
        world.sandgate("undo", "--yes")
    assert (project / "notes.md").exists() and (project / "src/a.py").read_text() == "one\n"


def test_plain_undo_comes_back_to_a_command_once_it_has_ended(world, project):
    sh(world, "rm notes.md")
    with paused(world, "exec 3>log; echo x >&3"):
        assert "still running" in world.sandgate("undo", "--yes").stderr
    undo(world)
    assert not (project / "log").exists() and not (project / "notes.md").exists()


@pytest.mark.parametrize("worktree", [True, False])
def test_what_a_script_does_in_another_folder_is_undone_with_it(world, project, worktree):
    other = world.home / "other"
    if worktree:
        world.git("worktree", "add", "-q", other)
    else:
        world.write(other / "src/a.py", "a")
        world.report("allow", other, "--write")
    world.write(project / "clean.sh", f"git branch made; rm -r notes.md {other}/src")
    before = listing(other), listing(project)
    sh(world, "sh clean.sh")
    after = listing(other), listing(project)
    done = undo(world)
    assert (listing(other), listing(project)) == before != after
    undo(world, done["undo_id"])
    assert (listing(other), listing(project)) == after


def test_a_single_file_that_is_opened_is_undone_and_nothing_beside_it_is_stored(world, project):
    file = world.write(world.home / "data/list.txt", "mine\n")
    beside = world.write(world.home / "data/private", "first")
    world.report("allow", file, "--write")
    assert sh(world, f"echo theirs >>{file}").stderr == ""
    beside.write_text("second")
    assert f"modified {file}" in world.sandgate("diff").stdout
    client.shut_down(world.env)
    done = undo(world)
    assert [step["path"] for step in done["steps"]] == [str(file)]
    assert (file.read_text(), beside.read_text()) == ("mine\n", "second")
    sh(world, f"echo again >>{file}")
    undo(world)
    assert sh(world, f"cat {file}; echo last >>{file}").stdout == "mine\n"
    file.write_text("edited\n")
    assert str(file) in world.sandgate("undo", "--yes").stdout and file.read_text() == "edited\n"
    for index in (world.folders.state / "history").glob("*/index.sqlite"):
        with contextlib.closing(sqlite3.connect(index)) as database:
            assert (b"private",) not in database.execute("SELECT path FROM entries").fetchall()


def test_a_limit_stops_the_first_write_and_no_read(world, project):
    world.configure("[undo]\nmax_files = 2\n")
    for _ in range(2):
        os.utime(project / "src/b.py", (1, 1))
        result = sh(world, "cat notes.md; git status --short; echo x >/dev/shm/x")
        assert (result.stdout, result.stderr) == ("untracked\n?? notes.md\n", "")
        result = world.sh("cat notes.md; rm notes.md; true")
        assert (result.returncode, result.stdout) == (
            125,
            "untracked\n",
        ) and "undo.max_files" in result.stderr


@pytest.mark.parametrize(
    ("more", "limit", "note"),
    [
        ("true", 1000, ""),
        ("rm long.txt", 1000, "this deleted or overwrote unsaved work in 1 file"),
        ("true", 200, "undo no longer covers dist/"),
    ],
)
def test_a_command_that_makes_many_files_gets_its_own_notes(world, project, more, limit, note):
    world.configure(f"[undo]\nmax_files = {limit}\n")
    world.write(project / "long.txt", "".join(f"{line}\n" for line in range(200)))
    before = listing(project)
    said = sh(world, f"touch made; mkdir dist; seq -f dist/%g 300 | xargs touch; {more}").stderr
    assert note in said and bool(said) == bool(note)
    assert sh(world, "mkdir -p dist").stderr == ""
    if limit > 300:
        undo(world)
        assert listing(project) == before


def test_many_new_files_give_an_undo_id_only_where_they_are_covered(world, project):
    world.write(project / "target/CACHEDIR.TAG", "")
    with Session(project, environ=world.env) as session:
        assert session.run("seq -f target/%g 300 | xargs touch").undo_id is None
        assert session.run("seq -f src/%g 300 | xargs touch").undo_id == record_of(world, "src/")["id"]
    assert (project / "target/300").exists()


def test_a_read_does_not_wait_for_the_first_snapshot_and_a_write_does(world, project):
    sh(world, "touch first")
    client.shut_down(world.env)
    (index,) = (world.folders.state / "history").glob("*/index.sqlite")
    world.write(project / "new", "new\n")
    with contextlib.closing(sqlite3.connect(index)) as holder:
        holder.execute("BEGIN IMMEDIATE")  # No snapshot can be stored until this ends.
        assert sh(world, "cat new").stdout == "new\n"
        with world.start(world.folders.executor, "--keep-alive", "-c", "echo soon; rm new") as process:
            assert process.stdout.readline() == b"soon\n"
            assert sh(world, "cat new").stdout == "new\n"
            holder.rollback()
            assert process.wait() == 0
    undo(world)
    assert (project / "new").exists()


def test_after_a_killed_daemon_only_what_was_claimed_is_the_commands(world, project):
    with paused(world, "echo theirs | tee src/a.py >src/b.py"):
        world.write(project / "beside", "mine\n")
        os.kill(world.report("status")["daemon"]["pid"], signal.SIGKILL)
    (project / "notes.md").unlink()
    time.sleep(2 * heartbeat.SLACK)
    world.write(project / "src/b.py", "mine\n")
    assert world.sandgate("undo", "--yes").returncode == 1
    assert [(project / name).read_text() for name in ("src/a.py", "src/b.py")] == ["one\n", "mine\n"]
    assert (project / "beside").exists() and not (project / "notes.md").exists()


def test_a_killed_daemon_had_noted_which_edits_came_after_the_commands_own(world, project):
    with paused(world, "echo theirs | tee src/a.py >src/b.py; rm -f absent"):
        pid = client.call("status", world.env)["pid"]
        (file,) = (world.folders.state / "history").glob(f"*/{claims.FILE}")
        wait_for(lambda: b'"absent": []' in file.read_bytes() and b'"src/b.py": [' in file.read_bytes())
        for name in ("src/b.py", "absent"):
            world.write(project / name, "mine\n")
        os.kill(pid, signal.SIGKILL)
    assert world.sandgate("undo", "--yes").returncode == 1
    contents = [(project / name).read_text() for name in ("src/a.py", "src/b.py", "absent")]
    assert contents == ["one\n", "mine\n", "mine\n"]


def test_doctor_says_whether_there_is_a_supervisor(world, project):
    def finding():
        checks = json.loads(world.sandgate("doctor", "--json").stdout)["checks"]
        return next(one for one in checks if one["check"] == "writers")

    assert finding()["state"] == "ok" and "compiled loop" not in finding()["detail"]
    supervisor.library(world.folders).unlink()
    assert finding()["state"] == "ok" and "no compiled loop" in finding()["detail"]
    world.configure(UNSUPERVISED)
    assert finding()["state"] == "warning"


def test_under_another_listener_commands_run_unsupervised(world, project):
    hold = """import ctypes, os, subprocess, sys
from sandgate.guest.init import _install
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
assert _install(libc, bytes.fromhex('060000000000ff7f')) >= 0
subprocess.run(sys.argv[1:], check=True)
"""
    script = "sandbox_exec --keep-alive -c 'rm notes.md' && sandgate undo --yes"
    result = world.run(sys.executable, "-c", hold, "sh", "-c", script)
    assert "It is not known who wrote" in result.stdout and (project / "notes.md").exists(), result.stderr


def steps(dice, name, count):
    """Shell commands that change only paths with `name` in them, in folders that all three share."""
    for _ in range(count):
        old, new = (f"{dice.choice(['.', 'src', f'{name}-dir'])}/{name}{dice.randrange(4)}" for _ in range(2))
        yield dice.choice([
            f"echo {dice.random()} >{new}", f"echo {dice.random()} >>{old}", f"sed -i s/0/1/ {old}",
            f"rm -rf {old}", f"mv -T {old} {new}", f"chmod {dice.choice([700, 755])} {old}",
            f"mkdir -p {new} && echo x >{new}/inner", f"ln -sfn nowhere/{name} {new}", f"cp -aT {old} {new}",
            f"setsid -w sh -c 'echo detached >{new}'", f"mv -T {name}-dir {name}-away && mkdir {name}-dir",
            f"sleep 0.0{dice.randrange(6)}",
        ])  # fmt: skip


@pytest.mark.parametrize("seed", range(int(os.environ.get("SANDGATE_TEST_SEEDS", 3))))
def test_three_writers_at_once(world, either_loop, project, seed):
    dice, names = random.Random(seed), ["left", "right", "user"]

    def owned(name):
        return {path: entry for path, entry in listing(project).items() if name in path}

    for name in names:
        world.write(project / f"{name}-dir/{name}0", "0\n")
        world.run("sh", "-c", "\n".join(steps(dice, name, 10)))
    sh(world, "mkdir dist; while sleep 0.02; do ls -R src >dist/all; done >/dev/null 2>&1 &")
    before = {name: owned(name) for name in names}
    scripts = {name: "\n".join([f"touch {name}-began", *steps(dice, name, 60)]) for name in names}
    running = [
        world.start("sh", "-c", scripts["user"]),
        world.start(world.folders.executor, "--keep-alive", "-c", scripts["left"]),
        world.start(world.folders.executor, "--session", dice.choice("ab"), "-c", scripts["right"]),
    ]
    while any(process.poll() is None for process in running):
        claims_closed(world)  # So that snapshots are taken in the middle of it all.
        time.sleep(dice.random() / 5)
    for process in running:
        process.communicate()
    expected = {name: owned(name) for name in names}
    for name in dice.sample(names[:2], 2):
        record = record_of(world, f"{name}-began")
        assert all(name in path for path in changed(record)) and not record["conflicts"]
        undo(world, record["id"])
        expected[name] = before[name]
        assert {name: owned(name) for name in names} == expected


@pytest.mark.parametrize("undone_first", [False, True])
def test_a_server_that_holds_its_log_open_does_not_hold_undo_up(world, project, undone_first):
    script = """
import os, time
while not os.path.exists("dist"):
    time.sleep(0.01)
with open("server.log", "ab", 0) as log:
    while True:
        log.write(b".")
        open("state", "a").close()
        time.sleep(0.01)
"""
    world.write(project / "server.py", script)
    sh(world, "rm notes.md")
    sh(world, "rm src/a.py; python3 server.py >/dev/null 2>&1 &")
    if undone_first:
        undo(world)
    (project / "dist").mkdir()
    wait_for((project / "state").exists)
    first = json.loads(world.sandgate("undo", "--yes", "--json").stdout)
    assert [one["path"] for one in first["refused"]] == ["server.log"] and (project / "src/a.py").exists()
    wait_for((project / "state").exists)
    assert undo(world)["command"] == "rm notes.md" and (project / "notes.md").exists()


@pytest.mark.parametrize("beside_a_server", [False, True])
def test_a_key_that_the_guard_takes_out_does_not_keep_git_from_being_undone(world, project, beside_a_server):
    config = (project / ".git/config").read_bytes()
    if beside_a_server:
        sh(world, "sleep 60 >/dev/null 2>&1 &")
    sh(world, "git branch made; git config user.name x; git config core.pager theirs; sleep 0.2")
    world.report("stop")
    assert not undo(world)["refused"]
    assert not world.git("branch", "--list", "made") and (project / ".git/config").read_bytes() == config
