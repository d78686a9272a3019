"""The executor's options, streams and signals, as its caller sees them."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios
import uuid

import pytest

from tests.world import CHECKOUT, processes, wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.usefixtures("either_client")]
python_only = pytest.mark.parametrize("either_client", ["python"], indirect=True)
"""For tests that would take no new way through the launcher."""


@pytest.fixture
def nap():
    """A long sleep that can be told from every other."""
    return f"600.{uuid.uuid4().int % 10**12}"


def test_bytes_are_exact_and_the_streams_apart(world):
    data = bytes(range(256)) * 8192
    result = world.sh(r"cat; printf '\377\r' >&2", input=data)
    assert (result.stdout, result.stderr, result.returncode) == (data, b"\xff\r", 0)


def test_streams_that_share_a_file_keep_their_order(world):
    result = world.sh("for i in $(seq 100); do echo o$i; echo e$i >&2; done", stderr=subprocess.STDOUT)
    assert result.stdout == "".join(f"o{i}\ne{i}\n" for i in range(1, 101))


def test_output_is_streamed_and_calls_run_in_parallel(world):
    with world.start(world.folders.executor, "--keep-alive", "-c", "echo first; read -r x; echo $x") as call:
        assert call.stdout.readline() == b"first\n"
        assert world.sh("echo meanwhile").stdout == "meanwhile\n"
        assert call.communicate(b"second\n")[0] == b"second\n"


def test_the_status_is_the_commands_own(world):
    cases = {"exit 7": 7, "exec false": 1, "kill -TERM $$": 143, "kill -9 $$": 137, "nosuchtool": 127, "": 0}
    assert {command: world.sh(command).returncode for command in cases} == cases
    assert world.exec("--keep-alive", "--", "nosuchtool").returncode == 127


def test_stdin_left_open_and_a_reader_that_leaves_do_not_hang_it(world):
    with world.start(world.folders.executor, "--keep-alive", "-c", "true") as call:
        assert call.wait(30) == 0
    result = world.run("bash", "-c", "sandbox_exec --keep-alive -c yes | head -1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")
    assert world.run("bash", "-c", "sandbox_exec --keep-alive -c 'cat; echo ok' <&-").stdout == "ok\n"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_ends_the_whole_group(world, nap, number, status):
    command = f"sleep {nap} & timeout 900 sleep {nap} & echo so far; wait"
    default_interrupt = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with world.start(world.folders.executor, "--keep-alive", "-c", command, **default_interrupt) as call:
        assert call.stdout.readline() == b"so far\n"
        call.send_signal(number)
        assert call.wait(30) == status
    wait_for(lambda: not processes(nap))


@python_only
def test_a_timeout_ends_even_a_command_that_ignores_it(world, nap):
    result = world.sh(f"trap '' TERM; echo so far; sleep {nap} & sleep {nap}", "--timeout", "1")
    assert (result.returncode, result.stdout) == (124, "so far\n")
    assert result.stderr == "sandgate: timed out after 1 seconds\n"
    wait_for(lambda: not processes(nap))


@python_only
def test_a_background_server_answers_the_next_command(world):
    world.write(world.project / "page", "served")
    assert world.sh("python3 -m http.server 0 --bind 127.0.0.1 >/dev/null &").returncode == 0
    port = wait_for(lambda: world.sh("lsof -nP -a -c python3 -i -Fn | sed -n 's/^n.*://p'").stdout.strip())
    # Each request is logged to a stream whose caller has left.
    assert [world.sh(f"curl -s localhost:{port}/page").stdout for _ in range(2)] == ["served"] * 2
    assert "http.server" in world.sh("ps ax").stdout
    assert world.sh("pkill python; echo spared").stdout == "spared\n"
    wait_for(lambda: "http.server" not in world.sh("ps ax").stdout)


@python_only
def test_without_keep_alive_nothing_is_left(world, nap):
    assert world.exec("-c", f"setsid nohup sleep {nap} & echo done").stdout == "done\n"
    assert not processes(nap)
    assert world.report("sessions") == []


def test_code_file_and_argv(world):
    assert world.exec("--code", "print(6 * 7); exit(3)").stdout == "42\n"
    world.write(world.project / "tool/helper.py", "NAME = 'helper'")
    world.write(world.project / "tool/main.py", "import helper; print(helper.NAME, input())")
    assert world.exec("--keep-alive", "--file", "tool/main.py", input="line\n").stdout == "helper line\n"
    outside = world.write(world.home / "a script", "#!/bin/sh\necho shell\n")
    assert world.exec("--keep-alive", "--file", outside).stdout == "shell\n"
    words = ["a b", "$(x)", "--help", "", "名"]
    assert world.exec("--keep-alive", "--", "printf", "%s|", *words).stdout == "|".join(words) + "|"


@python_only
def test_file_takes_only_a_regular_file(world):
    secret = world.write(world.home / ".ssh/key", "TOP SECRET")
    os.mkfifo(world.project / "fifo")
    (world.project / "link").symlink_to(secret)
    (world.project / "through").symlink_to(secret.parent)
    for path in ("fifo", "link", "through/key", ".git", "/dev/zero", "/dev/stdin", "missing"):
        result = world.exec("--file", path)
        assert result.returncode in (125, 126), path
        assert result.stderr.startswith("sandgate: --file") and "SECRET" not in result.stderr


def test_env_sets_and_passes_variables(world):
    env = {"API_TOKEN": "dummy"}
    result = world.sh("echo $A $API_TOKEN", "--env", "A=x=$(y)", "--env", "API_TOKEN", env=env)
    assert (result.stdout, result.stderr) == ("x=$(y) dummy\n", "")
    result = world.sh("touch ran", "--env", "UNSET")
    assert result.returncode == 125 and "UNSET" in result.stderr
    assert not (world.project / "ran").exists()


@python_only
def test_named_sessions_are_apart_and_reset_ends_one(world):
    world.exec("--session", "a", "-c", "echo a > /dev/shm/mark")
    assert world.exec("--session", "a", "-c", "cat /dev/shm/mark").stdout == "a\n"
    assert world.exec("--session", "b", "-c", "cat /dev/shm/mark").returncode == 1
    result = world.exec("--session", "a", "--reset", "-c", "ls /dev/shm")
    assert (result.stdout, result.stderr) == ("", "")
    assert world.exec("--session", "b", "--reset").returncode == 0
    assert [session["name"] for session in world.report("sessions")] == ["a"]


@python_only
def test_workspace_chooses_what_is_shared(world):
    other = world.home / "other"
    other.mkdir()
    assert (
        world.exec("--workspace", other, "-c", f"pwd; touch made; ls {world.project}").stdout == f"{other}\n"
    )
    assert (other / "made").exists()
    for unfit in ("/", world.home, world.root, "/etc", "missing"):
        result = world.exec("--workspace", unfit, "-c", "true")
        assert result.returncode == 125 and "--workspace" in result.stderr


def test_a_large_heredoc_works_up_to_the_limit(world):
    def pieces(body):
        command = f"cat > big <<'EOF'\n{body}EOF\necho $#"
        return [word for start in range(0, len(command), 50_000) for word in ("-c", command[start:][:50_000])]

    body = "naïve $x `y` 'z' \\\n" * 45_000
    assert world.exec("--keep-alive", *pieces(body)).stdout == "0\n"
    assert (world.project / "big").read_text() == body
    result = world.exec("--keep-alive", *pieces("x" * (1 << 20)))
    assert result.returncode == 126 and "over 1 MiB" in result.stderr


@python_only
@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--bogus"],
        ["-c", "true", "--code", "1"],
        ["--timeout", "0", "-c", "true"],
        ["--timeout", "nan", "-c", "true"],
        ["--pip", "--index-url=x", "-c", "true"],
        ["--shell"],
        ["--routed", "0" * 28, "-c", "true"],
        ["--routed", "../x", "-c", "true"],
    ],
)
def test_bad_options_are_one_line_and_125(world, arguments):
    result = world.exec(*arguments)
    assert (result.returncode, result.stdout) == (125, "")
    assert result.stderr.startswith("sandgate: ") and result.stderr.count("\n") == 1


@python_only
def test_the_routed_form_takes_no_other_option(world):
    world.sh("true")
    routed = ["--routed", world.report("sessions")[0]["id"]]
    assert world.exec(*routed, "-c", "echo a", "-c", "b").stdout == "ab\n"
    for extra in (["--workspace", world.root], ["--network", "public"], ["--env", "HOME"]):
        for arguments in ([*routed, *extra], [*extra, *routed]):
            assert world.exec(*arguments, "-c", "true").returncode == 125


@python_only
def test_it_runs_from_the_checkout(world):
    assert world.run(sys.executable, CHECKOUT / "sandbox_exec.py", "-c", "echo ran").stdout == "ran\n"
    assert "--keep-alive" in world.exec("--help").stdout


@pytest.mark.parametrize("shell", ["/bin/bash", "/usr/bin/zsh"])
def test_the_callers_shell_and_umask_apply(world, shell):
    command = (
        """echo $0; umask; f=$(mktemp); cat > $f <<EOF\nin $((1 + 1))\nEOF\ncat $f; rm $f; echo 'a != b'"""
    )
    options = {"env": {"SHELL": shell}, "umask": 0o027}
    assert world.sh(command, **options).stdout == world.run(shell, "-c", command, **options).stdout


def test_the_callers_limits_and_priority_apply_to_its_command_alone(world, either_client):
    if either_client == "launcher":
        world.use_launcher()  # The address sanitizer cannot start under `ulimit -v`.
    show = "ulimit -n -s -v; ulimit -H -n -s; nice"
    before = world.sh(show).stdout
    caller = "ulimit -n 99; ulimit -S -s 4000 -v 4000000; nice -n 3"
    unwrapped = world.run("bash", "-c", f"{caller} bash -c '{show}'").stdout
    assert world.run("bash", "-c", f"{caller} sandbox_exec --keep-alive -c '{show}'").stdout == unwrapped
    assert world.sh(show).stdout == before != unwrapped


def test_shell_is_a_terminal_with_resizing_and_job_control(world):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    modes = termios.tcgetattr(slave)

    def expect(keys, text):
        os.write(master, keys)
        seen = b""
        while text not in seen:
            assert select.select([master], [], [], 30)[0], seen
            seen += os.read(master, 4096)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with world.start("setsid", "--ctty", "--wait", world.folders.executor, "--shell", **streams) as call:
        try:
            expect(b"stty size\n", b"30 100")
            termios.tcsetwinsize(master, (40, 120))
            expect(b"until stty size | grep -q ^40; do :; done; stty size\n", b"40 120")
            expect(b"sh -c 'echo $((6 * 7)); exec sleep 600'\n", b"42")
            expect(b"\x1a", b"Stopped")
            expect(b"kill -9 %1; wait; sleep 0.2; echo $((7 * 7))\n", b"49")
            os.write(master, b"exit 5\n")
            assert call.wait(30) == 5
        finally:
            call.kill()
    assert termios.tcgetattr(slave) == modes
    os.close(master)
    os.close(slave)


@python_only
@pytest.mark.parametrize("loop", ["LOOP < list", "cat list | LOOP"])
@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("true", "a b c d "),
        ("exec <&-; sleep 0.1", "a b c d "),
        ("read -r x; printf +$x", "a +bc +d"),
        ("cat", "a b\nc\nd\n"),
    ],
)
def test_input_that_the_command_does_not_read_is_left_for_the_caller(world, loop, command, printed):
    world.write(world.project / "list", "a\nb\nc\nd\n")
    body = f"while read -r line; do printf '%s ' $line; sandbox_exec --keep-alive -c '{command}'; done"
    result = world.run("bash", "-c", loop.replace("LOOP", body))
    assert (result.stdout, result.stderr) == (printed, "")


@pytest.mark.parametrize(
    ("feed", "size"),
    [("CALL < /dev/null", 0), (": | CALL", 0), ("printf abc | CALL", 3), ("CALL < /dev/zero", 9)],
)
def test_input_whose_writer_has_left_is_read_to_its_end(world, feed, size):
    call = "{ sleep 0.1; sandbox_exec --keep-alive -c 'head -c 9 | wc -c'; }"
    assert world.run("bash", "-c", feed.replace("CALL", call)).stdout == f"{size}\n"


def test_a_large_file_on_standard_input_arrives_whole(world):
    (world.project / "data").write_bytes(os.urandom(300_000))
    assert world.run("bash", "-c", "sandbox_exec -c 'cmp - data' < data").returncode == 0


def test_output_that_cannot_be_written_is_named(world):
    with open("/dev/full", "w") as full:
        result = world.exec("-c", "echo text", stdout=full)
    assert result.returncode == 125
    assert "standard output: No space left" in result.stderr and "doctor" not in result.stderr


@pytest.mark.sandbox
def test_no_input_is_not_taken_for_an_empty_pipe(world):
    world.write(world.project / "file", "needle\n")
    assert world.run("sh", "-c", "sandbox_exec -c 'rg needle' </dev/null").stdout == "file:needle\n"
    assert world.run("sh", "-c", ": | sandbox_exec -c 'rg needle; echo $?'").stdout == "1\n"
