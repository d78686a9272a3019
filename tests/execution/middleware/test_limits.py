"""Root gets cgroups where the machine has them, and an ordinary user the rlimit and the watchdog."""

import json
import multiprocessing
import os
import re
import signal
from pathlib import Path

import pytest

from sandgate.backends.local import cgroups
from sandgate.config.limits import Limits
from tests.world import wait_for

ALLOCATE = "python3 -c 'import time; kept = [b\"x\" * 2**20 for _ in range(%d)]; time.sleep(%d)'"
FORK = """
import os, time
for _ in range(150):
    try:
        if not os.fork():
            %s
            break
    except OSError:
        time.sleep(0.001)
time.sleep(60)
"""
BYSTANDER = "sleep 100 & echo $! >bystander"


def groups_of(daemon):
    """The daemon may be in another group than the tests, so the whole tree is searched."""
    walked = os.walk("/sys/fs/cgroup")
    return [
        Path(top, name)
        for top, names, _ in walked
        for name in names
        if name.startswith(f"sandgate-{daemon}-")
    ]


@pytest.mark.sandbox
def test_an_allocator_alone_is_killed_and_a_raised_cap_applies_at_once(world):
    world.configure("[limits]\nmemory_mb = 96\n")
    assert world.sh(f"{BYSTANDER}; {ALLOCATE % (30, 0)}").stderr == ""
    result = world.sh(f"{ALLOCATE % (300, 20)}; echo $?")
    assert (result.returncode, result.stdout) == (0, "137\n")
    assert "cap of 96 MB" in result.stderr and "limits.memory_mb" in result.stderr
    world.configure("[limits]\nmemory_mb = 400\n")
    after = world.sh(f"kill -0 $(cat bystander) && {ALLOCATE % (150, 0)}")
    assert (after.returncode, after.stderr) == (0, "")


@pytest.mark.sandbox
def test_address_space_that_is_only_reserved_does_not_count(world):
    world.configure("[limits]\nmemory_mb = 200\n")
    result = world.sh("node -e 'new WebAssembly.Memory({initial: 16000})'")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.sandbox
@pytest.mark.parametrize("child", ["pass", "os.setsid()", "os._exit(0)"])
def test_a_forker_alone_is_stopped(world, child):
    world.configure("[limits]\nprocesses = 40\n")
    world.write(world.project / "forker.py", FORK % child)
    result = world.sh(f"{BYSTANDER}; python3 forker.py; echo $?")
    assert result.stdout == "137\n" and "cap of 40 processes" in result.stderr
    after = world.sh("kill -0 $(cat bystander) && ! grep -sqx python3 /proc/[0-9]*/comm")
    assert (after.returncode, after.stderr) == (0, "")


@pytest.mark.sandbox
def test_a_forker_in_the_background_does_not_block_the_next_command(world):
    world.configure("[limits]\nprocesses = 40\n")
    world.write(
        world.project / "forker.py", (FORK % "pass").replace("time.sleep(0.001)", "open('full', 'w')")
    )
    world.attempt("(until [ -e go ]; do sleep .02; done; python3 forker.py; : >full) &")
    world.write(world.project / "go", "")
    wait_for((world.project / "full").exists)
    result = world.sh("echo a | cat | cat | cat")
    assert result.stdout == "a\n" and "limits.processes" in result.stderr


@pytest.mark.sandbox
@pytest.mark.parametrize("ending", ["2>/dev/null; true", "; rm /tmp/.big"])
def test_a_full_tmp_gets_one_note(world, ending):
    world.configure("[limits]\ntmp_mb = 4\n")
    said = world.sh(f"head -c 9000000 /dev/zero >/tmp/.big {ending}").stderr
    assert said.count("/tmp reached its cap of 4 MB") == 1 and "limits.tmp_mb" in said
    assert world.sh("echo No space left on device >/dev/null").stderr == ""


@pytest.mark.sandbox
def test_cgroups_go_with_their_session_or_after_a_killed_daemon(world):
    assert world.sh("true").returncode == 0
    status = world.report("status")
    daemon, methods = status["daemon"]["pid"], status["sessions"][0]["limits"].values()
    if not any(method.startswith("cgroup") for method in methods):
        assert not any(parent.version == 1 for parent in cgroups.parents().values())
        pytest.skip("the daemon may not make cgroups here")
    assert groups_of(daemon)
    world.sandgate("stop", "--all")
    assert not groups_of(daemon)
    assert world.sh("sleep 100 &").returncode == 0 and groups_of(daemon)
    os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: not any((group / "cgroup.procs").read_text() for group in groups_of(daemon)))
    world.exec("--version")
    assert not groups_of(daemon)


def version_2(tmp_path, members):
    """Plain files laid out as cgroup v2 is, since a machine has its controllers in one version only."""
    own = tmp_path / "fs/app.scope"
    own.mkdir(parents=True)
    (tmp_path / "cgroup").write_text("0::/user/app.scope\n")
    (tmp_path / "mountinfo").write_text(f"1 1 0:1 /user {tmp_path}/fs rw - cgroup2 cgroup2 rw\n")
    (own / "cgroup.controllers").write_text("cpu memory pids\n")
    (own / "cgroup.procs").write_text("\n".join(map(str, members)))
    return own


def test_version_2_is_used_only_where_the_daemon_has_its_group_to_itself(world, tmp_path):
    shared = version_2(tmp_path / "shared", [os.getpid(), os.getppid()])
    assert cgroups.Cgroups(world.folders, 1, cgroups.parents(tmp_path / "shared")).groups == {}
    assert not [path for path in shared.iterdir() if path.is_dir()]
    own = version_2(tmp_path / "own", [os.getpid()])
    assert cgroups.parents(tmp_path / "own") == dict.fromkeys(("memory", "pids"), (own, 2))
    cgroups.Cgroups(world.folders, 77, cgroups.parents(tmp_path / "own"))
    placed = {path.read_text() for path in Path(own).glob("*/cgroup.procs")}
    assert placed == {str(os.getpid()), "77"}


def test_version_2_groups_go_when_closed_or_after_their_maker_has_died(world, tmp_path):
    own = version_2(tmp_path, [])

    def make():
        return cgroups.Cgroups(world.folders, 77, cgroups.parents(tmp_path))

    def emptied():
        [members] = own.glob("sandgate-*/cgroup.procs")
        assert members.read_text() == "77"
        members.unlink()  # The kernel's own files do not stand in the way of rmdir.
        return members.parent

    groups = make()
    folder = emptied()
    groups.close()
    assert not folder.exists()

    maker = multiprocessing.get_context("fork").Process(target=make)
    maker.start()
    maker.join()
    folder = emptied()
    cgroups.recover(world.folders)
    assert not folder.exists()


def test_caps_are_checked_and_temporary_files_cannot_take_all_the_memory():
    with pytest.raises(ValueError, match="at least 32"):
        Limits(memory_mb=1)
    assert [Limits(memory, 0, 500).tmp_size_mb for memory in (0, 100, 4000)] == [500, 50, 500]


@pytest.mark.sandbox
def test_doctor_says_how_each_cap_is_kept(world):
    world.configure("[limits]\nmemory_mb = 300\nprocesses = 0\n")
    rows = json.loads(world.sandgate("doctor", "--json").stdout)["checks"]
    [said] = [row["detail"] for row in rows if row["check"] == "limits"]
    assert re.fullmatch(
        r"memory 300 MB by (cgroup v.|watchdog), processes not capped, tmp 150 MB by tmpfs", said
    )
