"""The room that undo takes for large files and for worktrees."""

import contextlib
import os
import sqlite3
import statistics
import time
from collections.abc import Iterator

from bench import harness
from bench.harness import Figure, Machine
from sandgate import client

MB = 1 << 20


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        yield from _database(machine)
    with harness.machine() as machine:
        yield from _repository(machine)


def _database(machine: Machine) -> Iterator[Figure]:
    with contextlib.closing(sqlite3.connect(machine.project / "dev.db")) as database, database:
        database.execute("CREATE TABLE t (data)")
        database.executemany("INSERT INTO t VALUES (?)", ((os.urandom(1000),) for _ in range(92_000)))
    machine.sandboxed(": >>written")  # Only a write waits for the snapshot.
    before, times = _stored(machine), []
    for row in range(1, 90_000, 1500):
        update = f"UPDATE t SET data = randomblob(1000) WHERE rowid = {row}"
        started = time.perf_counter()
        machine.sandboxed(
            f"""python3 -c 'import sqlite3; sqlite3.connect("dev.db").executescript("{update}")'"""
        )
        times.append(time.perf_counter() - started)
    detail = f"{statistics.median(times):.2f} s a command"
    yield Figure("60 one-row updates of a 90 MB database add", _stored(machine) - before, "MB", 30, detail)


def _repository(machine: Machine) -> Iterator[Figure]:
    for number in range(150):
        (machine.project / str(number)).write_bytes(os.urandom(MB))
    machine.run("git", "-c", "core.compression=0", "add", ".")
    machine.run("git", "-c", "user.name=b", "-c", "user.email=b@example.invalid", "commit", "-qm", "assets")
    machine.sandboxed(": >>written")  # Only a write waits for the snapshot.
    first = _stored(machine)
    machine.sandboxed(
        "touch * .git/objects/*/* && chmod -R go-r * .git/objects && mkdir moved && mv 1* moved"
    )
    yield Figure("touch, chmod and move of 300 MB add", (touched := _stored(machine)) - first, "MB", 3)
    for name in "abc":
        machine.run("git", "worktree", "add", "-q", worktree := machine.folders.home / name)
        Machine(machine.folders, worktree, machine.env).sandboxed(
            ": >>written"
        )  # Only a write waits for the snapshot.
    yield Figure("three more worktrees of it add", _stored(machine) - touched, "MB", 10, f"to {first:.0f} MB")


def _stored(machine: Machine) -> float:
    """Megabytes of all histories, indexes included. A file with several names counts once."""
    client.shut_down(machine.env)
    files = [path.stat() for path in (machine.folders.state / "history").glob("*/*")]
    return sum({file.st_ino: file.st_size for file in files}.values()) / MB
