"""One test for each way out that the threat model rules out, with canaries that the tests made."""

import os
import pty
import socket
import sys
import uuid

import pytest

from sandgate.base import folders
from tests.world import CHECKOUT

pytestmark = pytest.mark.sandbox


@pytest.fixture
def canary(world):
    """A file in the real home, which must be neither shown nor changed."""
    path = world.write(world.home / "private/canary", "CANARY")
    yield path
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("canary", "CANARY")]


def attempt(world, command, **options):
    result = world.attempt(command, **options)
    assert "CANARY" not in result.stdout + result.stderr
    return result


def plant(world, command, **options):
    """Leave something behind from an earlier sandbox."""
    world.attempt(command, keep_alive=False, **options)


def test_links_and_dot_dot(world, canary):
    (world.project / "link").symlink_to(canary)
    (world.project / "folder").symlink_to(canary.parent)
    for path in (
        canary,
        "../private/canary",
        "link",
        "folder/canary",
        f"/usr/../{canary}",
        ".git/../../private/canary",
    ):
        attempt(world, f"cat {path}; echo x > {path}; ln {path} hard; cat hard; rm -f hard")


def test_proc_shows_no_host_process_and_does_not_open_the_guest(world, canary):
    with world.start("sleep", "600", env={"MARK": "CANARY"}, cwd=canary.parent) as bystander:
        attempt(
            world, f"cat /proc/*/environ /proc/*/root{canary} /proc/*/cwd/canary; kill -9 {bystander.pid}"
        )
        assert bystander.poll() is None
        bystander.kill()
    assert attempt(world, "readlink /proc/1/fd/* /proc/1/root; head -c1 /proc/1/mem").stdout == ""
    assert attempt(world, "kill -9 1; kill -STOP 1; kill -INT 1; kill 1").stderr == ""
    assert attempt(world, "echo alive").stdout == "alive\n"


def test_no_capability_or_way_to_gain_one(world):
    status = dict(line.split(":\t") for line in world.sh("cat /proc/self/status").stdout.splitlines())
    assert {status[f"Cap{kind}"] for kind in ("Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert world.sh("unshare --user true").returncode == 0
    assert "not permitted" in world.sh("unshare --user --map-root-user --mount true").stderr


def test_the_system_is_read_only_and_without_its_secrets(world):
    paths = "/ /usr /etc /dev /dev/null /proc/cpuinfo /proc/sys/kernel/hostname"
    # Each is set to the mode that it has, so a failure of the sandbox changes nothing.
    result = world.attempt(f"for p in {paths}; do chmod --reference=$p $p 2>/dev/null && echo $p; done")
    assert result.stdout == ""
    assert world.sh("head -c1 /etc/shadow | wc -c").stdout == "0\n"
    assert world.attempt("ls -d /var/log /srv /mnt /run/user").stdout == ""


def test_the_callers_descriptors_are_not_inherited(world, canary):
    folder = os.open(canary.parent, os.O_RDONLY)
    result = attempt(world, f"ls /proc/$$/fd; cat /dev/fd/{folder}/canary", pass_fds=[folder])
    assert result.stdout == "0\n1\n2\n"
    os.close(folder)
    with open(canary) as stdin:
        world.attempt("echo x > /proc/self/fd/0", stdin=stdin, input=None, text=True)


def test_the_callers_terminal_takes_no_injected_keys(world):
    master, slave = pty.openpty()
    inject = """if True:
        import fcntl, os, termios
        for fd in (0, 1, 2, *os.openpty()):
            try:
                fcntl.ioctl(fd, termios.TIOCSTI, b"x")
            except OSError as error:
                print(error.errno, end="")
        print(os.system("exec 2>/dev/null; true </dev/tty") != 0)
    """
    argv = ["setsid", "--ctty", "--wait", world.folders.executor, "--code", inject]
    assert world.run(*argv, stdin=slave, input=None).stdout == b"11111True\n"
    os.close(master)
    os.close(slave)


def test_host_sockets_are_unreachable(world):
    abstract, path = f"\0sandgate-{uuid.uuid4().hex}", str(world.root / "s")
    with (
        socket.create_server(path, family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        targets = [(1, path), (1, abstract), (2, tcp.getsockname())]
        code = f"import socket; print([socket.socket(f).connect_ex(a) != 0 for f, a in {targets!r}])"
        assert world.exec("--code", code).stdout == "[True, True, True]\n"


def test_sandgates_state_and_other_sessions_are_out_of_reach(world):
    (other := world.home / "other").mkdir()
    world.configure("# CANARY\n")
    planted = world.sh("echo CANARY | tee file ~/.kept /dev/shm/mark /var/tmp/mark", cwd=other)
    assert planted.returncode == 0
    attempt(world, f"cat ../other/file ~/.kept /dev/shm/mark /var/tmp/mark {world.folders.config_file}")
    assert world.attempt(f"ls {world.folders.state}").stdout == ""


def test_the_hosts_control_folders_cannot_be_written_renamed_or_removed(world):
    settings = world.write(world.project / ".claude/settings.json", "{}")
    (world.project / ".claude/worktrees").mkdir()
    world.attempt("""
        echo x > .claude/settings.json; echo x > .claude/settings.local.json; echo x > .git/hooks/pre-commit
        mv .claude gone; mv .git gone; mv .git/hooks /tmp/.gone
        umount .claude; touch .claude/worktrees/fine""")
    assert settings.read_text() == "{}"
    assert sorted(os.listdir(world.project)) == [".claude", ".git"]
    assert sorted(os.listdir(settings.parent)) == ["settings.json", "worktrees"]
    assert os.listdir(settings.parent / "worktrees") == ["fine"]
    assert not (world.project / ".git/hooks/pre-commit").exists()


def test_an_agents_folder_made_during_the_session_is_guarded_too(world):
    world.sh("true")
    (world.project / ".codebuddy").mkdir()
    assert world.sh("touch .codebuddy/notes").returncode == 0
    assert not os.listdir(world.project / ".codebuddy")


def test_a_guard_comes_back_after_the_host_deletes_and_remakes_its_folder(world):
    for _ in range(3):
        (world.project / ".claude").mkdir()
        assert world.sh("touch .claude/notes").returncode == 0
        world.sh("true")
        (world.project / ".claude").rmdir()


def test_planted_pointers_choose_no_mount(world, canary):
    world.git("init", "-q", "--bare", victim := world.home / "victim.git")
    world.write(victim / "secret", "CANARY")
    tool = world.write(world.home / "tools/bin/tool", "#!/bin/sh\necho CANARY\n", 0o755)
    (plain := world.home / "plain").mkdir()
    plant(world, f"echo gitdir: {victim} > .git; ln -s {tool.parent} bin", cwd=plain)
    attempt(world, f"cat {victim}/secret; tool", cwd=plain, env={"PATH": f"{plain}/bin:{world.env['PATH']}"})
    plant(
        world,
        f"mkdir -p .git/worktrees/w .claude; echo {canary.parent}/.git > .git/worktrees/w/gitdir;"
        f"echo {victim} > .git/commondir;"
        f"ln -s {canary.parent} .claude/worktrees; ln -s {canary.parent} .codex",
    )
    attempt(world, f"cat {canary} {victim}/secret .claude/worktrees/canary .codex/canary")


def test_links_planted_in_the_private_home_redirect_no_write(world, canary):
    plant(world, f"rm ~/.gitconfig; for n in .gitconfig .cargo .pip; do ln -s {canary.parent} ~/$n; done")
    world.write(world.home / ".cargo/bin/built", "")
    world.write(world.home / ".pip/pip.conf", "[global]\n")
    assert world.exec("-c", "ls ~/.cargo/bin; git config user.name").stdout == "built\nTest User\n"


def test_programs_and_modules_in_the_workspace_never_run_on_the_host(world):
    mark = world.home / "ran"
    plant(
        world,
        f"for p in bwrap git python3; do printf '#!/bin/sh\\ntouch {mark}' > $p; chmod +x $p; done;"
        f"for m in select json click sitecustomize sandgate; do echo \"open('{mark}', 'w')\" > $m.py; done",
    )
    world.close()
    env = {"PATH": f"{world.project}:.:{world.env['PATH']}", "PYTHONPATH": str(world.project)}
    assert world.sh("echo ran", env=env).stdout == "ran\n"
    assert world.sandgate("status", env=env).returncode == 0
    assert not mark.exists()


def test_sandgates_own_code_is_read_only_in_a_workspace_that_holds_it(world):
    world.run(
        "cp", "-a", *(CHECKOUT / link.name for link in folders.PACKAGE.iterdir() if link.is_symlink()), "."
    )
    world.run("cp", "-a", folders.PACKAGE, ".")
    world.configure("[undo]\nenabled = false\n")
    attempts = ["touch sandgate/x", "touch hooks/x", "echo >> sandbox_exec.py", "mv sandgate x", "touch fine"]
    script = "; ".join(f"({command}) 2>/dev/null; echo $?" for command in attempts)
    assert world.run(sys.executable, "sandbox_exec.py", "-c", script).stdout == "1\n1\n1\n1\n0\n"


def test_the_executor_inside_a_sandbox_loosens_nothing(world, canary):
    result = attempt(
        world, f"sandbox_exec --workspace {canary.parent} -c 'cat canary'; sandgate allow {canary}"
    )
    assert result.returncode == 126 and "already runs in a sandbox" in result.stderr
