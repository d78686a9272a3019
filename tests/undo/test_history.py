"""The history by itself, with this process in the place of a command."""

import contextlib
import itertools
import os
import random
import shutil
import time
from dataclasses import replace

import pytest

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.watch import Watchers
from sandgate.config.undo import Undo
from sandgate.protocol import claims
from sandgate.undo import planning, pruning, recording, recovery, reverting, schema, selection, writer
from sandgate.undo.importance import Ranking
from sandgate.undo.open_timelines import OpenTimelines
from sandgate.undo.timeline import Timeline
from sandgate.workspace import journal
from sandgate.workspace.locate import Workspace
from sandgate.workspace.snapshot import Change, FileState
from tests.trees import listing

NAMES = ["a", "b", "c", "d e", "-f", "new\nline", "\x1b[0m", "é", os.fsdecode(b"\xff\xfe"), "x" * 255]


class Project:
    def __init__(self, base):
        self.root = base / "project"
        self.root.mkdir()
        self.folders = Folders(base, base / "config", base / "state", base / "data")
        self.settings = Undo()
        self.timeline = Timeline(self.folders, Workspace(self.root), self.settings, Watchers(), {})

    def close(self):
        with self.timeline.lock:
            self.timeline.close()

    def reopen(self):
        self.close()
        self.timeline = Timeline(self.folders, Workspace(self.root), self.settings, Watchers(), {})

    @contextlib.contextmanager
    def command(self, progress=lambda _: None):
        run = recording.begin(self.timeline, "session", "test", self.settings, progress)
        yield
        result = recording.end(self.timeline, run, "completed", 0)
        self.last, self.notes = result.record, result.notes

    def undo(self, number, force=False):
        timeline = self.timeline
        with timeline.lock:
            timeline.audit(timeline.trees.stale())
            store = timeline.store
            record = (
                store.choose(number)
                if number
                else selection.last(store, Ranking(timeline.workspace, timeline.folders)).record
            )
            plan = planning.undo(timeline, record, force=force)
            self.last, failures = reverting.carry_out(timeline, plan, "undo", [record])
        return plan.refused | plan.impossible | failures

    def age(self, seconds):
        with self.timeline.store.transaction():
            self.timeline.store.database.execute(f"UPDATE records SET ended = ended - {seconds}")

    def stored_bytes(self):
        return sum(pack.stat().st_size for pack in self.timeline.folder.path.glob("*.pack"))


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path.resolve())
    yield made
    made.close()
    with safefs.folder(made.root.parent) as holder:
        safefs.remove_tree("project", holder)


def shuffle(root, dice, count):
    """Random changes. Those that the system refuses are simply not made."""
    for _ in range(count):
        folders, files = [root], []
        for folder, inner, names in os.walk(root):
            for name in sorted(inner + names):
                path = root / folder / name
                if not os.path.islink(path):
                    (folders if name in inner else files).append(path)
        new = dice.choice(sorted(folders)) / dice.choice(NAMES)
        old = dice.choice(sorted(folders[1:] + files) or [new])
        file = dice.choice(sorted(files) or [new])
        data = dice.randbytes(dice.choice([0, 1, 100, 100, 200_000]))
        action = dice.choice(
            ["write"] * 3 + ["mkdir"] * 3 + ["edit", "link", "symlink", "move", "remove", "chmod", "swap"]
        )
        with contextlib.suppress(OSError):
            if (
                action in ("write", "edit")
                and not (target := new if action == "write" else file).is_symlink()
            ):
                target.write_bytes(data)
            elif action == "mkdir":
                new.mkdir()
            elif action == "link":
                os.link(file, new, follow_symlinks=False)
            elif action == "symlink":
                new.symlink_to(dice.choice(NAMES))
            elif action == "move":
                old.rename(new)
            elif action == "chmod" and not old.is_symlink():
                old.chmod(dice.choice([0, 0o400, 0o500, 0o644, 0o755, 0o1777]))
            elif action in ("remove", "swap"):
                was_folder = old.is_dir() and not old.is_symlink()
                shutil.rmtree(old) if was_folder else old.unlink()
                if action == "swap":
                    old.write_bytes(data) if was_folder else old.mkdir()


@pytest.mark.sandbox  # For the second run, as a user whom permissions bind.
@pytest.mark.parametrize("seed", range(int(os.environ.get("SANDGATE_TEST_SEEDS", 12))))
def test_random_changes_undo_to_the_same_bytes_and_back(project, seed):
    dice, states, records = random.Random(seed), [], []
    shuffle(project.root, dice, 40)
    for _ in range(4):
        before = listing(project.root)
        with project.command():
            shuffle(project.root, dice, 15)
        if project.last:
            states.append(before)
            records.append(project.last)
        if dice.random() < 0.2:
            project.reopen()
    for record in reversed(records):
        after = listing(project.root)
        assert project.undo(record) == {}
        assert listing(project.root) == states[-1]
        assert project.undo(project.last) == {}
        assert listing(project.root) == after
        assert project.undo(record) == {}
        assert listing(project.root) == states.pop()


class Killed(BaseException):
    pass


def test_an_undo_that_stops_before_any_one_write_is_finished_later(project, monkeypatch):
    root = project.root
    (root / "folder/inner").mkdir(parents=True)
    for name in ("folder/inner/a", "file", "edited"):
        (root / name).write_text(name)
    before = listing(root)
    for stop in itertools.count():
        with project.command():
            shutil.rmtree(root / "folder")
            (root / "folder").symlink_to("file")
            (root / "file").unlink()
            (root / "file/new").mkdir(parents=True)
            (root / "edited").write_text("x")
        calls = itertools.count()

        def failing(real, calls=calls, stop=stop):
            def call(*arguments, **options):
                if next(calls) >= stop:  # From then on nothing happens, not even cleaning up.
                    raise Killed
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("mkdir", "rmdir", "unlink", "replace", "fchmod", "chmod"):
                patch.setattr(writer.os, name, failing(getattr(os, name)))
            project.undo(project.last)
            break
        project.reopen()
        project.timeline.look()
        assert listing(root) == before
    assert stop > 10 and listing(root) == before


def test_undo_follows_no_link_that_was_put_in_a_folders_place(project, tmp_path):
    (project.root / "src").mkdir()
    (project.root / "src/a").write_text("a")
    (outside := tmp_path / "outside").mkdir()
    with project.command():
        (project.root / "src/a").unlink()
    (project.root / "src").rmdir()
    (project.root / "src").symlink_to(outside)
    removal = project.last
    assert project.undo(removal) == {"src/a": "src is no longer a folder"}
    assert project.undo(removal, force=True) == {}
    assert os.listdir(outside) == [] and (project.root / "src/a").read_text() == "a"


def edit_once_it_has_returned(monkeypatch, path):
    """The user writes `path` before the rest of the command's record is made."""
    real = recording._complete

    def edit_first(*arguments):
        time.sleep(0.03)
        path.write_text("mine")
        real(*arguments)

    monkeypatch.setattr(recording, "_complete", edit_first)


def test_many_new_files_are_recorded_and_an_edit_right_after_is_not_lost(project, monkeypatch):
    edit_once_it_has_returned(monkeypatch, project.root / "7")
    with project.command():
        for index in range(300):
            (project.root / str(index)).write_text("x")
    assert project.undo(project.last) == {"7": "it was changed since"}
    assert os.listdir(project.root) == ["7"]


def add_many(project, more=lambda claim: None):
    """As a supervised command would, in the folder `new`. Returns its record's id."""
    timeline = project.timeline
    run = recording.announce(timeline, "session", "test", project.settings)
    recording.admit(timeline, run, project.settings, lambda _: None)
    with safefs.closing(timeline.claims.appender()) as file:

        def claim(name, *rest):
            path = project.root / name
            claims.append(file, claims.line(run.token, str(path), claims.stamp_at(path), *rest))
            return path

        claim("new").mkdir()
        for index in range(300):
            claim(f"new/{index}").write_text("x")
        more(claim)
    number, project.notes = recording.end(timeline, run, "completed", 3)
    return number


def test_a_command_that_only_adds_returns_before_the_look_and_gets_none_of_the_users_work(
    project, monkeypatch
):
    real, seen, edited = recording._complete, [], ("new/7", "new/mine", "old")

    def edit_first(timeline, *arguments):
        seen.append(timeline.open_trees.get("new"))
        for name in edited:
            (project.root / name).write_text("mine")
        real(timeline, *arguments)

    monkeypatch.setattr(recording, "_complete", edit_first)
    (project.root / "old").write_text("old")
    assert "new/7" in project.undo(add_many(project))
    assert sorted(os.listdir(project.root / "new")) == ["7", "mine"]
    assert [(project.root / name).read_text() for name in edited] == ["mine"] * 3
    assert seen == [None]


def test_an_edit_in_a_folder_that_the_command_made_and_renamed_is_the_users(project, monkeypatch):
    def rename(claim):
        old = claim("new", "", True)
        old.rename(claim("moved", str(old), True))

    edit_once_it_has_returned(monkeypatch, project.root / "moved/7")
    assert "moved/7" in project.undo(add_many(project, rename))
    assert os.listdir(project.root / "moved") == ["7"]


def test_a_command_that_removes_the_many_files_that_it_made_has_no_record(project):
    def remove(claim):
        project.timeline.settle()
        for index in range(300):
            claim(f"new/{index}").unlink()
        claim("new").rmdir()

    assert add_many(project, remove) is None


def test_a_command_with_a_path_that_could_not_be_read_is_told_of_its_loss(project):
    (project.root / "old").write_text("".join(f"{line}\n" for line in range(200)))

    def write_unread(claim):
        (token,) = project.timeline.started
        with safefs.closing(project.timeline.claims.appender()) as file:
            claims.append(file, claims.line(token, claims.ANYWHERE, []))
        (project.root / "old").unlink()

    assert project.undo(add_many(project, write_unread)) == {}
    assert os.listdir(project.root) == ["old"] and "unsaved work in 1 file" in project.notes[0]


def test_a_daemon_that_dies_before_the_look_keeps_the_status_and_the_users_edit(project, monkeypatch):
    monkeypatch.setattr(recording, "_complete", lambda timeline, *_: timeline.lock.release())
    number = add_many(project)
    (project.root / "new/7").write_text("mine")
    project.reopen()
    project.timeline.look()
    record = project.timeline.store.choose(number)
    assert (record.state, record.status) == ("completed", 3) and record.ended
    assert "new/7" in project.undo(number) and os.listdir(project.root / "new") == ["7"]


def test_a_new_daemon_does_not_close_a_claim_that_overtook_a_closing(project):
    timeline, file = project.timeline, project.root / "file"
    run = recording.announce(timeline, "session", "test", project.settings)
    recording.admit(timeline, run, project.settings, lambda _: None)
    with safefs.closing(timeline.claims.appender()) as fd:
        claims.append(fd, claims.line(run.token, str(file), []))
        file.write_text("first")
        closing = claims.closing(time.time_ns(), {"file": claims.stamp_at(file)})
        claims.append(fd, claims.line(run.token, str(file), claims.stamp_at(file)) + closing)
        file.write_text("and second")
    project.reopen()
    assert project.undo(None) == {} and not file.exists()


def test_a_write_under_a_passing_name_in_a_large_tree_is_charged_later(project, monkeypatch):
    monkeypatch.setattr(recording, "_WALK_UP_TO", 0)
    (project.root / "a").write_text("a")
    with project.command():
        os.link(project.root / "a", project.root / "b")
        (project.root / "b").write_text("b")
        (project.root / "b").unlink()
    assert project.undo(None) == {} and (project.root / "a").read_text() == "a"


def test_what_a_large_file_was_turned_into_is_not_removed(project):
    project.settings = replace(project.settings, max_file_mb=0.001)
    (project.root / "data").write_text("x" * 2000)
    with project.command():
        (project.root / "data").unlink()
        (project.root / "data.gz").write_text("packed")
    packing = project.last
    assert project.undo(packing)["data.gz"] == "it may be all that is left of data"
    assert os.listdir(project.root) == ["data.gz"]
    assert list(project.undo(packing, force=True)) == ["data"] and not os.listdir(project.root)


def test_equal_files_are_stored_once_and_privately(project):
    for size in (100_000, 1_000_000):
        for name in "abc":
            (project.root / f"{name}{size}").write_bytes(random.Random(size).randbytes(size))
    with project.command():
        pass
    assert project.stored_bytes() == 1_100_000
    place = project.timeline.folder.path
    assert not any(path.stat().st_mode & 0o077 for path in (place, *place.iterdir()))


def test_a_growing_log_adds_only_its_last_block_and_each_version_comes_back(project):
    project.settings = replace(project.settings, max_history_mb=1)
    log, versions = project.root / "log", [os.urandom(5 << 16)]
    log.write_bytes(versions[0])
    for _ in range(5):
        with project.command(), log.open("ab") as file:
            file.write(more := os.urandom(1000))
        versions.append(versions[-1] + more)
    assert project.stored_bytes() == (size := (5 << 16) + 1000 + 2000 + 3000 + 4000 + 5000)
    with project.command():
        log.write_bytes(os.urandom(306_000))
    assert project.timeline.store.prune(86400, size) and not project.timeline.store.prune(86400, size - 1)
    for record in range(6, 0, -1):
        assert project.undo(record) == {} and log.read_bytes() == versions[record - 1]


def test_a_full_history_keeps_the_last_hour_and_says_so_once(project):
    project.settings = replace(project.settings, max_history_mb=0.25)
    versions = [os.urandom(100_000) for _ in range(4)]
    for data in versions:
        with project.command():
            (project.root / "a").write_bytes(data)
    for count in (1, 0):
        with project.command():
            pass
        assert sum("Raise undo.max_history_mb" in note for note in project.notes) == count
    assert project.stored_bytes() == 400_000
    project.age(3700)
    pruning.prune(project.timeline)
    assert project.stored_bytes() <= 300_000
    assert project.undo(4) == {} and (project.root / "a").read_bytes() == versions[2]


def test_old_records_and_unused_histories_are_dropped(project):
    with project.command():
        (project.root / "a").write_text("a")
    project.timeline.store.prune(0, 1 << 30)
    assert len(project.timeline.store.records()) == 1
    project.age(15 * 86400)
    project.timeline.store.prune(14 * 86400, 1 << 30)
    assert project.timeline.store.records() == []
    place = journal.location(project.folders, project.root)
    recovery.sweep(project.folders, OpenTimelines(Watchers()))
    for file in place.iterdir():
        os.utime(file, (1, 1))
    recovery.sweep(project.folders, OpenTimelines(Watchers()))
    assert not place.exists()


def test_a_damaged_copy_is_not_written_back(project):
    (project.root / "a").write_text("old")
    with project.command():
        (project.root / "a").write_text("new")
    for pack in project.timeline.folder.path.glob("*.pack"):
        pack.write_text("badnew")
    assert "damaged" in project.undo(None)["a"]
    assert listing(project.root)["a"][1] == b"new" and len(os.listdir(project.root)) == 1


def test_a_history_of_a_later_version_is_refused(project):
    project.timeline.store.database.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
    project.reopen()
    with pytest.raises(SandgateError, match="newer Sandgate"), project.command():
        pass


def test_a_slow_first_snapshot_shows_progress(project, monkeypatch):
    monkeypatch.setattr(recording, "_PROGRESS_SECONDS", 0.0001)
    for index in range(300):
        (project.root / str(index)).write_text("x")
    lines = []
    with project.command(lines.append):
        pass
    assert lines[0].startswith("taking a snapshot for undo") and lines[-1] == ""


def test_a_folder_that_loses_its_marker_keeps_its_files_on_undo(project):
    (project.root / "env").mkdir()
    for name in ("pyvenv.cfg", *map(str, range(300))):
        (project.root / "env" / name).write_text("x")
    with project.command():
        (project.root / "env/pyvenv.cfg").unlink()
    project.undo(project.last)
    assert len(os.listdir(project.root / "env")) == 300


def test_removing_the_history_starts_a_new_one(project):
    with project.command():
        (project.root / "a").write_text("a")
    shutil.rmtree(project.timeline.folder.path)
    with project.command():
        (project.root / "a").unlink()
    assert project.undo(1) == {} and (project.root / "a").exists()


def test_a_long_command_is_not_accused_of_what_an_editor_may_have_done(project, monkeypatch):
    monkeypatch.setattr("sandgate.undo.selection.LONG_SECONDS", 0)
    (project.root / "draft").write_text("line\n" * 200)
    run = recording.begin(project.timeline, "session", "serve", project.settings, lambda _: None)
    (project.root / "draft").unlink()
    (note,) = recording.end(project.timeline, run, "completed", 0).notes
    assert note.endswith("while this ran. Unless those were your own edits, take it back: sandgate undo 1")


def test_a_temporary_name_that_a_snapshot_catches_belongs_to_its_writer(project):
    known, entry = project.timeline.claims, FileState("file", 0o644)
    with open(known.appender(), "ab") as file:
        claims.append(file.fileno(), claims.line("writer", f"{project.root}/temporary", []))
    found = known.attribute({"temporary": Change(None, entry)}, lambda _: None)
    assert found == {"temporary": ({"writer"}, False)}
