import errno
import hashlib
import mmap
import os
import shutil
import threading

import pytest

from sandgate.base import inotify, watch
from sandgate.base.dirty import join
from sandgate.workspace.snapshot import Coverage
from sandgate.workspace.tracker import Tracker

RULES = Coverage(skip=("node_modules",), markers=("CACHEDIR.TAG",), max_file_bytes=1000)


def drained(feed):
    dirty = feed.drain()
    return {join(folder, name) for folder, names in dirty.names.items() for name in names}, dirty.trees


@pytest.fixture(params=["events", "no inotify", "no watches left", "two watches"])
def tracker(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "none left")

    if request.param == "two watches":
        monkeypatch.setattr(inotify, "most_watches", lambda: 4)
    elif request.param != "events":
        monkeypatch.setattr(inotify.Inotify, "__init__" if request.param == "no inotify" else "add", refuse)
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "src/deep/a").write_text("one")
    made = Tracker(tmp_path, RULES, watch.Watchers())
    assert set(made.refresh()) == {"", "src", "src/deep", "src/deep/a"}
    yield made
    made.close()


def test_an_edit_that_keeps_size_and_time_is_seen(tracker, tmp_path):
    file = tmp_path / "src/deep/a"
    info = file.stat()
    file.write_text("two")
    os.utime(file, ns=(info.st_atime_ns, info.st_mtime_ns))
    assert tracker.refresh()["src/deep/a"].after.content == hashlib.sha256(b"two").digest()
    assert tracker.refresh() == {}


def test_a_write_through_mmap_is_seen(tracker, tmp_path):
    with open(tmp_path / "src/deep/a", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:3] = b"two"
    assert set(tracker.refresh()) == {"src/deep/a"}


def test_a_write_through_a_new_hard_link_changes_both_names(tracker, tmp_path):
    os.link(tmp_path / "src/deep/a", tmp_path / "b")
    (tmp_path / "b").write_text("two")
    assert set(tracker.refresh()) == {"b", "src/deep/a"}


def test_a_moved_folder_is_followed_under_its_new_name(tracker, tmp_path):
    (tmp_path / "src").rename(tmp_path / "lib")
    assert len(tracker.refresh()) == 6
    (tmp_path / "lib/deep/a").write_text("two")
    assert set(tracker.refresh()) == {"lib/deep/a"}


def test_a_folder_swapped_for_a_link_is_not_entered(tracker, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "secret").write_text("x")
    shutil.rmtree(tmp_path / "src")
    (tmp_path / "src").symlink_to(outside)
    tracker.refresh()
    assert {path: entry.kind for path, entry in tracker.entries.items()} == {"": "folder", "src": "link"}


def test_only_a_folder_that_is_marked_when_first_seen_is_left_out(tracker, tmp_path):
    for name in ("src/CACHEDIR.TAG", "cache/CACHEDIR.TAG", "node_modules/x", ".git/refs/node_modules/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    tracker.refresh()
    tracker.mark_dirty(trees=[""])
    tracker.refresh()
    assert {path for path, entry in tracker.entries.items() if entry.kind == "left out"} == {
        "cache",
        "node_modules",
    }
    assert {"src/deep/a", ".git/refs/node_modules/x"} <= tracker.entries.keys()


def test_a_replaced_root_is_followed(tracker, tmp_path):
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    tracker.refresh()
    (tmp_path / "new").write_text("x")
    assert set(tracker.refresh()) == {"new"}


def test_nothing_is_missed_when_the_event_queue_overflows(tmp_path):
    tracker = Tracker(tmp_path, RULES, watch.Watchers())
    tracker.refresh()
    with open("/proc/sys/fs/inotify/max_queued_events") as file, tracker._feed._watcher.lock:
        for name in "ab":
            (tmp_path / name).touch()
        for index in range(int(file.read())):
            os.utime(tmp_path / "ab"[index % 2])
        (tmp_path / "late").mkdir()
    assert set(tracker.refresh()) == {"a", "b", "late"}
    (tmp_path / "late/x").touch()
    assert set(tracker.refresh()) == {"late/x"}
    tracker.close()


def test_watches_are_given_back_when_other_programs_hold_the_rest(tmp_path, monkeypatch):
    for index in range(30):
        (tmp_path / str(index)).mkdir()
    real, held = inotify.Inotify.add, set()

    def add(self, folder):
        number = real(self, folder)
        if number not in held and len(held) == 10:
            raise OSError(errno.ENOSPC, "none left")
        held.add(number)
        return number

    monkeypatch.setattr(inotify.Inotify, "add", add)
    monkeypatch.setattr(inotify.Inotify, "remove", lambda _, number: held.remove(number))
    watchers = watch.Watchers()
    feed = watchers.follow(tmp_path)
    feed.drain()
    assert watchers._watches() == len(held) == 5
    for index in range(30):
        (tmp_path / f"{index}/new").touch()
    assert drained(feed) == ({f"{index}/new" for index in range(30)}, set())
    feed.close()


def test_each_consumer_gets_every_change_and_a_callback(tmp_path):
    called = threading.Event()
    watchers = watch.Watchers()
    first, second = watchers.follow(tmp_path), watchers.follow(tmp_path, called.set)
    assert first.drain().trees == second.drain().trees == {""}
    (tmp_path / "a").touch()
    assert called.wait(10)
    assert drained(first) == drained(second) == ({"a"}, set())
    assert drained(first) == (set(), set())
    assert [(path, [entry.name for entry in found]) for path, _, found in watch.walk(tmp_path)] == [
        ("", ["a"])
    ]
    first.close()
    second.close()
