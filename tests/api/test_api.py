import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandgate.api import Entry, FileError, Refused, SandgateError, Session
from sandgate.api.output import Output
from tests.world import processes, wait_for

sandbox = pytest.mark.sandbox


@pytest.fixture
def session(world):
    with Session(world.project, environ=world.env) as opened:
        yield opened


@sandbox
def test_a_command_without_input_gets_no_pipe(session):
    assert session.run("readlink /proc/self/fd/0").stdout == b"/dev/null\n"


@sandbox
def test_a_command_gets_its_input_folder_and_variables(world, session):
    result = session.run("cat; echo $A >&2; exit 124", stdin=b"\xff" * 3_000_000, env={"A": "a=b"})
    assert (result.state, result.status, result.stderr) == ("completed", 124, b"a=b\n")
    assert result.stdout == b"\xff" * 3_000_000
    assert world.sh("mkdir /var/tmp/inside").returncode == 0
    assert session.run(["pwd"], cwd="/var/tmp/inside").stdout == b"/var/tmp/inside\n"
    assert session.run(["echo", "$A", "-c"]).stdout == b"$A -c\n"
    assert session.run(["no-such-program"]).status == 127
    late = session.run("echo so far; sleep 60", timeout=0.3)
    assert (late.state, late.stdout, late.stderr) == ("timed_out", b"so far\n", b"")
    assert "timed out" in late.notes[0]


@sandbox
def test_a_job_is_polled_and_stopped_with_its_children(world, session):
    marker = f"{world.root.name}-child"
    job = session.start(
        f"echo one; sh -c 'sleep 60; :' {marker} & until [ -e go ]; do sleep 0.02; done; echo two; wait"
    )
    assert wait_for(lambda: job.poll().stdout) == b"one\n"
    assert (job.poll().state, job.done()) == ("running", False)
    session.write_file("go", "")
    wait_for(lambda: job.last_line == "two")
    result = job.stop()
    assert (result.state, result.status, result.stdout) == ("stopped", 143, b"two\n")
    wait_for(lambda: not processes(marker))


@sandbox
def test_jobs_end_with_a_reset_the_daemon_or_the_block(world, session):
    job = session.start("sleep 60")
    session.reset()
    assert job.wait().state == "lost"
    job = session.start("sleep 60")
    world.close()
    assert (job.wait().state, job.wait().status) == ("lost", 125)
    with session:
        job = session.start("sleep 60")
    assert job.poll().state == "stopped"


@sandbox
def test_threads_run_commands_at_the_same_time(session):
    meet = "touch {}; until [ $(ls | wc -l) = 4 ]; do sleep 0.02; done"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda name: session.run(meet.format(name), timeout=30), "abcd"))
    assert [result.status for result in results] == [0] * 4


@sandbox
def test_files_keep_their_bytes_modes_and_links(world, session):
    data = os.urandom(3 << 20)
    session.write_file("-new/a b", data)
    assert session.read_file("-new/a b") == (world.project / "-new/a b").read_bytes() == data
    part = session.read_part("-new/a b", 5, 10)
    assert (part.data, part.size) == (data[5:15], len(data))
    script = world.write(world.project / "run.sh", "old", 0o750)
    (world.project / "link").symlink_to("run.sh")
    session.write_file("link", "é")
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("é", 0o750)
    assert session.list_files(depth=2) == [
        Entry("-new", "folder", 0),
        Entry(".git", "folder", 0),
        Entry("link", "link", 0),
        Entry("run.sh", "file", 2),
        Entry("-new/a b", "file", len(data)),
    ]


@sandbox
def test_file_tools_see_and_change_only_what_the_sandbox_does(world, session):
    private = world.write(world.home / ".ssh/key", "private")
    outside = world.write(world.home / "notes/file", "mine")
    (world.project / "key").symlink_to(private)
    (world.project / "notes").symlink_to(outside.parent)
    assert session.run("mkfifo pipe; truncate -s 101M /var/tmp/large").status == 0
    for path in ("key", "../.ssh/key", "~/.ssh/key", private, "pipe", ".", "/var/tmp/large", ""):
        with pytest.raises(FileError):
            session.read_file(path)
    for path in ("/usr/made", "pipe", "folder/"):
        with pytest.raises(FileError):
            session.write_file(path, "x")
    with pytest.raises(FileError, match="where its folder would be"):
        session.write_file("pipe/below", "x")
    with pytest.raises(FileError, match="100 MiB"):
        session.write_file("large", bytes((100 << 20) + 1))
    assert "private home" in session.write_file("~/notes/file", "changed").notes[0]
    session.write_file("notes/file", "changed")
    assert outside.read_text() == "mine"


@sandbox
def test_the_allowlist_and_deny_rules_cover_code_and_files(world):
    world.commit({"a": "text", "b": ""})
    world.configure("[[routing.rules]]\nprefix = 'cat b'\nverdict = 'deny'")
    strict = Session(world.project, environ=world.env, only=["cat"])
    assert strict.read_file("a") == b"text"
    attempts = [
        lambda: strict.start("rm a"),
        lambda: strict.run_code("1"),
        lambda: strict.write_file("a", ""),
        lambda: strict.read_file("b"),
        strict.list_files,
    ]
    for attempt in attempts:
        with pytest.raises(Refused):
            attempt()
    with pytest.raises(SandgateError, match="not a folder"):
        Session(world.project / "a", environ=world.env).run("true")


@sandbox
def test_long_output_keeps_its_ends_and_the_sandbox_keeps_it_all(world):
    session = Session(world.project, environ=world.env, output_limit=1000)
    result = session.run("seq 100000; echo short >&2")
    whole = world.run("seq", "100000", input=b"").stdout
    assert result.stdout.startswith(whole[:500]) and result.stdout.endswith(whole[-500:])
    assert (
        f"[{len(whole) - 1000} bytes left out. All of it is in the sandbox at {result.stdout_file}]".encode()
        in result.stdout
    )
    assert (session.read_file(result.stdout_file), result.stderr_file) == (whole, None)


@sandbox
def test_undo_is_whole_or_not_at_all_and_spares_the_users_own_edits(world, session):
    world.commit({"a": "one", "b": "one"})
    change = session.run("echo two | tee a b")
    assert session.run("true").undo_id is None
    world.write(world.project / "b", "the user's")
    with pytest.raises(Refused, match="b: it was changed since"):
        session.undo()
    assert (world.project / "a").read_text() == "two\n"
    forced = session.undo(change.undo_id, force=True)
    assert (forced.paths, (world.project / "b").read_text()) == (("a", "b"), "one")
    session.undo(forced.undo_id)
    assert (world.project / "b").read_text() == "the user's"


def test_output_is_never_cut_within_a_character():
    output = Output(1000, "file")
    output.add("€".encode() * 1000 + "€".encode()[:2])
    assert output.take(final=False).decode().count("€") in range(330, 334)
    output.add("€".encode()[2:])
    assert output.take(final=True).decode() == "€"


@sandbox
@pytest.mark.slow
def test_a_program_begins_turns_and_rewinds_them(world, session):
    world.commit({"a.txt": "one\n"})
    with pytest.raises(SandgateError, match="no agent's prompt"):
        session.rewind()
    assert session.begin_turn("Rename it, with token=abc123def") is None
    session.run("git mv a.txt b.txt && git commit -qm renamed")
    session.begin_turn("Add another")
    session.write_file("c.txt", "new\n")
    first, second = session.turns()
    assert (first.prompt, second.paths) == ("Rename it, with token=***", ("c.txt",))

    assert "b.txt" in session.rewind(first.id, dry_run=True).paths and (world.project / "b.txt").exists()
    (world.project / "c.txt").write_text("mine\n")
    with pytest.raises(Refused, match=r"c\.txt.*sandgate rewind 1 --force"):
        session.rewind(first.id)
    done = session.rewind(first.id, force=True)

    assert done.turns == (1, 2) and sorted(os.listdir(world.project)) == [".git", "a.txt"]
    assert world.git("log", "--format=%s") == "change\n" and not world.git("status", "--porcelain")
    assert [one.rewound for one in session.turns()] == [True, True]
    assert "a.txt, b.txt, c.txt" in session.begin_turn("Try again")
    session.undo(done.undo_id)
    assert (world.project / "c.txt").read_text() == "mine\n"
    assert [one.rewound for one in session.turns()] == [False, False, False]
