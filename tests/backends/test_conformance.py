"""What every backend must do alike. The tests of one backend share a sandbox, each in a folder of its own."""

import hashlib
import json
import os
import pty
import random
import select
import signal
import stat
import termios

import pytest

from sandgate.api import Session
from tests.backends import places
from tests.world import wait_for

BACKENDS = [
    pytest.param("local", marks=pytest.mark.sandbox),
    "e2b",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("cube", "daytona", "execd", "sandbox-api", "container")
    ),
    *([pytest.param("hosted", marks=pytest.mark.slow)] if places.HOSTED else []),
]


@pytest.fixture(scope="module", params=BACKENDS)
def shared(request, tmp_path_factory):
    with places.opened(tmp_path_factory.mktemp("place"), request.param) as place:
        place.top = place.project
        place.commit({".gitignore": "*.big\n"})
        yield place


@pytest.fixture
def place(shared, request):
    shared.project = shared.top / request.node.originalname
    shared.project.mkdir()
    return shared


def _sleepers(place, seconds):
    return place.out(
        f"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'slee[p] {seconds} ' || true"
    )


def test_every_byte_comes_through_on_its_own_stream_with_the_status(place):
    data = bytes(range(256)) * 3 + b"\r\n\n\nno line end"
    result = place.sh("tee copy; cat copy >&2; exit 7", input=data)
    assert (result.returncode, result.stdout, result.stderr) == (7, data, data)


def test_megabytes_of_input_and_output(place):
    data = random.Random(1).randbytes(5 << 20)
    result = place.sh("cat", input=data)
    assert (result.returncode, hashlib.sha256(result.stdout).digest()) == (0, hashlib.sha256(data).digest())


def test_a_conversation_over_open_stdin(place):
    with place.begin('echo ready; read name; echo "hello $name"; cat <<EOF\nhere\nEOF') as process:
        process.stdin.write(b"you\n")
        assert process.stdout.read() == b"hello you\nhere\n"  # Standard input is still open.
        assert process.wait() == 0


def test_a_signal_reaches_the_command_and_its_death_is_reported(place):
    with place.begin("trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.1; done") as process:
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 3)
    assert place.sh("kill -TERM $$").returncode == 128 + signal.SIGTERM


def test_a_timeout_ends_the_whole_group_and_keeps_the_output(place):
    result = place.sh("echo before; sleep 7101 & sleep 7101", "--timeout", "2")
    assert (result.returncode, result.stdout) == (124, "before\n")
    assert _sleepers(place, 7101) == ""


def test_a_killed_client_takes_its_command_along(place):
    with place.begin("echo ready; sleep 7102") as process:
        process.kill()
    wait_for(lambda: not _sleepers(place, 7102))


def test_a_reader_that_leaves_ends_the_writer(place):
    with place.begin("yes") as process:
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE


def test_a_background_process_neither_holds_up_the_call_nor_dies(place):
    pid = place.out("sleep 7103 & echo $!").strip()
    assert place.out(f"kill {pid} && echo alive") == "alive\n"


def test_commands_run_side_by_side(place):
    with place.begin("mkfifo /tmp/meeting; echo ready; cat /tmp/meeting; echo first > a") as first:
        place.out("echo met > /tmp/meeting; echo second > b")
        assert (first.stdout.read(), first.wait()) == (b"met\n", 0)
    assert [(place.project / name).read_text() for name in "ab"] == ["first\n", "second\n"]


def test_the_hosts_edits_are_seen(place):
    place.write(place.project / "old", "x")
    place.write(place.project / "swap/inner", "x")
    place.out("test -f old")
    (place.project / "old").unlink()
    (place.project / "swap/inner").unlink()
    (place.project / "swap").rmdir()
    place.write(place.project / "swap", "now a file\n")
    place.write(place.project / "a b/r\nun", "#!/bin/sh\necho ran\n", 0o750)
    (place.project / "link").symlink_to("a b/r\nun")
    (place.project / "empty").mkdir()
    assert (
        place.out("./link; stat -Lc %a link; cat swap; ls")
        == "ran\n750\nnow a file\na b\nempty\nlink\nswap\n"
    )


def test_the_commands_edits_come_back(place):
    for name in ("gone/deep/file", "edited", "chmodded", "becomes-folder"):
        place.write(place.project / name, "old\n")
    place.out(
        "rm -r gone becomes-folder; mkdir -p becomes-folder/empty; echo new >> edited; chmod 711 chmodded;"
        "ln -s /nowhere dangling; printf x > $'\\xff odd'"
    )
    here = place.project
    assert sorted(os.listdir(os.fsencode(here))) == [
        b"becomes-folder",
        b"chmodded",
        b"dangling",
        b"edited",
        b"\xff odd",
    ]
    assert (here / "edited").read_text() == "old\nnew\n"
    assert stat.S_IMODE((here / "chmodded").stat().st_mode) == 0o711
    assert os.readlink(here / "dangling") == "/nowhere"
    assert (here / "becomes-folder/empty").is_dir()


def test_a_file_too_large_for_one_request_goes_both_ways(place):
    data = random.Random(2).randbytes(5 << 20)
    (place.project / "in.big").write_bytes(data)
    place.out("cat in.big - > out.big", input="end")
    assert (place.project / "out.big").read_bytes() == data + b"end"


def test_git_works_with_the_users_name(place):
    place.write(place.project / "file", "text\n")
    place.out(
        "git checkout -qb topic && git add . && git commit -qm inside && git config branch.topic.rebase true"
    )
    assert place.git("log", "-1", "--format=%an %s %D") == "Test User inside HEAD -> topic\n"
    assert place.git("config", "branch.topic.rebase") == "true\n"
    place.git("commit", "--allow-empty", "-qm", "outside")
    assert place.out("git log -1 --format=%s; git status --short .; git fsck --no-progress") == "outside\n"


def test_what_a_command_destroyed_can_be_undone(place):
    place.write(place.project / "work/untracked", "precious\n")
    place.out("rm -r work; echo junk > junk")
    assert os.listdir(place.project) == ["junk"]
    assert place.sandgate("undo", "--yes").returncode == 0
    assert place.out("ls; cat work/untracked") == "work\nprecious\n"


def test_a_control_file_does_not_stay_on_the_host(place):
    result = place.sh("git config core.fsmonitor ./evil; echo evil > ../opencode.json; echo fine > fine")
    assert "core.fsmonitor" in result.stderr and "opencode.json" in result.stderr
    assert "evil" not in (place.top / ".git/config").read_text()
    assert not (place.top / "opencode.json").exists()
    assert (place.project / "fine").exists()
    assert place.out("git config core.fsmonitor") == "./evil\n"
    assert len(place.report("trust", "--discard", place.report("trust", "--held")["id"])["discarded"]) == 2
    place.out("! git config core.fsmonitor")


def test_secret_variables_stay_out_unless_asked_for(place):
    env = {"SERVICE_TOKEN": "not-for-inside", "OTHER_TOKEN": "asked-for"}
    printed = place.out("env", "--env", "OTHER_TOKEN", "--env", "TEXT=a 'b'\n$c", env=env)
    assert "OTHER_TOKEN=asked-for\n" in printed and "TEXT=a 'b'\n$c\n" in printed
    assert "not-for-inside" not in printed
    assert place.server is None or place.server.key not in printed


def test_a_command_of_nearly_a_megabyte(place):
    pieces = [part for _ in range(9) for part in ("-c", ": " + "é" * 50_000 + "\n")]
    assert place.exec("--keep-alive", *pieces, "-c", "echo end").stdout == "end\n"


def test_a_script_and_a_missing_program(place):
    place.write(place.project / "script.py", "print('from a file')\n")
    assert place.exec("--keep-alive", "--file", "script.py").stdout == "from a file\n"
    assert place.exec("--keep-alive", "--", "no-such-program").returncode == 127


def test_the_python_kernel_keeps_its_variables(place):
    assert place.exec("--keep-alive", "--code", "kept = 6 * 7").returncode == 0
    result = place.exec("--keep-alive", "--code", "print(kept); open('made', 'w').close()")
    assert (result.stdout, result.stderr) == ("42\n", "")
    assert (place.project / "made").exists()


def test_a_throwaway_copy_gives_back_only_what_is_asked_for(place):
    place.write(place.project / "source", "original\n")
    receipt = place.root / "receipt.json"
    result = place.exec(
        "--copy",
        "--get",
        "built",
        "--result-file",
        receipt,
        "-c",
        "cp source built; echo spoilt > source; touch other",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert {path.name: path.read_text() for path in place.project.iterdir()} == dict.fromkeys(
        ("source", "built"), "original\n"
    )
    assert place.settings["sandbox"]["backend"] in json.dumps(json.loads(receipt.read_text()))
    assert place.server is None or place.server.key not in receipt.read_text()


def test_the_file_tools(place):
    with Session(place.top, environ=place.env) as session:
        name = f"{place.project.name}/a b/bytes"
        session.write_file(name, b"\0\xff\r\n")
        assert (place.top / name).read_bytes() == b"\0\xff\r\n"
        (place.top / name).write_bytes(b"edited")
        assert session.read_file(name) == session.read_file(place.top / name) == b"edited"
        assert len(session.list_files(place.project, depth=2)) == 2


def test_a_host_tool_can_be_called_from_inside(place):
    place.set(host={"tools": {"greet": {"argv": ["echo", "hello", "{name}"], "parameters": {"name": {}}}}})
    try:
        assert place.out("sandgate call greet name=you | tr a-z A-Z") == "HELLO YOU\n"
    finally:
        del place.settings["host"]
        place.set()


def test_a_terminal_or_a_clear_refusal(place):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    able = place.settings["sandbox"]["backend"] != "execd"
    with place.start("setsid", "--ctty", "--wait", place.folders.executor, "--shell", **streams) as call:
        try:
            os.write(master, b"stty size; exit 5\n")
            seen = b""
            while (b"30 100" if able else b"execd cannot give a terminal") not in seen:
                assert select.select([master], [], [], 30)[0], seen
                seen += os.read(master, 4096)
            assert call.wait(30) == (5 if able else 125)
        finally:
            call.kill()
            os.close(master)
            os.close(slave)
