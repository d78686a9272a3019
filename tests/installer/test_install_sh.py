import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from sandgate.hooks.agents import AGENTS
from sandgate.installer import launchers
from tests import payloads
from tests.installer import shipping
from tests.installer.conftest import SETTLED
from tests.installer.test_doctor import examine
from tests.installer.test_machine import FORBIDDING
from tests.world import CHECKOUT, TOOLS, World, wait_for

NOBODY = 65534
FIRST_RELEASE = "8060248"


@pytest.fixture
def fresh():
    """A user with nothing installed, and a checkout. Unlike pytest's folders, another uid can enter."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        root.chmod(0o755)
        world = World(root, "李 雷's home")
        shutil.rmtree(world.home / ".local")
        world.configure(SETTLED)
        world.script = shipping.copy_checkout(root / "checkout") / "installer/install.sh"
        world.env |= shipping.libraries(root / "wheels") | {"PYTHON": os.path.realpath(sys.executable)}
        yield world
        world.close()


def environments(world):
    return sorted((world.folders.data / "environments").glob("*"))


def test_a_wrong_agent_or_python_is_refused_before_anything_is_built(world):
    script = CHECKOUT / "installer/install.sh"
    result = world.run(script, "--agent", "clod")
    assert result.returncode == 2 and "{" + ",".join(sorted(AGENTS)) + "}" in result.stderr
    assert all(option in world.run(script, "--help").stdout for option in ("--yes", "--extra", "--force"))
    result = world.run(script, env={"PYTHON": "/bin/false"})
    assert result.returncode == 1 and "no Python 3.11" in result.stderr and not environments(world)


def test_under_sudo_nothing_is_put_into_the_users_home(world):
    root = ("unshare", "--user", "--map-root-user", CHECKOUT / "installer/install.sh", "--help")
    result = world.run(*root, env={"SUDO_UID": "1000"})
    assert result.returncode == 0 and "for root alone" in result.stderr
    theirs = Path("/usr")
    if os.geteuid() == 0:
        os.chown(theirs := world.write(world.root / "theirs/file", "").parent, NOBODY, NOBODY)
    result = world.run(*root, env={"SUDO_UID": "1000", "HOME": str(theirs)})
    assert result.returncode == 1 and "without sudo" in result.stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_newest_python_installs_it_and_does_the_main_job(fresh):
    python = TOOLS.resolve() / "newest-python/bin/python"
    env = shipping.libraries(fresh.root / "newest-wheels", python) | {"PYTHON": str(python)}
    result = fresh.run(fresh.script, "--agent", "claude", env=env)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "Undone" in result.stdout and "Warning" not in result.stdout
    daemon = fresh.report("status")["daemon"]["pid"]
    assert Path(f"/proc/{daemon}/exe").resolve() == python.resolve()

    fresh.commit({"work.txt": "a day of work"})
    key = fresh.write(fresh.home / ".ssh/id_dummy", "dummy")
    assert [fresh.hook(line).verdict for line in ("pwd", "git push")] == ["host", "ask"]
    assert fresh.through_hook(f"rm -rf work.txt .git/refs {shlex.quote(str(key))}").returncode == 0
    assert key.exists() and not (fresh.project / "work.txt").exists()
    assert fresh.sandgate("undo", "--yes").returncode == 0 and fresh.git("status", "--short") == ""
    assert not examine(fresh)["failed"]
    log = (fresh.folders.state / "run/daemon.log").read_text()
    assert "Warning" not in log and "Traceback" not in log


@pytest.mark.slow
def test_an_ordinary_user_installs_from_a_read_only_checkout_that_is_then_deleted(fresh):
    checkout, become = fresh.root / "checkout", ()
    subprocess.run(["chmod", "-R", "a+rX,a-w", checkout], check=True)
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", fresh.home], check=True)
        become = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    sandgate = (*become, fresh.folders.commands / "sandgate")
    try:
        result = fresh.run(*become, fresh.script, "--agent", "claude", env={"PATH": "/usr/bin:/bin"})
        assert result.returncode == 0, result.stdout + result.stderr
        for said in ("leaves it alone", " --routed ", "Contained", "Undone", "is not on PATH"):
            assert said in result.stdout
        subprocess.run(["chmod", "-R", "u+w", checkout], check=True)
        shutil.rmtree(checkout)
        assert not examine(fresh, *become)["failed"]
    finally:
        assert fresh.run(*sandgate, "uninstall", "--all").returncode == 0
        shutil.rmtree(fresh.folders.state)
    assert not fresh.folders.data.exists() and not (fresh.home / ".claude").exists()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_upgrades_and_kills_never_break_a_running_session(fresh):
    before = sorted((fresh.root / "checkout").rglob("*"))
    fresh.write(fresh.home / ".claude/settings.json", '{"mine": 1}')
    result = fresh.run(fresh.script, "--yes")
    assert result.returncode == 0, result.stdout + result.stderr
    assert sorted((fresh.root / "checkout").rglob("*")) == before
    [old] = environments(fresh)
    package = next(old.glob("lib/*/site-packages/sandgate"))
    assert len(list(package.rglob("*.py"))) == len(list(package.rglob("*.pyc")))
    settings = (fresh.home / ".claude/settings.json").read_bytes()

    moments = (
        lambda: any((path / "building").exists() for path in environments(fresh)),
        lambda: old.name.encode() not in fresh.folders.executor.read_bytes(),
    )
    for number, moment in enumerate(moments):
        with fresh.start(fresh.script, start_new_session=True) as upgrade:
            wait_for(moment, 120)
            os.killpg(upgrade.pid, signal.SIGKILL)
        assert fresh.through_hook(f"echo {number} >> log").returncode == 0

    routed = fresh.hook("echo 2 >> log; read -r _; echo 3 >> log").command
    with fresh.start("sh", "-c", routed) as command, fresh.start(fresh.script, text=True) as upgrade:
        assert any("Waiting for a running command" in line for line in upgrade.stdout)
        command.communicate(b"\n")
        assert "start it again" in upgrade.stdout.read()
        upgrade.communicate()
    assert (command.returncode, upgrade.returncode) == (0, 0)
    assert fresh.through_hook("echo 4 >> log").returncode == 0
    assert (fresh.project / "log").read_text().split() == list("01234")
    [new] = environments(fresh)
    assert new != old and (fresh.home / ".claude/settings.json").read_bytes() == settings
    assert all(new.name.encode() in path.read_bytes() for path in launchers.paths(fresh.folders))
    assert new.name in Path(f"/proc/{fresh.report('status')['daemon']['pid']}/cmdline").read_text()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_upgrade_from_the_first_release_leaves_its_dev_server_running_and_then_takes_over(fresh):
    release = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT, capture_output=True)
    if release.returncode:
        pytest.skip("this copy has no git history")
    (old := fresh.root / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", old], input=release.stdout, check=True)
    result = fresh.run(old / "installer/install.sh", "--agent", "claude")
    assert result.returncode == 0, result.stdout + result.stderr
    key = fresh.write(fresh.home / ".ssh/id_dummy", "dummy")
    work = [fresh.write(fresh.project / name, name) for name in ("one", "two")]
    assert fresh.sandgate("install", "--project", "--agent", "gemini").returncode == 0
    assert fresh.through_hook("rm one").returncode == 0

    def reading_the_key():
        call = payloads.shell_call("claude", "", fresh.project, tool_name="Read")
        return payloads.Reply("", fresh.send(call | {"tool_input": {"file_path": str(key)}})).permission

    with fresh.start("sh", "-c", fresh.hook("eval echo up; head -n 1").command, text=True) as server:
        assert server.stdout.readline() == "up\n"
        result = fresh.run(fresh.script)
        assert result.returncode == 0, result.stdout + result.stderr
        for said in ("Rewound", "0.1.0 still runs a command", "sandgate install --project --agent gemini"):
            assert said in result.stdout
        assert fresh.sandgate("status", "--line").stdout == "sandgate: on, upgrade waits\n"
        assert fresh.through_hook(f"rm -f two {shlex.quote(str(key))}").returncode == 0
        assert key.exists() and not work[1].exists() and fresh.hook("git push").verdict == "ask"
        [removal] = [one for one in fresh.report("log") if one["command"].startswith("rm -f two")]
        assert fresh.sandgate("undo", removal["id"], "--yes", "--force").returncode == 0 and work[1].exists()
        assert "has to wait" in fresh.sandgate("rewind").stderr and reading_the_key() is None
        assert server.communicate("still here\n")[0] == "still here\n" and server.returncode == 0

    wait_for(lambda: reading_the_key() == "deny")
    assert "UserPromptSubmit" in (fresh.home / ".claude/settings.json").read_text()
    [removal] = [one for one in fresh.report("log") if one["command"] == "rm one"]
    assert fresh.sandgate("undo", removal["id"], "--yes").returncode == 0
    assert [path.read_text() for path in work] == ["one", "two"]
    assert not (fresh.folders.state / "proof").exists()


@pytest.mark.slow
def test_without_a_sandbox_or_a_registry_no_agent_is_touched(fresh):
    result = fresh.run(fresh.script, "--agent", "claude", env={"PIP_FIND_LINKS": str(fresh.project)})
    assert result.returncode == 1 and "nothing was changed" in result.stderr and not environments(fresh)
    result = fresh.run(*FORBIDDING, fresh.script, "--agent", "claude")
    assert result.returncode == 1 and "user.max_user_namespaces" in result.stderr
    fresh.configure(f'{SETTLED}[sandbox]\nbackend = "container"\n')
    second_half = (environments(fresh)[0] / "bin/python", "-I", "-m", "sandgate.cli.finish_install")
    result = fresh.run(*second_half, "--agent", "claude")
    assert result.returncode == 1 and "the demonstration failed" in result.stderr
    assert not (fresh.home / ".claude").exists()
