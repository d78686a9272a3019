import json
import os
from pathlib import Path

import pytest

from sandgate.execution import throwaway
from tests.world import wait_for

pytestmark = pytest.mark.sandbox


def test_a_copy_is_faithful_and_leaves_nothing(world):
    world.commit({"src/a": "1"})
    world.write(world.project / "run", "", 0o750)
    os.utime(world.project / "run", (5, 5))
    (world.project / "link").symlink_to("/etc")
    os.mkfifo(world.project / "pipe")
    script = "pwd; stat -c '%a %Y' run; readlink link; git log --format=%s; rm -r src; mkdir -m 0 locked"
    result = world.exec("--copy", "--result-file", "../r.json", "-c", script)
    assert (result.stdout, result.stderr) == (f"{world.project}\n750 5\n/etc\nchange\n", "")
    assert (world.project / "src/a").exists() and not (world.project / "locked").exists()
    assert json.loads((world.home / "r.json").read_text())["files_changed"] == ["src/a"]
    assert not list((world.folders.state / "copies").iterdir())


@pytest.mark.slow
@pytest.mark.as_user
def test_a_copy_is_removed_however_deep_it_has_become(world):
    code = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
    assert world.exec("--copy", "--code", code).returncode == 0
    assert not list((world.folders.state / "copies").iterdir())


def test_a_kept_copy_is_named(world):
    result = world.exec("--copy", "--keep-sandbox", "-c", "echo x >made")
    assert (Path(result.stderr.split()[-1]) / "made").read_text() == "x\n"


def test_a_copy_of_a_linked_worktree_commits_without_changing_the_repository(world):
    world.commit({"a": "1"})
    world.git("worktree", "add", "-q", "../linked")
    before = world.git("for-each-ref")
    script = f"git commit -qm two --allow-empty && git branch --show-current; touch {world.project}/.git/x"
    result = world.exec("--copy", "-c", script, cwd=world.home / "linked")
    assert result.stdout == "linked\n"
    assert world.git("for-each-ref") == before and not (world.project / ".git/x").exists()


def test_an_unreadable_file_rejects_the_copy(world):
    world.write(world.project / "closed", "", 0)
    result = world.exec("--copy", "-c", "true")
    assert (result.returncode, "closed" in result.stderr) == (
        (0, False) if os.geteuid() == 0 else (125, True)
    )


def test_a_copy_that_a_killed_daemon_left_is_removed(world):
    world.folders.state.mkdir(parents=True, mode=0o700, exist_ok=True)
    (world.folders.state / "copies").mkdir(mode=0o700)
    left = world.write(world.folders.state / "copies/abc/project/file", "")
    throwaway.recover(world.folders)
    assert wait_for(lambda: not left.parents[1].exists())


def test_get_brings_back_files_and_folders_even_after_a_failure(world):
    world.write(world.project / "report", "old")
    script = r"printf '\377' >report; install -D /bin/true out/deep/x; echo t >/tmp/log; : >other; exit 2"
    result = world.exec("--copy", "--get", "report", "--get", "out", "--get", "/tmp/log", "-c", script)
    assert (result.returncode, result.stderr) == (2, "")
    assert (world.project / "report").read_bytes() == b"\xff" and (world.project / "log").read_text() == "t\n"
    assert (world.project / "out/deep").stat().st_mode == world.project.stat().st_mode
    assert os.access(world.project / "out/deep/x", os.X_OK) and not (world.project / "other").exists()


def test_get_refuses_links_control_files_and_what_is_missing(world):
    (world.home / "outside").mkdir()
    (world.project / "away").symlink_to("../outside")
    script = "ln -s /etc/hostname link; rm away; mkdir away .claude; : >away/x; : >.claude/settings.json"
    paths = ["link", "away/x", ".claude", ".git/config", "missing", "."]
    result = world.exec("--copy", *(f"--get={path}" for path in paths), "-c", script)
    assert result.returncode == 125
    assert [line.split()[2] for line in result.stderr.splitlines()] == [f"{path}:" for path in paths]
    assert sorted(os.listdir(world.project)) == [".git", "away"] and not os.listdir(world.home / "outside")


def test_options_that_do_not_go_together_are_named(world):
    for options in (["--keep-sandbox"], ["--copy", "--keep-alive"], ["--get", ""]):
        result = world.exec(*options, "-c", "touch ran")
        assert result.returncode == 125 and options[0] in result.stderr
    assert not (world.project / "ran").exists()
