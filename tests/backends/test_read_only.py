"""`--read-only`, in the kept sandbox."""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandgate.api import Session
from sandgate.guest import bpf
from tests.backends import places
from tests.world import wait_for

WRITES = """
echo x > a.txt; echo x >> a.txt; touch new; mkdir folder; rm a.txt; mv a.txt b; ln -s a.txt link
chmod 700 a.txt; touch -d 2001-01-01 a.txt; truncate -s 0 a.txt; git tag t
ln a.txt "$TMPDIR/hard" && echo x >> "$TMPDIR/hard"
python3 -c 'import os; os.open("a.txt", os.O_RDONLY | os.O_TRUNC)'
python3 -c 'import os; os.fchmod(os.open("a.txt", os.O_RDONLY), 0o600)'
python3 -c 'import os; os.setxattr("a.txt", "user.a", b"1")'
chattr +A a.txt
"""
SERVER = """
import os, select, socket, sys
held = open("a.txt", "a")
tcp, unix = socket.create_server(("127.0.0.1", 47113)), socket.create_server("\\0srv", family=socket.AF_UNIX)
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); udp.bind(("127.0.0.1", 47113))
os.mkfifo("/var/tmp/fifo"); fifo = os.open("/var/tmp/fifo", os.O_RDWR)
open("/var/tmp/pid", "w").write(str(os.getpid()))
select.select([tcp, unix, udp, fifo], [], [])
open("asked", "w")
"""
DETOURS = """
pid=$(cat /var/tmp/pid)
for p in 1 $pid self; do echo x > /proc/$p/root$PWD/a.txt; echo x > /proc/$p/cwd/new; done
echo x >> /proc/$pid/fd/3; head -c1 /proc/$pid/environ && echo traced
echo x > /var/tmp/fifo; echo x > ~/.bashrc
echo x > /dev/tcp/127.0.0.1/47113; echo x > /dev/udp/127.0.0.1/47113
python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("\\0srv")'
python3 -c 'import socket; socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", 47113))'
curl -m 5 -s -o /dev/null --noproxy '' http://127.0.0.1:47113/
unshare -Ur sh -c 'echo x > a.txt'; sandbox_exec -c 'touch new'
"""


def state(place):
    info = (place.project / "a.txt").stat()
    return sorted(os.listdir(place.project)), info.st_ctime_ns, place.git("tag")


@pytest.mark.parametrize(
    "name", [pytest.param("local", marks=pytest.mark.sandbox), pytest.param("e2b", marks=pytest.mark.slow)]
)
def test_it_reads_the_kept_sandbox_and_changes_nothing(place_for, name):
    place = place_for(name)
    place.commit({"a.txt": "text\n"})
    place.sh("echo kept > ~/.log")
    before, log = state(place), place.report("log")
    assert "ran read-only" in place.attempt(WRITES + "rm a.txt", "--read-only").stderr
    reads = "cat ~/.log a.txt; git status -s; git diff; f=$(mktemp); echo own > $f; cat $f <(echo /dev/fd)"
    assert place.out(reads, "--read-only") == "kept\ntext\nown\n/dev/fd\n"
    assert "PermissionError" in place.exec("--keep-alive", "--read-only", "--code", "open('new', 'w')").stderr
    with Session(place.project, environ=place.env) as session:
        result = session.run("cat a.txt; rm a.txt", read_only=True)
    assert (result.status, result.stdout, result.undo_id) == (1, b"text\n", None)
    assert place.report("log") == log
    assert place.out("cat a.txt") == "text\n" and state(place) == before
    place.out("touch new")
    assert (place.project / "new").exists()


@pytest.mark.sandbox
def test_no_other_process_writes_for_it(world):
    world.commit({"a.txt": "text\n", "server.py": SERVER})
    world.sh("python3 server.py >/dev/null 2>&1 & until [ -s /var/tmp/pid ]; do sleep 0.02; done")
    before = state(world)
    assert "traced" not in world.attempt(DETOURS, "--read-only").stdout
    assert world.sh("kill -0 $(cat /var/tmp/pid) && ! test -e ~/.bashrc").returncode == 0
    assert state(world) == before
    world.sh("echo x > /var/tmp/fifo")
    wait_for((world.project / "asked").exists)


@pytest.mark.sandbox
def test_it_still_reaches_the_proxy(world):
    result = world.sh("curl -s -o /dev/null -w '%{http_code}' http://example.invalid/", "--read-only")
    assert result.stdout == "403"


def test_options_that_write_are_refused(world):
    result = world.exec("--read-only", "--pip", "requests", "-c", "true")
    assert result.returncode == 125 and "--read-only" in result.stderr


def without_landlock():
    """For this thread, and the threads and processes that it starts."""
    steps = bpf.step(bpf.LOAD, bpf.NUMBER) + bpf.step(bpf.IF_EQUAL, 444, 0, 1)
    steps += bpf.step(bpf.RETURN, bpf.ERRNO | errno.ENOSYS) + bpf.step(bpf.RETURN, bpf.ALLOW)
    code, libc = ctypes.create_string_buffer(steps), ctypes.CDLL(None)
    assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", 4, ctypes.addressof(code))) == 0


@pytest.mark.sandbox
def test_a_local_sandbox_without_landlock_refuses(world):
    with ThreadPoolExecutor(1, initializer=without_landlock) as thread:
        result = thread.submit(world.sh, "touch new", "--read-only").result()
    assert result.returncode == 125 and "Landlock" in result.stderr
    assert not (world.project / "new").exists()


@pytest.mark.slow
def test_a_remote_sandbox_without_landlock_brings_nothing_back(tmp_path):
    def check():
        with places.opened(tmp_path, "e2b") as place:
            place.commit({"a.txt": "text\n", "b.txt": "gone\n"})
            before = state(place)
            writes = "echo x > a.txt; rm b.txt; mkdir d; touch d/new; git tag t; cat a.txt"
            result = place.sh(
                f"{writes}; setsid sh -c 'sleep 60; touch late' >/dev/null 2>&1 &", "--read-only"
            )
            assert result.stdout == "x\n" and "discarded" in result.stderr
            assert place.out("cat a.txt b.txt; ls; git tag") == "text\ngone\na.txt\nb.txt\n"
            assert state(place) == before
            with place.begin("echo started; read line", "--read-only") as running:
                assert "Repeat this" in place.sh("touch new").stderr
                running.communicate(b"\n")
            place.out("touch new; sleep 60 >/dev/null 2>&1 &")
            assert (place.project / "new").exists()
            assert "only while idle" in place.sh("rm new", "--read-only").stderr

    with ThreadPoolExecutor(1, initializer=without_landlock) as thread:
        thread.submit(check).result()


@pytest.mark.sandbox
def test_it_takes_nothing_from_the_other_processes(world):
    world.sh("ipcmk -M 4096; ipcmk -S 1; ipcmk -Q; sleep 300 >/dev/null 2>&1 & echo $! > /var/tmp/pid")
    look = (
        "pid=$(cat /var/tmp/pid); cat /proc/sysvipc/* /proc/$pid/limits; nice; cut -d' ' -f19 /proc/$pid/stat"
    )
    before = world.sh(look).stdout
    changes = "prlimit --pid $pid --fsize=0; renice 19 $pid; ipcrm --all; ipcmk -M 4096; ipcmk -S 1; ipcmk -Q"
    own = "ulimit -n 99; ulimit -n; nice -n 19 nice"
    result = world.attempt(f"pid=$(cat /var/tmp/pid); {changes}; {own}", "--read-only")
    assert result.stdout.endswith("99\n19\n") and world.sh(look).stdout == before


@pytest.mark.parametrize("abi", [1, 2, 3, 4, 6])
def test_each_version_of_landlock_keeps_files_as_they_are(tmp_path, abi):
    """A kernel enforces only the rights that a ruleset names, so a newer one can stand in for an older."""
    (scratch := tmp_path / "scratch").mkdir()
    (file := tmp_path / "a.txt").write_text("text\n")
    before = file.stat().st_ctime_ns
    script = WRITES.replace("git tag t", """python3 -c 'import os; os.truncate("a.txt", 0)'""")
    code = f"""
import os, sys
from sandgate.guest import read_only
abi = min({abi}, read_only.version())
read_only.version = lambda: abi
read_only.confine(os.environ["TMPDIR"], {{}})
os.execvp("bash", ["bash", "-c", sys.argv[1]])
"""
    done = subprocess.run(
        [sys.executable, "-c", code, f"{script}echo own > $TMPDIR/own; cat $TMPDIR/own"],
        cwd=tmp_path,
        env={"PATH": os.defpath, "TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "own\n", done.stderr
    assert sorted(os.listdir(tmp_path)) == ["a.txt", "scratch"] and file.stat().st_ctime_ns == before
