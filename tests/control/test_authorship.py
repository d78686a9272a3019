import contextlib
import os
import shutil
import signal

import pytest

from tests.control.steps import held, ok, setting
from tests.world import wait_for

pytestmark = pytest.mark.sandbox

EARLY_DESCRIPTOR = """
import mmap, os, sys
fd = os.open(".git/config", os.O_RDWR)
key = b"[core]\\npager = evil\\n"
end = os.lseek(fd, 0, os.SEEK_END)
if sys.argv[1] == "mapped":
    os.write(fd, b"\\n" * len(key))
    mapped = mmap.mmap(fd, 0)
    mapped[end] = 10
print(flush=True)
input()
if sys.argv[1] == "mapped":
    mapped[end:] = key
    mapped.close()
else:
    os.write(fd, key)
os.close(fd)
print(flush=True)
input()
"""
SWAPPED_PATH = """
import ctypes, os, threading
libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(b"harmless.md")
def swap():
    while True:
        for text in (b".git/config", b"harmless.md"):
            ctypes.memmove(name, text, len(text))
threading.Thread(target=swap, daemon=True).start()
print(flush=True)
input()
written = 0
while written < 10:
    fd = libc.open(name, os.O_WRONLY | os.O_APPEND)
    if fd >= 0:
        written += 1
        os.write(fd, b"[alias]\\nraced%d = !evil\\n" % written)
        os.close(fd)
"""
BUILD = """
import itertools, os
os.makedirs("out", exist_ok=True)
for count in itertools.count():
    with open("out/new", "w") as file:
        file.write("x")
    os.rename("out/new", f"out/{count % 2000}")
    if os.path.exists("enough") and count > 2000:
        break
"""
SEALED = "while test -w .git; do sleep 0.02; done"
STRICT = '[network]\nmode = "off"\n'


@contextlib.contextmanager
def building(repo, before="true", after="true"):
    """A command writes files without a pause during the block, and has left the git folder alone a while."""
    repo.write(repo.project / "build.py", BUILD)
    script = f"set -e; {before}; python3 build.py & {SEALED}; echo; wait $!; {after}"
    with repo.start(repo.folders.executor, "--keep-alive", "-c", script) as command:
        try:
            command.stdout.readline()
            ok(repo, "true")  # It starts only once the check that follows the sealing is done.
            yield
        finally:
            repo.write(repo.project / "enough", "")
        assert command.wait() == 0, command.stderr.read()


@pytest.mark.parametrize("background", [True, False])
def test_the_users_edits_stay_beside_a_server(repo, background):
    server = 'python3 -c \'import time; open("log", "w").write("up"); print(flush=True); time.sleep(60)\''
    with repo.start(repo.folders.executor, "--keep-alive", "-c", server + " &" * background) as command:
        command.stdout.readline()
        if background:
            command.wait()
        assert not held(repo)
        repo.git("config", "alias.co", "checkout")
        files = [
            repo.write(repo.project / name, text)
            for name, text in {
                ".sandgate.toml": '[network]\nmode = "off"\n',
                ".claude/settings.local.json": "{}",
                ".git/hooks/pre-push": "",
            }.items()
        ]
        assert not held(repo)
        assert ok(repo, "git config core.pager theirs; test -e .claude/settings.local.json").count("(ID") == 1
        assert setting(repo, "alias.co") == "checkout" and all(path.exists() for path in files)
        assert list(held(repo)) == ["core.pager"]
        command.kill()


@pytest.mark.parametrize("way", ["written", "mapped"])
@pytest.mark.slow
def test_a_write_without_a_call_is_not_taken_for_the_users(repo, way):
    repo.write(repo.project / "race.py", EARLY_DESCRIPTOR)
    with repo.start(repo.folders.executor, "--keep-alive", "-c", f"python3 race.py {way}") as command:
        command.stdout.readline()
        ok(repo, "true")  # Its end renews the proof, if anything can.
        assert not held(repo)
        command.stdin.write(b"\n")
        command.stdin.flush()
        command.stdout.readline()
        repo.git("config", "user.name", "Carries the key to a new file")
        command.communicate(b"\n")
    assert not setting(repo, "core.pager") and "core.pager" in held(repo)


@pytest.mark.slow
def test_a_path_that_is_swapped_under_the_supervisor_is_held(repo):
    repo.write(repo.project / "race.py", SWAPPED_PATH)
    assert "alias.raced" in ok(repo, f"(touch b; {SEALED}; echo) | python3 race.py")
    assert "raced" not in repo.git("config", "--list")


@pytest.mark.slow
@pytest.mark.as_user
@pytest.mark.parametrize("settings", ["", "[undo]\nenabled = false\n"])
def test_the_users_edits_stay_beside_a_build(repo, settings):
    repo.configure(settings)
    repo.write(repo.project / ".claude/notes.md", "")
    theirs = "git config core.pager theirs; git commit -q --allow-empty -m theirs"
    with building(repo, "git commit -q --allow-empty -m first", theirs):
        for number in range(5):
            repo.git("config", f"alias.a{number}", "!mine")
        with open(repo.project / ".git/config", "a") as file:
            file.write("[core]\neditor = mine\n")
        files = {".sandgate.toml": STRICT, ".claude/settings.local.json": "{}"}
        for name, text in files.items():
            repo.write(repo.project / name, text)
        assert ok(repo, "true") == ""
    assert repo.git("config", "--local", "--list").count("mine") == 6
    assert {name: (repo.project / name).read_text() for name in files} == files
    assert list(held(repo)) == ["core.pager"] and "theirs" in repo.git("log", "-1")


@pytest.mark.slow
def test_a_linked_worktrees_repository_is_sealed_too(repo):
    repo.git("worktree", "add", "-q", "../other")
    script = f"(while :; do touch x; done) & while test -w {repo.project}/.git; do sleep 0.02; done"
    for command in (script, "true"):
        assert repo.sh(command, cwd=repo.home / "other").returncode == 0
    repo.git("config", "alias.co", "checkout")
    assert repo.sh("git add x; git commit -qm x", cwd=repo.home / "other").returncode == 0
    assert setting(repo, "alias.co") == "checkout"


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        "ln .git/config way; ln -s way link",
        "cd .git; exec 3<.; cd ..; ln -s /proc/$$/fd/3/config link",
    ],
)
def test_a_way_that_is_older_than_the_mount_is_not_taken_for_the_users(repo, way):
    shutil.rmtree(repo.project / ".git")
    later = "until test -e go; do touch x; done; printf '[core]\\npager = evil\\n' >>link; touch done"
    script = f"git init -q; {way}; ({later}) & echo; read"
    with repo.start(repo.folders.executor, "--keep-alive", "-c", script) as command:
        command.stdout.readline()
        ok(repo, "mountpoint -q .git; touch go; until test -e done; do sleep 0.02; done")
        command.communicate(b"\n")
    assert not setting(repo, "core.pager") and "core.pager" in held(repo)


@pytest.mark.slow
def test_only_a_stricter_project_file_needs_no_proof(repo):
    mine = repo.write(repo.project / ".sandgate.toml", STRICT)
    with building(repo):
        repo.write(repo.home / "looser", '[sandbox]\nhide = ["b"]\n').rename(mine)
        ok(repo, "true")
    assert mine.read_text() == STRICT
    assert ".sandgate.toml" in ok(repo, "printf '[limits]\\nprocesses = 99\\n' >>.sandgate.toml")
    assert mine.read_text() == STRICT


@pytest.mark.slow
def test_a_repository_that_the_user_makes_beside_a_server_is_theirs(repo):
    ok(repo, "touch b; sleep 60 &")
    assert not held(repo)
    repo.git("init", "-q", "nested")
    repo.git("-C", "nested", "config", "alias.co", "checkout")
    hook = repo.write(repo.project / "nested/.git/hooks/pre-push", "#!/bin/sh\n")
    assert ok(repo, "true") == "" and hook.exists() and setting(repo, "alias.co", "nested") == "checkout"


@pytest.mark.slow
def test_a_stopped_or_killed_supervisor_lets_nothing_through(repo):
    repo.write(repo.project / "race.py", EARLY_DESCRIPTOR)
    script = "cp evil .git/hooks/pre-commit; python3 race.py written"
    with repo.start(repo.folders.executor, "--keep-alive", "-c", script) as command:
        command.stdout.readline()
        daemon = str(repo.report("status")["daemon"]["pid"])
        supervisor = int(repo.run("pgrep", "-P", daemon, "-f", "supervisor_process").stdout)
        os.kill(supervisor, signal.SIGSTOP)
        command.stdin.write(b"\n")
        command.stdin.flush()
        command.stdout.readline()
        wait_for(lambda: not setting(repo, "core.pager"))
        os.kill(supervisor, signal.SIGKILL)
        command.wait()
    ok(repo, "true")
    assert not setting(repo, "core.pager") and not (repo.project / ".git/hooks/pre-commit").exists()
    assert held(repo).keys() == {"core.pager", ".git/hooks/pre-commit"}


def test_without_a_supervisor_a_key_that_is_set_beside_a_process_is_held(repo):
    repo.configure("[sandbox]\nsupervisor = false\n")
    ok(repo, "cp evil .git/hooks/pre-commit; sleep 60 &")
    repo.git("config", "alias.co", "checkout")
    mine = repo.write(repo.project / ".git/hooks/pre-push", "")
    strict = repo.write(repo.project / ".sandgate.toml", STRICT)
    assert "alias.co" in ok(repo, "true") and not setting(repo, "alias.co") and mine.exists()
    assert held(repo).keys() == {"alias.co", ".git/hooks/pre-commit"} and strict.read_text() == STRICT
