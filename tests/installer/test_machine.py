import errno
import io
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from sandgate.backends.local import obstacles, syscalls
from sandgate.installer import machine, packages
from tests.installer.test_doctor import examine
from tests.world import CHECKOUT, World

# The limit is that of a namespace of the test's own; the machine's is not touched.
FORBIDDING = (
    "unshare", "--user", "--map-root-user", "sh", "-c",
    'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh",
)  # fmt: skip
APPARMOR = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
NEWER_THAN_0_6 = (
    "--size", "--disable-userns", "--assert-userns-disabled", "--argv0", "--bind-fd", "--ro-bind-fd",
    "--overlay", "--overlay-src", "--tmp-overlay", "--ro-overlay", "--level-prefix",
)  # fmt: skip


@pytest.mark.sandbox
def test_forbidden_namespaces_are_refused_with_the_cause_and_nothing_runs(user):
    result = user.run(*FORBIDDING, user.folders.executor, "-c", "touch ran")
    assert result.returncode == 125 and not (user.project / "ran").exists()
    said = "sysctl -w user.max_user_namespaces="
    assert said in result.stderr and "container" in result.stderr and result.stderr.count("\n") == 1
    assert said in examine(user, *FORBIDDING)["failed"][0]
    assert said in user.run(*FORBIDDING, user.folders.commands / "sandgate", "install", "--yes").stderr
    assert "backend" not in user.folders.config_file.read_text()


def test_an_old_kernel_or_another_processor_is_an_obstacle(user, monkeypatch):
    def lacking(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(syscalls, "restrict", lacking)
    assert "Linux 5.12" in machine.obstacle(user.env, user.folders).cause
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "s390x")))
    assert "s390x" in machine.obstacle(user.env, user.folders).cause


@pytest.mark.parametrize(
    ("file", "text", "complaint", "kind"),
    [
        (APPARMOR, "1", "setting up uid map: Denied", "apparmor"),
        (APPARMOR, "1", "loopback: Failed RTM_NEWADDR", "apparmor"),
        (APPARMOR, "1", "execvp python: No such file", "unknown"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0", "No permissions for a namespace", "sysctl"),
        (".dockerenv", "", "Creating new namespace failed: Operation not permitted", "container"),
        ("run/.containerenv", "", "Can't mount proc on /newroot/proc", "container"),
        ("proc/self/status", "Seccomp:\t2", "No permissions to create new namespace", "container"),
    ],
)  # fmt: skip
def test_the_cause_is_read_from_the_kernels_settings(tmp_path, monkeypatch, file, text, complaint, kind):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text + "\n")
    assert obstacles.explain(f"bwrap: {complaint}\n", tmp_path).kind == kind


@pytest.fixture
def as_root(tmp_path, monkeypatch):
    """A `sudo` that only writes down what it is asked, and a package manager to be found."""
    for name, text in {
        "sudo": f'echo "$@" >> {tmp_path}/log; /bin/cat >> {tmp_path}/log',
        "dnf": "exit 9",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "log").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    return tmp_path / "log"


@pytest.mark.parametrize(("typed", "yes"), [("", False), ("n\n", False), ("Y\n", False), ("", True)])
def test_a_package_is_installed_only_with_consent(as_root, monkeypatch, typed, yes):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    agreed = yes or typed == "Y\n"
    assert packages.install("bubblewrap", yes=yes) == agreed
    assert as_root.read_text() == "dnf install -y bubblewrap\n" * agreed


def test_no_package_is_offered_to_a_user_who_cannot_become_root(as_root, capsys):
    as_root.with_name("sudo").unlink()
    assert not packages.install("bubblewrap", yes=True) and capsys.readouterr().err == ""


def test_the_apparmor_profile_needs_consent_and_a_program_of_the_systems(as_root, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert not machine.allow_in_apparmor("/usr/bin/bwrap", yes=False)
    own = as_root.with_name("bwrap")
    own.touch()
    if os.getuid() == 0:
        os.chown(own, 1234, 1234)
    assert not machine.allow_in_apparmor(str(own), yes=True) and as_root.read_text() == ""
    assert machine.allow_in_apparmor("/usr/bin/bwrap", yes=True)
    file, profile = machine.PROFILE_FILE, machine.profile("/usr/bin/bwrap")
    assert as_root.read_text() == f"apparmor_parser --replace\n{profile}tee {file}\n{profile}"
    assert "\nprofile bwrap /usr/bin/bwrap " in profile  # Ubuntu's own name for it, or the two would clash.


@pytest.mark.sandbox
def test_a_bubblewrap_without_the_options_of_later_versions_will_do(user):
    script = f"""#!/bin/sh
    for word; do
        case $word in {"|".join(NEWER_THAN_0_6)}) echo "bwrap: Unknown option $word" >&2; exit 1;; esac
    done
    touch {user.root}/used
    exec {shutil.which("bwrap")} "$@"
    """
    user.write(user.folders.commands / "bwrap", script, 0o755)
    assert user.sh("echo hi").stdout == "hi\n" and (user.root / "used").exists()
    assert user.sandgate("doctor", "--fix", "--yes").returncode == 0


@pytest.mark.sandbox
@pytest.mark.slow
@pytest.mark.as_user
def test_a_long_home_with_spaces_and_chinese_and_no_runtime_folder_works(tmp_path):
    world = World(tmp_path.resolve(), "张三 的 it's $HOME " + "很长的目录 " * 12 + "x")
    world.env |= {"XDG_RUNTIME_DIR": "/run/user/none", "LANG": "C"}
    world.configure("[network]\nallow = []\n")
    try:
        assert world.sandgate("install", "--agent", "claude", "--agent", "gemini").returncode == 0
        found = examine(world)
        assert not found["failed"] and sum("ran contained" in line for line in found["ok"]) == 2
    finally:
        world.close()


@pytest.mark.sandbox
def test_a_python_without_the_libraries_borrows_the_installed_environment(user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.root / "bare"], check=True)
    call = (user.root / "bare/bin/python", CHECKOUT / "sandbox_exec.py", "-c", "echo hi")
    result = user.run(*call)
    assert result.returncode == 125 and "install.sh" in result.stderr
    (user.folders.data / "current").symlink_to(sys.prefix)
    assert user.run(*call).stdout == "hi\n"


@pytest.mark.sandbox
def test_a_python_built_against_an_old_c_library_will_do(user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.root / "old"], check=True)
    lacking = ("memfd_create", "pidfd_open", "pidfd_send_signal", "copy_file_range")
    start_up = f"import os, signal; [vars(m).pop(name, 0) for m in (os, signal) for name in {lacking}]"
    [packages_folder] = user.root.glob("old/lib/*/site-packages")
    user.write(packages_folder / "old.pth", f"{sysconfig.get_path('purelib')}\n{start_up}\n")
    result = user.run(user.root / "old/bin/python", CHECKOUT / "sandbox_exec.py", "-c", "echo hi")
    assert (result.returncode, result.stdout, result.stderr) == (0, "hi\n", "")


def test_the_guest_starts_commands_without_posix_spawns_setsid():
    program = """if True:
        import os, sys
        from sandgate.guest import process
        from sandgate.protocol.start import StartMessage
        def refuse(*_, **__): raise NotImplementedError
        os.posix_spawn = refuse
        pid, _, outputs = process.spawn(StartMessage(["sh", "-c", "grep SigIgn /proc/$$/status; read _"]))
        os.set_blocking(min(outputs), True)
        print(os.getsid(pid) == pid, int(os.read(min(outputs), 99).split()[1], 16) & 0x7FFFFFFF)
        try: process.spawn(StartMessage(["/etc/passwd"]))
        except process.NotStarted as error: print(error.status)
    """
    assert subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT) == b"True 0\n126\n"
