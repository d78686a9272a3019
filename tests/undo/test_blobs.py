"""What the store writes, shares and repairs."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandgate.undo import blobs
from tests.undo.test_history import project  # noqa: F401

MB = 1 << 20


@pytest.fixture
def history(request):
    return request.getfixturevalue("project")


def room(folder, pattern="*"):
    """A file with several names counts once."""
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob(pattern)}.values())


def packs(history):
    return sorted(history.timeline.folder.path.glob("*.pack"))


@pytest.mark.slow
def test_one_row_updates_of_a_database_add_little_and_each_comes_back(history):
    path, versions = history.root / "dev.db", []
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE t AS SELECT randomblob(1000) AS data")
        for _ in range(13):
            database.execute("INSERT INTO t SELECT randomblob(1000) FROM t")
        for row in range(1, 8000, 800):
            versions.append(hashlib.sha256(path.read_bytes()).digest())
            with history.command():
                database.execute("UPDATE t SET data = randomblob(1000) WHERE rowid = ?", (row,))
    assert 0 < history.stored_bytes() - path.stat().st_size <= 10 * (128 << 10)
    for version in reversed(versions):
        assert history.undo(None) == {} and hashlib.sha256(path.read_bytes()).digest() == version


@pytest.mark.parametrize("size", [0, 1, 128 << 10, (128 << 10) + 1, 4 * MB, 4 * MB + 1])
def test_content_comes_back_at_the_edges_of_blocks_and_sections(history, size):
    data = random.Random(size).randbytes(size // 2).ljust(size, b"x")
    (history.root / "a").write_bytes(data)
    with history.command():
        (history.root / "a").unlink()
    history.timeline.store.prune(86400, 1 << 30)
    history.reopen()
    assert history.undo(None) == {} and (history.root / "a").read_bytes() == data


def test_a_large_text_is_compressed(history):
    (history.root / "a").write_text(text := "".join(f"line number {n}\n" for n in range(50_000)))
    with history.command():
        (history.root / "a").unlink()
    assert history.stored_bytes() < len(text) / 4
    assert history.undo(None) == {} and (history.root / "a").read_text() == text


def test_a_touch_a_chmod_and_a_move_write_no_content(history, monkeypatch):
    for name, size in (("small", 1000), ("large", MB)):
        (history.root / name).write_bytes(os.urandom(size))
    with history.command():
        monkeypatch.setattr(blobs.Packs, "append", None)
    for change in (os.utime, lambda path: path.chmod(0o700), lambda path: path.rename(f"{path}.moved")):
        seen = history.timeline.store.blobs.added
        with history.command():
            for path in list(history.root.iterdir()):
                change(path)
        assert history.timeline.store.blobs.added >= seen + 2


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda pack: os.truncate(pack, 0), lambda pack: pack.write_bytes(b"\1" * 2 * MB)]
)
def test_a_damaged_copy_is_replaced_when_its_content_is_next_seen(history, harm):
    files = {"small": b"small", "large": os.urandom(MB), "text": b"text" * MB}
    for name, data in files.items():
        (history.root / name).write_bytes(data)
    with history.command():
        pass
    for pack in packs(history):
        harm(pack)
    assert history.timeline.store.damage() == (sorted(files), [])
    with history.command():
        for name in files:
            os.utime(history.root / name)
    with history.command():
        for name in files:
            (history.root / name).unlink()
    history.reopen()
    assert history.undo(None) == {}
    assert {path.name: path.read_bytes() for path in history.root.iterdir()} == files


def test_pruning_frees_the_blocks_that_only_dropped_versions_had(history):
    path, start = history.root / "a", os.urandom(MB)
    for _ in range(4):
        with history.command():
            path.write_bytes(start + os.urandom(MB))
    history.age(15 * 86400)
    last = path.read_bytes()
    with history.command():
        path.unlink()
    history.timeline.store.prune(14 * 86400, 1 << 30)
    assert history.stored_bytes() == history.timeline.store.history_bytes() == 2 * MB
    assert history.undo(None) == {} and path.read_bytes() == last


def test_the_index_is_on_the_disk_before_a_pack_leaves_it(history, monkeypatch):
    store, synced, fsync = history.timeline.store, [], os.fsync
    with store.transaction():
        kept = store.blobs.add_bytes(b"kept")
        store.blobs.add_bytes(os.urandom(1000))
        store.blobs.flush()
    (old,) = packs(history)

    def noting(fd):
        synced.append((os.path.basename(os.readlink(f"/proc/self/fd/{fd}")), old.exists()))
        fsync(fd)

    monkeypatch.setattr(os, "fsync", noting)
    store.blobs.collect(f"SELECT x'{kept.hex()}'")
    (new,) = packs(history)
    assert (new.name, True) in synced and synced[-1] == ("index.sqlite-wal", True)
    assert new != old and store.blobs.read(kept) == b"kept"


def test_a_large_file_as_version_2_stored_it_is_read_and_survives_pruning(history):
    versions = [data := os.urandom(3 * MB), data[:MB]]
    store = history.timeline.store
    store.folder.write("7.pack", data)
    digests = [hashlib.sha256(version).digest() for version in versions]
    with store.transaction():
        for digest, version in zip(digests, versions, strict=True):
            store.database.execute("INSERT INTO blobs VALUES (?, 7, 0, ?, 0)", (digest, len(version)))
    history.reopen()
    kept = history.timeline.store.blobs
    assert (kept.bytes, [kept.read(digest) for digest in digests]) == (3 * MB, versions)
    kept.collect(f"SELECT x'{digests[1].hex()}'")
    assert kept.read(digests[1]) == versions[1]
    (history.root / "a").write_bytes(versions[1])
    with history.command():
        (history.root / "a").unlink()
    history.timeline.store.prune(86400, 1 << 30)
    assert history.stored_bytes() == MB
    assert history.undo(None) == {} and (history.root / "a").read_bytes() == versions[1]


@pytest.mark.slow
@pytest.mark.sandbox
def test_worktrees_share_their_content_and_outlive_each_others_history(world):
    (world.project / "asset").write_bytes(asset := os.urandom(3 * MB))
    world.commit({f"src/{number}": os.urandom(5000).hex() for number in range(100)})
    worktrees = [world.home / name for name in "abc"]
    for worktree in worktrees:
        world.git("worktree", "add", "-q", worktree)
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda place: world.sh("rm -r asset src", cwd=place), [world.project, *worktrees])
    assert [result.returncode for result in results] == [0] * 4
    histories = world.folders.state / "history"
    assert room(histories, "*.pack") < 1.2 * (4 * MB + room(world.project / ".git/objects"))
    world.close()
    for place in histories.iterdir():
        if str(worktrees[1]) not in (place / "pulse-1").read_text():
            shutil.rmtree(place)
    world.report("undo", "--yes", cwd=worktrees[1])
    assert (worktrees[1] / "asset").read_bytes() == asset
    assert world.git("status", "--short", cwd=worktrees[1]) == ""


@pytest.mark.slow
@pytest.mark.sandbox
def test_doctor_replaces_what_it_can_and_names_the_rest(world):
    def findings():
        rows = json.loads(world.sandgate("doctor", "--json").stdout)["checks"]
        return [(row["state"], row["detail"]) for row in rows if row["check"] == "history"]

    world.commit({"kept": "kept\n", "gone": "gone\n"})
    world.sh("rm gone")
    assert [state for state, _ in findings()] == ["ok"]
    for pack in (world.folders.state / "history").rglob("*.pack"):
        os.truncate(pack, 0)
    (_, repaired), lost = findings()
    assert "were replaced" in repaired and lost == (
        "warning",
        "undo lacks a sound copy of files for record 1",
    )
    world.sh("rm kept")
    world.report("undo", "--yes")
    assert (world.project / "kept").read_text() == "kept\n"
