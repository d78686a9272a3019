"""Undo beside real databases and open files."""

import contextlib
import errno
import glob
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest

from sandgate.undo import open_files, planning, reverting, selection, writer
from sandgate.undo.importance import Ranking
from sandgate.workspace import journal
from tests.trees import listing
from tests.undo.test_history import project  # noqa: F401
from tests.world import wait_for

CLIENT = """
import os, sqlite3, sys
database = sqlite3.connect("dev.db", isolation_level=None)
database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
database.execute("CREATE TABLE IF NOT EXISTS t (data)")
for line in sys.stdin:
    database.executescript(line)
    print(flush=True)
os._exit(0)  # As when it is killed: the journal stays.
"""
ADD = "INSERT INTO t VALUES (randomblob(50000));"
CHECKPOINT = "PRAGMA wal_checkpoint(TRUNCATE);"


@pytest.fixture
def history(request):
    return request.getfixturevalue("project")


def client(folder):
    argv = [sys.executable, "-I", "-S", "-c", CLIENT]
    return subprocess.Popen(argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def execute(folder, script):
    with client(folder) as process:
        process.communicate(script + "\n")
    assert process.returncode == 0


def rows(folder):
    with contextlib.closing(sqlite3.connect(folder / "dev.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM t").fetchone()[0]


def test_a_database_and_its_journal_go_back_together(history):
    execute(history.root, ADD * 3)
    with history.command():
        execute(history.root, ADD + CHECKPOINT + ADD)
    assert history.undo(None) == {} and rows(history.root) == 3


def test_no_journal_lands_beside_a_database_that_was_too_large_to_keep(history):
    history.settings = replace(history.settings, max_file_mb=0.5)
    execute(history.root, ADD * 20 + CHECKPOINT + ADD)
    with history.command():
        execute(history.root, "DELETE FROM t WHERE rowid < 9; VACUUM;" + CHECKPOINT)
        (history.root / "other").write_text("x")
    number = history.last
    for force in (False, True):
        assert "belongs with dev.db, which was not covered" in history.undo(number, force)["dev.db-wal"]
    assert rows(history.root) == 13 and not (history.root / "other").exists()


def test_a_later_change_to_one_file_holds_back_all_and_force_takes_all_back(history):
    execute(history.root, ADD * 3 + CHECKPOINT)
    with history.command():
        execute(history.root, ADD + CHECKPOINT)
    number = history.last
    execute(history.root, "DELETE FROM t WHERE rowid = 1;" + ADD * 2)
    before = listing(history.root)
    assert "belongs with dev.db-wal" in history.undo(number)["dev.db"]
    assert listing(history.root) == before
    assert history.undo(number, force=True) == {} and rows(history.root) == 3
    assert history.undo(history.last, force=True) == {} and rows(history.root) == 5


def test_having_been_read_since_is_no_reason_to_refuse(history):
    execute(history.root, ADD + CHECKPOINT)
    with history.command():
        execute(history.root, ADD + CHECKPOINT)
    assert rows(history.root) == 2 and os.listdir(history.root) == ["dev.db"]
    assert history.undo(history.last) == {} and rows(history.root) == 1


def test_restoring_one_file_of_a_database_takes_the_others_too_or_none(history):
    execute(history.root, ADD * 2)
    with history.command():
        execute(history.root, ADD + CHECKPOINT + ADD)
    timeline = history.timeline
    with timeline.lock:
        record = selection.last(timeline.store, Ranking(timeline.workspace, timeline.folders)).record
        plan = planning.restore(timeline, record, "dev.db", force=False)
        assert (plan.steps, list(plan.refused)) == ({}, ["dev.db"])
        reverting.carry_out(timeline, planning.restore(timeline, record, "dev.db", force=True), "", [])
    assert rows(history.root) == 2


def test_files_that_are_only_named_like_a_database_are_not_tied(history):
    with history.command():
        for name in ("work", "work-journal"):
            (history.root / name).write_text("text")
    (history.root / "work").write_text("mine")
    assert list(history.undo(history.last)) == ["work"] and os.listdir(history.root) == ["work"]


def test_a_disk_that_fills_during_an_undo_leaves_the_database_as_it_is(history, monkeypatch):
    execute(history.root, ADD * 3)
    with history.command():
        execute(history.root, ADD + CHECKPOINT + ADD)
    before, real, drafts = listing(history.root), writer._Writer._write_draft, []

    def write_draft(*arguments):
        real(*arguments)
        drafts.append(arguments)
        if len(drafts) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writer._Writer, "_write_draft", write_draft)
    assert set(history.undo(None)) == {"dev.db", "dev.db-shm", "dev.db-wal"}
    assert listing(history.root) == before
    assert history.undo(None) == {} and rows(history.root) == 3


@pytest.mark.parametrize("deleted", [False, True])
def test_a_database_that_is_open_on_the_host_is_refused_and_the_rest_goes_back(history, deleted):
    execute(history.root, ADD)
    with client(history.root) as server:
        with history.command():
            print(ADD, file=server.stdin, flush=True)
            server.stdout.readline()
            (history.root / "other").write_text("x")
            for path in history.root.glob("dev.db*") if deleted else ():
                path.unlink()
        number = history.last
        for force in (False, True):
            refused = history.undo(number, force)
            assert f"(process {server.pid}) has dev.db open for writing" in refused["dev.db-wal"]
        assert not (history.root / "other").exists()
    assert history.undo(number) == {} and rows(history.root) == 1


def test_a_repository_with_an_open_file_stays_whole(history):
    (git := history.root / ".git").mkdir()
    with history.command():
        (git / "HEAD").write_text("new")
    with (git / "index.lock").open("w"):
        assert f"(process {os.getpid()}) has .git open" in history.undo(history.last, True)[".git/HEAD"]
    assert (git / "HEAD").exists()


@pytest.mark.parametrize("scan", [open_files._from_proc, open_files._from_lsof])
def test_only_writers_count_as_holding_a_file(tmp_path, scan):
    paths = [tmp_path / name for name in ("read", "written é", "closed", "inner/written é")]
    (tmp_path / "inner").mkdir()
    for path in paths:
        path.touch()
    with paths[0].open(), paths[1].open("a"), contextlib.chdir(tmp_path / "inner"):
        found = {
            path
            for path, holder in scan(set(map(str, paths)), {str(tmp_path / "inner")})
            if holder.pid == os.getpid()
        }
    assert found == {str(paths[1]), str(tmp_path / "inner")}


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_database_that_is_open_in_the_sandbox_is_refused_until_it_stops(world):
    execute(world.project, ADD)
    world.write(world.project / "client.py", CLIENT)
    world.sh(
        f"(echo '{ADD}'; sleep 100) | python3 client.py >~/up 2>&1 & until [ -s ~/up ]; do sleep .05; done"
    )
    result = world.sandgate("undo", "--yes")
    assert result.returncode == 1 and "python3 (process" in result.stdout and "--force" not in result.stderr
    assert world.sandgate("stop").returncode == 0
    wait_for(lambda: not open_files.writers([str(world.project / "dev.db")]))
    world.report("undo", "--yes")
    assert rows(world.project) == 1


class Postgres:
    """A server on the host, with its data in the project. It listens on a socket of its own alone."""

    def __init__(self, folder, sockets):
        self._programs = max(glob.glob("/usr/lib/postgresql/*/bin"))
        self._sockets, self._project = sockets, folder
        # It refuses to run as root. In a user namespace, root's files are an ordinary user's.
        self._wrapper = ["unshare", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
        self.run("initdb", "--no-sync", "--wal-segsize=1", "-A", "trust", "-U", "test", "data")

    def run(self, program, *arguments):
        argv = [*self._wrapper, f"{self._programs}/{program}", *arguments]
        env = {"PATH": os.defpath, "PGHOST": self._sockets, "PGUSER": "test", "PGDATABASE": "postgres"}
        return subprocess.run(
            argv, cwd=self._project, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def query(self, text):
        return self.run("psql", "-XAtc", text).strip()

    @contextlib.contextmanager
    def running(self):
        options = f"-F -h '' -k {shlex.quote(self._sockets)} -c autovacuum=off -c shared_buffers=1MB"
        self.run("pg_ctl", "start", "-D", "data", "-l", self._project.parent / "server.log", "-o", options)
        try:
            yield
        finally:
            self.run("pg_ctl", "stop", "-D", "data", "-m", "fast")

    def rows_after_restart(self):
        with self.running():
            self.run("pg_amcheck", "--install-missing", "--heapallindexed", "--table=t")
            return int(self.query("SELECT count(*) FROM t"))


@pytest.mark.slow
def test_postgresql_goes_back_whole_and_only_when_it_is_stopped(history):
    with tempfile.TemporaryDirectory() as sockets:
        with history.command():
            server = Postgres(history.root, sockets)
        with server.running():
            assert "data/pg_hba.conf" in history.undo(history.last)
            server.query("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)")
            with history.command():
                server.query("DELETE FROM t WHERE n > 10")
                server.query("CHECKPOINT")
                (history.root / "other").write_text("x")
            deletion = history.last
            reasons = history.undo(deletion, force=True)
            assert reasons and all("postgres (process" in reason for reason in reasons.values())
            assert not (history.root / "other").exists()
            server.query("CREATE TABLE later AS SELECT 1; INSERT INTO t VALUES (0)")
        before = listing(history.root)
        assert history.undo(deletion) and listing(history.root) == before
        assert server.rows_after_restart() == 11
        assert history.undo(deletion, force=True) == {}
        assert server.rows_after_restart() == 1000

        with history.command():
            shutil.rmtree(history.root / "data")
        assert history.undo(history.last) == {} and server.rows_after_restart() == 1000

        with history.command(), (history.root / "data/postgresql.conf").open("a") as settings:
            settings.write("work_mem = 5MB\n")
        edit = history.last
        with server.running():
            server.query("INSERT INTO t VALUES (0)")
            assert history.undo(edit) == {}
        assert server.rows_after_restart() == 1001


@pytest.mark.parametrize("now", ["place", "place/log"])
def test_force_does_not_clear_away_an_open_file_that_is_in_the_way(history, now):
    place = history.root / "place"
    before = history.root / ("place/old" if now == "place" else "place")
    before.parent.mkdir(exist_ok=True)
    before.write_text("old")
    with history.command():
        shutil.rmtree(place) if place.is_dir() else place.unlink()
        (history.root / now).parent.mkdir(exist_ok=True)
        (history.root / "other").write_text("x")
    number = history.last
    with open(history.root / now, "w") as log:
        refused = history.undo(number, force=True)
        assert os.fstat(log.fileno()).st_nlink == 1 and "open for writing" in refused[now]
    assert not (history.root / "other").exists()
    assert history.undo(number, force=True) == {} and before.read_text() == "old"


@pytest.mark.parametrize("still_open", [False, True])
def test_an_undo_that_was_cut_short_leaves_a_database_that_was_used_since(history, monkeypatch, still_open):
    execute(history.root, ADD)
    assert rows(history.root) == 1
    with history.command():
        execute(history.root, ADD * 5)
        assert rows(history.root) == 6 and os.listdir(history.root) == ["dev.db"]
        (history.root / "other").write_text("x")
    number = history.last
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(writer, "apply", lambda *_, **__: sys.exit())
        history.undo(number)
    history.reopen()
    with client(history.root) as server:
        print(ADD, file=server.stdin, flush=True)
        server.stdout.readline()
        if not still_open:
            server.communicate()
        with history.timeline.lock:
            history.timeline.look()
            assert history.timeline.store.choose(number).undone_by is None
    assert rows(history.root) == 7 and not (history.root / "other").exists()


def test_a_refusal_says_when_force_would_lose_a_file_for_good(history):
    history.settings = replace(history.settings, max_file_mb=0.1)
    with history.command():
        (history.root / "data").write_text("small")
    (history.root / "data").write_bytes(bytes(200_000))
    assert "could not be undone" in history.undo(history.last)["data"]


@pytest.mark.slow
def test_a_command_is_not_marked_as_undone_while_its_part_in_another_folder_fails(world):
    world.write(world.home / "data/old", "old")
    world.configure('[sandbox]\nwrite = ["~/data"]\n')
    assert world.sh("rm ~/data/old; touch new").returncode == 0
    packs = {
        pack: pack.read_bytes()
        for pack in journal.location(world.folders, world.home / "data").glob("*.pack")
    }
    for pack in packs:
        pack.write_bytes(b"")
    assert world.sandgate("undo", "--yes").returncode == 1 and not (world.project / "new").exists()
    for pack, data in packs.items():
        pack.write_bytes(data)
    assert world.sandgate("undo", "--yes", "--force").returncode == 0
    assert (world.home / "data/old").read_text() == "old"
