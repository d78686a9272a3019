"""Undo as a user meets it: real sandboxes, and the `sandgate` command."""

import os
import pty
import signal
import time

import pytest

from sandgate import client
from sandgate.undo import heartbeat
from tests.network.servers import free_port
from tests.trees import listing
from tests.undo.steps import UNSUPERVISED, sh, undo
from tests.world import wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow, pytest.mark.as_user]


@pytest.fixture
def project(world):
    world.commit({"src/a.py": "one\n", "src/b.py": "two\n", ".gitignore": ".env\n"})
    world.write(world.project / "src/a.py", "edited\n")
    world.write(world.project / ".env", "DATABASE=hunter2\n", 0o600)
    world.write(world.project / "notes.txt", "untracked\n")
    return world.project


def changed(record):
    return [change["path"] for change in record["changes"]]


def test_the_usual_disasters_are_taken_back_whole(world, project):
    world.git("config", "core.pager", "cat")
    world.write(project / ".git/hooks/pre-commit", "#!/bin/sh\n", 0o755)
    before = listing(project)
    for command in (
        "git reset --hard",
        "git clean -fdX",
        "rm -rf .git src",
        "sed -i s/e/x/ src/*.py",
        "mkdir old && mv src notes.txt old && rm -r old",
        "git add -A && git commit -qm work && git gc -q --prune=now",
    ):
        world.sh(command)
        assert listing(project) != before
        undo(world)
        assert listing(project) == before, command
    world.git("fsck", "--full")


def test_undo_works_from_a_subfolder_with_the_daemon_and_git_gone(world, project):
    before = listing(project)
    result = world.exec("-c", "rm -rf .git src/a.py")
    assert "deleted or overwrote the git repository" in result.stderr
    client.shut_down(world.env)
    world.run("rm", "-rf", ".git/hooks")
    undo(world, cwd=project / "src")
    assert listing(project) == {path: entry for path, entry in before.items() if "/hooks" not in path}


def test_later_work_stays_unless_forced_and_undo_can_be_undone(world, project):
    sh(world, "mkdir out; echo x > out/x; echo new | tee src/a.py src/b.py")
    world.write(project / "src/a.py", "mine\n")
    world.write(project / "out/mine", "mine\n")
    result = world.sandgate("undo", "--yes")
    assert result.returncode == 1 and "src/a.py: it was changed since" in result.stdout
    assert [(project / name).read_text() for name in ("src/a.py", "src/b.py")] == ["mine\n", "two\n"]
    assert os.listdir(project / "out") == ["mine"]
    forced = undo(world, "--force")
    assert (project / "src/a.py").read_text() == "edited\n" and (project / "out/mine").exists()
    undo(world, forced["undo_id"])
    assert (project / "src/a.py").read_text() == "mine\n"


def test_without_yes_it_only_shows_the_plan_or_asks_on_a_terminal(world, project):
    sh(world, "rm notes.txt")
    result = world.sandgate("undo")
    assert result.returncode == 1 and "bring back notes.txt" in result.stdout and "--yes" in result.stderr
    for answer, restored in ((b"n\n", False), (b"y\n", True)):
        assert not (project / "notes.txt").exists()
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        with world.start(world.folders.commands / "sandgate", "undo", stdin=theirs, stdout=theirs) as process:
            assert process.wait() == (not restored)
        os.close(ours)
        os.close(theirs)
    assert (project / "notes.txt").exists()


def test_the_log_masks_secrets_and_does_not_charge_edits_between_commands(world, project):
    world.hook("ls")
    world.sh("echo x > made; API_TOKEN=hunter2 false")
    world.write(project / "by-hand", "x")
    sh(world, "true")
    log = world.report("log")
    assert [(one["verdict"], one["status"], changed(one)) for one in log] == [
        ("host", None, []),
        ("sandbox", 1, ["made"]),
        ("sandbox", 0, []),
    ]
    text = world.sandgate("log", "-n", "2").stdout
    assert "API_TOKEN=***" in text and "hunter2" not in text and "host" not in text


def test_diff_shows_no_secret_hidden_file_or_terminal_escape(world, project):
    world.write(project / "private/plan.txt", "classified\n")
    sh(world, r"mv private moved; mv .env env.txt; printf 'x\033[2J\n' | tee src/b.py $'odd\033]0;'")
    world.configure('[sandbox]\nhide = ["private/plan.txt"]\n')
    for result in (world.sandgate("diff"), world.sandgate("diff", "1", "--json")):
        assert (
            "-two" in result.stdout and "DATABASE=***" in result.stdout and "moved/plan.txt" in result.stdout
        )
        assert not any(leak in result.stdout for leak in ("\033", "hunter2", "classified"))
    assert "\033[31m-two" in world.sandgate("diff", env={"FORCE_COLOR": "1"}).stdout


def test_restore_brings_back_one_path(world, project):
    sh(world, "echo 2 > src/a.py; rm notes.txt")
    sh(world, "echo 3 > src/a.py")
    world.report("restore", "a.py", "--at", "1", cwd=project / "src")
    assert (project / "src/a.py").read_text() == "edited\n" and not (project / "notes.txt").exists()
    world.write(project / "src/a.py", "mine\n")
    assert world.sandgate("restore", "src", "--at", "2").returncode == 1
    world.report("restore", "src", "--at", "2", "--force")
    assert (project / "src/a.py").read_text() == "2\n"
    for path, number, cause in (
        ("../x", 1, "not a path in"),
        ("x", 1, "did not exist"),
        ("src", 99, "no record"),
        ("src", "last", "not an id"),
    ):
        assert cause in world.sandgate("restore", path, "--at", number).stderr


def test_unsupervised_commands_that_overlap_need_force(world, project):
    world.configure(UNSUPERVISED)
    slow = "touch started; until [ -e quick ]; do sleep 0.02; done"
    with world.start(world.folders.executor, "--session", "one", "-c", slow) as first:
        wait_for((project / "started").exists)
        sh(world, "touch quick", "--session", "two")
        assert first.wait() == 0
    assert [one["overlaps"] for one in world.report("log")] == [[2], [1]]
    result = world.sandgate("undo", "1", "--yes")
    assert result.returncode == 1 and "at the same time" in result.stdout and (project / "quick").exists()
    undo(world, "1", "--force")
    assert not (project / "started").exists()


def test_what_a_background_process_does_is_undoable(world, project):
    sh(world, "(until [ -e go ]; do sleep 0.02; done; rm -r src) >/dev/null 2>&1 &")
    (project / "go").touch()
    wait_for(lambda: not (project / "src").exists())
    assert undo(world)["kind"] == "background"
    assert (project / "src/a.py").read_text() == "edited\n"


def test_an_edit_beside_an_idle_background_process_is_not_undone(world, project):
    sh(world, "rm notes.txt; sleep 600 >/dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done")
    world.write(project / "src/a.py", "mine\n")
    undo(world)
    assert (project / "notes.txt").exists() and (project / "src/a.py").read_text() == "mine\n"


def test_a_mapping_that_stays_open_is_seen(world, project):
    code = (
        "import mmap,time; f=open('notes.txt','r+b'); m=mmap.mmap(f.fileno(),0); m[:2]=b'XX'; time.sleep(600)"
    )
    sh(world, f'python3 -c "{code}" >/dev/null 2>&1 & until grep -q XX notes.txt; do sleep 0.02; done')
    assert changed(world.report("log")[0]) == ["notes.txt"]


def test_a_command_cut_short_by_killing_the_daemon_is_undoable(world, project):
    before = listing(project)
    with world.start(
        world.folders.executor, "--keep-alive", "-c", "rm -r src; touch gone; sleep 600"
    ) as process:
        wait_for((project / "gone").exists)
        os.kill(world.report("status")["daemon"]["pid"], signal.SIGKILL)
        assert process.wait() == 125
    assert world.report("log")[0]["state"] == "lost"
    undo(world)
    assert listing(project) == before


def test_an_undo_cut_short_by_kill_is_finished(world, project):
    for index in range(2000):
        world.write(project / f"many/{index % 20}/{index}", str(index))
    before = listing(project)
    sh(world, "rm -r many")
    daemon = world.report("status")["daemon"]["pid"]
    with world.start(world.folders.commands / "sandgate", "undo", "--yes"):
        while not (project / "many/0/0").exists():
            pass
        os.kill(daemon, signal.SIGKILL)
    assert [one["state"] for one in world.report("log")] == ["completed", "completed"]
    assert listing(project) == before


def test_markers_modes_and_hard_links_do_not_dodge_the_snapshot(world, project):
    before = listing(project)
    sh(world, "touch src/CACHEDIR.TAG src/pyvenv.cfg")
    sh(world, "echo x > src/a.py; rm src/b.py; chmod 000 src/a.py src")
    sh(world, "ln notes.txt other; echo more >> other; rm other")
    for _ in range(3):
        undo(world)
    assert listing(project) == before


def test_taking_every_permission_away_is_undone(world, project):
    before = listing(project), project.stat().st_mode
    script = "sandbox_exec --keep-alive -c 'find . -depth -exec chmod 644 {} +'; sandgate undo --yes"
    result = world.run("sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert (listing(project), project.stat().st_mode) == before
    sh(world, "git status")


def test_losing_what_is_not_covered_is_reported_and_moving_it_is_undone(world, project):
    world.configure("[undo]\nmax_file_mb = 0.001\n")
    world.write(project / "web/node_modules/x/index.js", "x")
    world.write(project / "web/large", "x" * 2000)
    before = listing(project)
    assert sh(world, "mv web site").stderr == ""
    undo(world)
    assert listing(project) == before
    assert "cannot bring back web/large, web/node_modules" in sh(world, "rm -r web").stderr
    result = world.sandgate("undo", "--yes")
    assert result.returncode == 1 and "web/large: it was not covered" in result.stdout


def test_deleting_a_part_of_an_uncovered_folder_is_reported_but_replacing_one_is_not(world, project):
    for name in ("x/lib/index.js", "y/index.js", "z/index.js", ".temp/keep", "py/__pycache__/a.pyc"):
        world.write(project / "node_modules" / name, "x")
    sh(world, "rm notes.txt")
    assert sh(world, "cd node_modules; rm -r y; mkdir y2; touch .temp/a; rm .temp/a").stderr == ""
    assert sh(world, "rm -r node_modules/py/__pycache__").stderr == ""
    assert "cannot bring back node_modules/x:" in sh(world, "rm -r node_modules/x; touch built").stderr
    assert "cannot bring back node_modules/z/index.js:" in sh(world, "rm node_modules/z/*").stderr
    result = world.sandgate("undo", world.report("log")[-1]["id"], "--yes")
    assert result.returncode == 1 and "node_modules/z/index.js: it was not covered" in result.stdout
    assert not (project / "notes.txt").exists()


def test_only_losing_much_unsaved_work_gets_a_note(world, project):
    world.commit({f"saved/{index}": f"{index}\n" * 50 for index in range(10)})
    for index in range(10):
        world.write(project / f"drafts/{index}", f"draft {index}\n")
    assert sh(world, "rm -r saved notes.txt; mv drafts kept").stderr == ""
    note = sh(world, "rm -r kept").stderr
    assert (
        note
        == "sandgate: this deleted or overwrote unsaved work in 10 files. To take it back: sandgate undo 2\n"
    )


def test_refreshing_the_index_is_not_a_change(world, project):
    sh(world, "git add notes.txt")
    os.utime(project / "src/b.py", (1, 1))
    index = (project / ".git/index").read_bytes()
    sh(world, "git status")
    assert (project / ".git/index").read_bytes() != index
    assert undo(world)["command"] == "git add notes.txt"
    assert "?? notes.txt" in world.git("status", "--short")


def test_undoing_an_older_git_command_leaves_a_sound_repository(world, project):
    sh(world, "git add -A; git commit -qm first")
    sh(world, "git checkout -qb next; git commit -q --allow-empty -m second")
    before = listing(project)
    assert world.sandgate("undo", "1", "--yes").returncode == 1
    assert listing(project) == before
    undo(world, "1", "--force")
    world.git("fsck", "--full")
    assert world.git("log", "--format=%s", "next").split() == ["second", "first", "change"]


def test_a_deleted_branch_comes_back_with_objects_that_were_pruned_since(world, project):
    world.git("update-ref", "refs/heads/side", world.git("commit-tree", "-m", "side", "HEAD^{tree}").strip())
    sh(world, "git branch -D side")
    world.git("prune", "--expire=now")
    undo(world, "1")
    world.git("fsck", "--full")
    assert world.git("log", "--format=%s", "side") == "side\n"


def test_a_command_in_another_worktree_is_undone_from_there(world, project):
    other = world.home / "other"
    world.git("worktree", "add", "-q", other)
    before = listing(other), listing(project)
    world.through_hook("true; touch first")
    result = world.through_hook("git rm -q src/b.py && git commit -qm gone", cwd=other)
    assert result.returncode == 0, result.stderr
    (project / "first").unlink()
    undo(world, cwd=other)
    assert (listing(other), listing(project)) == before


def test_a_control_file_that_was_put_aside_is_not_brought_back(world, project):
    setting = "git config core.fsmonitor ./evil; touch set; sleep 600"
    with world.start(world.folders.executor, "--keep-alive", "-c", setting) as process:
        wait_for((project / "set").exists)
        world.report("log")
        process.terminate()
    for record in [*world.report("log"), *world.report("log")]:
        world.sandgate("undo", record["id"], "--yes", "--force")
        assert "fsmonitor" not in (project / ".git/config").read_text()


def test_a_workspace_over_the_limit_is_refused_until_undo_is_off(world, project):
    world.configure("[undo]\nmax_files = 5\n")
    result = world.sh("touch ran")
    assert result.returncode == 125 and "undo.max_files" in result.stderr and not (project / "ran").exists()
    world.configure("[undo]\nmax_files = 5\nenabled = false\n")
    sh(world, "touch ran")
    assert "undo was off" in world.sandgate("undo", world.report("log")[-1]["id"]).stderr


def test_a_full_disk_refuses_the_command_and_loses_nothing(world, project):
    history = world.folders.state / "history"
    history.mkdir(parents=True, mode=0o700)
    world.folders.state.chmod(0o700)
    script = f"""
        sandbox_exec -c 'rm notes.txt'
        cat /dev/zero > {history}/filler
        head -c 50000 /dev/urandom > new
        sandbox_exec -c 'rm new'; echo "status $?"
        rm {history}/filler
        sandbox_exec -c 'head -c 3000000 /dev/urandom > big; rm -r src'; echo "status $?"
        rm big
        sandgate undo --yes >&2 && sandgate undo --yes >&2; echo "status $?"
    """
    small = ("--perms", "700", "--size", "2000000", "--tmpfs", history)
    result = world.run("bwrap", "--dev-bind", "/", "/", "--unshare-user", *small, "sh", "-c", script)
    assert result.stdout == "status 125\nstatus 0\nstatus 0\n", result.stderr
    assert "cannot take a snapshot for undo" in result.stderr and "undo.enabled = false" in result.stderr
    assert all((project / name).exists() for name in ("new", "notes.txt", "src/a.py"))


def test_an_edit_beside_a_busy_background_process_that_writes_nothing_stays(world, project):
    poller = "import os, time; os.remove('notes.txt'); [time.sleep(0.01) for _ in range(60000)]"
    sh(world, f'python3 -c "{poller}" >/dev/null 2>&1 & while [ -e notes.txt ]; do sleep 0.02; done')
    world.write(project / "src/a.py", "mine\n")
    assert "background" not in [one["kind"] for one in world.report("log")]
    undo(world)
    assert (project / "notes.txt").exists() and (project / "src/a.py").read_text() == "mine\n"


def test_background_changes_survive_a_killed_daemon(world, project):
    sh(world, "(until [ -e go ]; do sleep 0.02; done; rm -r src; sleep 600) >/dev/null 2>&1 &")
    daemon = world.report("status")["daemon"]["pid"]
    (project / "go").touch()
    wait_for(lambda: not (project / "src").exists())
    os.kill(daemon, signal.SIGKILL)
    assert undo(world)["kind"] == "background"
    assert (project / "src/a.py").read_text() == "edited\n"


def test_edits_beside_a_server_that_logs_stay(world, project):
    port = free_port()
    server = f"python3 -m http.server -b 127.0.0.1 {port} >log 2>&1 &"
    sh(world, f"rm notes.txt; {server} until curl -so /dev/null localhost:{port}; do sleep 0.05; done")
    world.write(project / "src/a.py", "mine\n")
    world.write(project / "src/empty.py", "")
    (project / "src/b.py").rename(project / "src/c.py")
    assert world.run("curl", "-sf", f"127.0.0.1:{port}/src/a.py").stdout == "mine\n"
    mine = listing(project / "src")
    assert [changed(one) for one in world.report("log") if one["kind"] == "background"] == [["log"]]
    world.report("stop")
    undo(world)
    assert listing(project / "src") == mine and (project / "notes.txt").exists()
    assert not (project / "log").exists()


def test_a_servers_log_is_no_part_of_the_commands_that_call_it(world, project):
    port = free_port()
    fetch = f"curl -so /dev/null localhost:{port}"
    sh(world, f"python3 -m http.server -b 127.0.0.1 {port} >log 2>&1 & until {fetch}; do sleep 0.05; done")
    sh(world, f"echo more >>notes.txt; {fetch}")
    sh(world, fetch)
    assert [step["path"] for step in undo(world)["steps"]] == ["notes.txt"]
    sh(world, fetch)
    assert (project / "log").read_text().count("GET") == 4
    sh(world, "seq 1000 >log")
    assert changed(world.report("log")[-1]) == ["log"]


def test_undo_names_the_uncovered_folders_that_stay_changed(world, project):
    world.write(project / "node_modules/old/index.js", "x")
    sh(world, "mkdir node_modules/new; echo new > package.json")
    world.write(project / "node_modules/by-hand", "x")
    sh(world, "rm notes.txt")
    assert "modified node_modules (not covered)" in world.sandgate("diff", "1").stdout
    assert [[one["path"] for one in undo(world)["kept"]] for _ in range(2)] == [[], ["node_modules"]]


@pytest.mark.parametrize("worktree", [True, False])
def test_what_an_unsupervised_script_does_outside_the_workspace_is_reported(world, project, worktree):
    world.configure(UNSUPERVISED)
    other = world.home / "other"
    sh(world, "true")
    if worktree:
        world.git("worktree", "add", "-q", other)
    else:
        world.write(other / "src/a.py", "")
        world.report("allow", other, "--write")
    world.write(project / "edit.sh", f"echo more >> {other}/src/a.py")
    world.write(project / "clean.sh", f"rm -r notes.txt {other}/src")
    assert [f"{other} changed while" in sh(world, "sh edit.sh").stderr for _ in range(2)] == [True, False]
    world.write(other / "by-hand", "")
    assert f"undo cannot bring back {other}/src:" in sh(world, "sh clean.sh").stderr
    assert f"modified {other} (not covered)" in world.sandgate("diff").stdout
    assert [one["path"] for one in undo(world)["kept"]] == [str(other)]


def test_another_sessions_work_in_its_own_worktree_is_not_reported(world, project):
    world.configure(UNSUPERVISED)
    other = world.home / "other"
    world.git("worktree", "add", "-q", other)
    world.write(project / "wait.sh", f"touch started; while [ -e {other}/src ]; do sleep 0.02; done")
    with world.start(world.folders.executor, "-c", "sh wait.sh") as waiting:
        wait_for((project / "started").exists)
        assert sh(world, "git rm -qr src", cwd=other).stderr == ""
        assert waiting.communicate() == (b"", b"")


def test_a_nested_repository_does_not_vouch_for_files_that_go_with_it(world, project):
    for index in range(5):
        world.write(project / f"side/{index}", f"work {index}\n")
    world.run("sh", "-c", "git init -q && git add . && git commit -qm only", cwd=project / "side")
    assert "unsaved work in 5 files" in sh(world, "rm -rf side").stderr


def test_a_file_that_get_replaces_comes_back(world, project):
    result = world.exec("--copy", "--get", "src", "-c", "echo theirs >src/a.py")
    assert result.returncode == 0 and (project / "src/a.py").read_text() == "theirs\n"
    assert undo(world)["command"] == "--get src"
    assert (project / "src/a.py").read_text() == "edited\n"


@pytest.mark.parametrize("ending", ["", ">/dev/null 2>&1 &"])
def test_the_users_git_work_after_a_killed_daemon_stays(world, project, ending):
    command = f"rm notes.txt; echo gone; sleep 600 {ending}"
    with world.start(world.folders.executor, "--keep-alive", "-c", command) as process:
        process.stdout.readline()
        assert not ending or process.wait() == 0
        os.kill(world.report("status")["daemon"]["pid"], signal.SIGKILL)
    time.sleep(2 * heartbeat.SLACK)
    world.git("mv", "src", "lib")
    world.git("commit", "-qm", "mine")
    world.git("gc", "-q")
    mine = listing(project)
    undo(world)
    (project / "notes.txt").unlink()
    assert listing(project) == mine


def test_a_large_file_that_keeps_growing_is_noted_once(world, project):
    world.configure("[undo]\nmax_file_mb = 1\n")
    world.write(project / "big.log", "x" * (2 << 20))
    commands = ["echo 1 >>big.log", "echo 2 >>big.log", "echo 3 >big.log"]
    assert ["cannot bring back big.log" in sh(world, one).stderr for one in commands] == [True, False, True]


def test_a_command_that_was_reverted_by_hand_does_not_hide_earlier_ones(world, project):
    sh(world, "rm notes.txt")
    sh(world, "touch made")
    (project / "made").unlink()
    assert "name its id" in world.sandgate("undo").stdout
    assert undo(world)["steps"] == []
    undo(world)
    assert (project / "notes.txt").exists()


def test_a_server_in_the_foreground_does_not_stop_undo_of_commands_beside_it(world, project):
    with world.start(
        world.folders.executor, "-c", "true; python3 -um http.server -b 127.0.0.1 0; true"
    ) as server:
        try:
            assert b"Serving" in server.stdout.readline()
            sh(world, "rm -r src")
            undo(world)
            assert (project / "src/a.py").read_text() == "edited\n"
            world.write(project / "notes.txt", "mine\n")
        finally:
            server.terminate()
    assert world.sandgate("undo", "--yes").returncode == 1
    assert (project / "notes.txt").read_text() == "mine\n"
