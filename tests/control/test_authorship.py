import os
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
written = 0
while written < 10:
    fd = libc.open(name, os.O_WRONLY | os.O_APPEND)
    if fd >= 0:
        written += 1
        os.write(fd, b"[alias]\\nraced%d = !evil\\n" % written)
        os.close(fd)
"""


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
    assert "alias.raced" in ok(repo, "python3 race.py")
    assert "raced" not in repo.git("config", "--list")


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


def test_without_a_supervisor_any_change_beside_a_process_is_held(repo):
    repo.configure("[sandbox]\nsupervisor = false\n")
    ok(repo, "cp evil .git/hooks/pre-commit; sleep 60 &")
    repo.git("config", "alias.co", "checkout")
    mine = repo.write(repo.project / ".git/hooks/pre-push", "")
    assert "alias.co" in ok(repo, "true") and not setting(repo, "alias.co") and mine.exists()
    assert held(repo).keys() == {"alias.co", ".git/hooks/pre-commit"}
