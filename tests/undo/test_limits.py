"""At a limit, ignored content leaves coverage and work goes on."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace

import pytest

from sandgate.base.errors import SandgateError
from sandgate.execution import execute
from sandgate.undo import gaps
from sandgate.workspace import snapshot
from tests.undo.test_history import Project
from tests.world import CHECKOUT


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path.resolve())
    write(made, {".gitignore": "dist\ndata\n.env\n*.o\n*.db\n", ".env": "KEY=1", "notes": "mine"})
    yield made
    made.close()


def write(project, files):
    for name, content in files.items():
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def many(pattern, count, size=1):
    return {pattern.format(index): os.urandom(size) for index in range(count)}


def run(project, files=(), remove=()):
    """The notes of a command that writes and removes these."""
    with project.command():
        write(project, dict(files))
        for name in remove:
            (shutil.rmtree if (project.root / name).is_dir() else os.unlink)(project.root / name)
    return project.notes


def limit(project, **settings):
    project.settings = replace(project.settings, **settings)


def shed(project):
    return gaps.report(project.timeline.folder.path).shed


@pytest.mark.parametrize("count", [30, 300])
def test_too_many_ignored_files_leave_coverage_with_one_note(project, count):
    limit(project, max_files=20)
    (note,) = run(project, many("dist/js/{}", count) | {"new.py": "x"})
    assert note.startswith("undo no longer covers dist/") and "Raise undo.max_files" in note
    assert project.undo(project.last) == {}
    assert not (project.root / "new.py").exists() and len(os.listdir(project.root / "dist/js")) == count
    project.reopen()
    assert run(project, many("dist/more/{}", 30), remove=["notes", ".env"]) == []
    assert project.undo(project.last) == {} and (project.root / ".env").read_text() == "KEY=1"
    assert shed(project) == {"files": ["dist/"]}


def test_regenerable_content_goes_before_what_cannot_be_rebuilt(project):
    limit(project, max_workspace_mb=0.1)
    run(project, many("data/{}", 6, 10_000) | many("dist/{}", 3, 10_000))
    run(project, many("src/{}", 3, 10_000))
    assert shed(project) == {"size": ["dist/"]}
    run(project, many("data/new/{}", 9, 10_000))
    assert shed(project) == {"size": ["data/new/", "dist/"]}


def test_a_tracked_file_in_an_ignored_folder_stays_covered(project):
    write(project, {"dist/tracked": "one"})
    subprocess.run("git init -q --template= && git add -f dist", shell=True, cwd=project.root, check=True)
    limit(project, max_files=20)
    run(project, many("dist/js/{}", 30), remove=["dist/tracked"])
    assert shed(project) == {"files": ["dist/js/"]}
    assert project.undo(project.last) == {} and (project.root / "dist/tracked").read_text() == "one"


def test_loose_files_are_shed_one_by_one_and_rebuilt_without_a_word(project):
    limit(project, max_files=10)
    assert len(run(project, many("src/{}.o", 12) | {"src/a.c": "x"})) == 1
    assert len(shed(project)["files"]) == 6
    assert run(project, many("src/{}.o", 12, 2)) == []


def test_a_database_leaves_with_the_journals_that_it_makes_later(project):
    limit(project, max_workspace_mb=0.1)
    with contextlib.closing(sqlite3.connect(project.root / "dev.db", isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous = OFF; CREATE TABLE t AS SELECT randomblob(200000)")
        run(project)
        database.executescript("PRAGMA journal_mode = WAL; INSERT INTO t VALUES (1)")
        with project.command():
            database.execute("INSERT INTO t VALUES (2)")
            (project.root / "notes").unlink()
    assert shed(project) == {"size": ["dev.db"]}
    assert list(project.timeline.store.changes(project.last)) == ["notes"]


def test_a_data_folder_leaves_whole(project):
    limit(project, max_files=20)
    run(project, {"data/rows.csv": "1", "data/pg/PG_VERSION": "15", "data/pg/global/control": "x"})
    run(project, many("data/pg/base/1/{}", 30) | many("data/pg/base/1/{}.map", 30))
    assert shed(project) == {"files": ["data/pg/"]}


def test_undo_does_not_overwrite_what_it_no_longer_sees(project):
    limit(project, max_files=20)
    run(project, {"dist/a": "old"})
    run(project, remove=["dist/a", "notes"])
    removal = project.last
    run(project, many("dist/{}", 30) | {"dist/a": "newer"})
    assert project.undo(removal) == {} and (project.root / "notes").exists()
    assert (project.root / "dist/a").read_text() == "newer"
    assert project.timeline.store.choose(removal).uncovered == ["dist"]


@pytest.mark.parametrize("how", ["limit", "keep", "gitignore"])
def test_what_was_shed_is_covered_again(project, how):
    limit(project, max_files=20)
    run(project, many("dist/{}", 10) | many("data/{}", 9))
    assert shed(project) == {"files": ["dist/"]}
    if how == "gitignore":
        run(project, {".gitignore": "data"})
    else:
        limit(project, **{"max_files": 100} if how == "limit" else {"keep": ("dist",)})
    run(project, remove=["dist/1"])
    assert list(project.timeline.store.changes(project.last)) == ["dist/1"]
    assert project.undo(project.last) == {} and len(os.listdir(project.root / "dist")) == 10


@pytest.mark.parametrize("first", [False, True], ids=["later", "first snapshot"])
@pytest.mark.parametrize("fix", ["raise", "skip", "ignore", "remove"])
def test_only_the_users_own_files_refuse_a_command_and_each_fix_works_at_once(project, fix, first):
    limit(project, max_files=20)
    (write if first else run)(project, many("results/{}", 30))
    for _ in range(2):
        with pytest.raises(SandgateError, match=r'undo\.max_files, add "/results" to undo\.skip'):
            run(project)
    assert shed(project) == {} and "refusal" in gaps.report(project.timeline.folder.path).warnings
    assert bool(project.stored_bytes()) != first
    if fix == "ignore":
        write(project, {".gitignore": "results"})
    elif fix == "remove":
        shutil.rmtree(project.root / "results")
    else:
        limit(project, **{"max_files": 100} if fix == "raise" else {"skip": ("/results",)})
    run(project, remove=["notes"])
    assert gaps.report(project.timeline.folder.path).warnings == {}
    project.reopen()
    assert project.undo(project.last) == {} and (project.root / "notes").read_text() == "mine"


def test_undo_takes_back_the_command_that_passed_the_limit(project):
    limit(project, max_files=20)
    run(project, many("results/{}", 30), remove=["notes"])
    assert project.undo(project.last, force=True) == {}
    assert sorted(os.listdir(project.root)) == [".env", ".gitignore", "notes"]
    assert run(project) == []


def test_skipping_a_covered_folder_is_no_deletion(project):
    run(project, many("results/{}", 3))
    limit(project, skip=("results",))
    assert run(project) == [] and project.last is None
    assert project.timeline.store.records("kind = 'outside'") == []
    assert project.timeline.trees.get("results").kind == "left out"


def test_build_output_leaves_a_full_history_before_old_records_do(project):
    limit(project, max_history_mb=0.25)
    run(project, remove=["notes"])
    project.age(7200)
    notes = [note for _ in range(6) for note in run(project, many("dist/{}", 1, 100_000))]
    assert len(notes) == 1 and shed(project) == {"history": ["dist/"]} and project.stored_bytes() < 10_000
    assert project.undo(1) == {} and (project.root / "notes").exists()


def test_an_ignored_file_that_keeps_changing_leaves_but_a_deleted_one_keeps_its_hour(project):
    limit(project, max_history_mb=0.25)
    run(project, many("data/{}", 3, 100_000))
    run(project, remove=["data"])
    removal = project.last
    for _ in range(5):
        run(project, {"dev.db": os.urandom(100_000)})
    assert shed(project) == {"history": ["dev.db"]}
    assert project.undo(removal) == {} and len(os.listdir(project.root / "data")) == 3


def test_no_content_is_read_again_after_a_restart(project, monkeypatch):
    monkeypatch.setattr(snapshot, "is_fresh", lambda _: False)
    run(project, many("src/{}", 20))
    run(project, {"notes": "mine"})
    project.reopen()
    run(project)
    assert project.timeline.store.blobs.added == 0 and project.timeline.trees.get("src/7")


def test_a_first_snapshot_that_fails_leaves_no_copies(project, monkeypatch):
    def full(_):
        assert project.stored_bytes()
        raise OSError(28, "No space left on device")

    write(project, many("{}", 30, 100_000))
    with monkeypatch.context() as patch, pytest.raises(SandgateError, match="No space"):
        patch.setattr("sandgate.undo.store.Store.add_entries", lambda _, entries: full(entries))
        run(project)
    assert project.stored_bytes() == 0
    run(project, remove=["7"])
    assert project.undo(project.last) == {} and (project.root / "7").stat().st_size == 100_000


def test_a_caller_without_a_terminal_hears_once_that_it_waits(monkeypatch):
    class Client(list):
        def send(self, _, data):
            self.append(data)

    progress = execute._note_of_waiting(client := Client())
    progress("soon done")
    monkeypatch.setattr(execute, "_PATIENCE_SECONDS", -1)
    for line in ("taking a snapshot: 1 files", "taking a snapshot: 2 files", ""):
        progress(line)
    assert len(client) == 1 and b"taking a snapshot: 1 files" in client[0]


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_small_disk_keeps_its_reserve_and_doctor_says_what_is_left_out(world):
    history = world.folders.state / "history"
    history.mkdir(parents=True, mode=0o700)
    world.folders.state.chmod(0o700)
    world.commit({".gitignore": "dist\n", "notes": "mine"})
    for name in ("dist/bundle", "videos/raw"):
        world.write(world.project / name, "").write_bytes(os.urandom(9_000_000))
    script = f"""
        sandbox_exec -c 'touch ran'; echo "status $?"
        find {history} -name '*.pack'
        rm -r videos
        sandbox_exec -c 'rm notes'; echo "status $?"
        sandgate undo --yes >&2; echo "status $?"
        sandgate status --json > ../status; sandgate doctor --json > ../doctor
    """
    small = ("--perms", "700", "--size", "8000000", "--tmpfs", history)
    result = world.run("bwrap", "--dev-bind", "/", "/", "--unshare-user", *small, "sh", "-c", script)
    assert result.stdout == "status 125\nstatus 0\nstatus 0\n", result.stderr
    assert "do not fit on the disk" in result.stderr and result.stderr.count("no longer covers dist/") == 1
    assert (world.project / "notes").exists() and not (world.project / "ran").exists()
    assert json.loads((world.home / "status").read_text())["not_covered"] == {
        "the disk is nearly full": ["dist/"]
    }
    checks = json.loads((world.home / "doctor").read_text())["checks"]
    (found,) = [one for one in checks if one["check"] == "coverage"]
    assert found["state"] == "warning" and "dist/" in found["detail"]


@pytest.mark.slow
@pytest.mark.sandbox
def test_half_of_the_watches_stay_free_and_undo_covers_the_rest(world):
    for index in range(300):
        world.write(world.project / f"src/{index}/deep/file", "text")
    editor = (
        "import os; from sandgate.base.inotify import Inotify; events = Inotify(); "
        "print(len([events.add(os.open(f'src/{n}', os.O_RDONLY)) for n in range(100)]))"
    )
    script = f"""
        echo 200 > /proc/sys/user/max_inotify_watches
        sandbox_exec --keep-alive -c 'echo edited > src/7/deep/file; rm -r src/8/deep'
        PYTHONPATH={CHECKOUT} {sys.executable} -c "{editor}"
        sandbox_exec --keep-alive -c true
        sandgate undo --yes >&2; cat src/[78]/deep/file
    """
    result = world.run("unshare", "--user", "--map-root-user", "sh", "-ec", script)
    assert result.stdout == "100\ntexttext", result.stderr
    assert result.stderr.count("half of your inotify watches") == 1
