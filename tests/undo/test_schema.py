"""Upgrading an index. tests/compatibility/ opens what the releases really stored."""

import contextlib
import sqlite3
import subprocess
import sys

import pytest

from sandgate.undo import schema, store

KILLED_UPGRADE = """
import itertools, os, pathlib, sqlite3, sys
from sandgate.undo import schema
database, count = sqlite3.connect(sys.argv[1]), itertools.count()
database.set_trace_callback(lambda _: next(count) == int(sys.argv[2]) and os.kill(os.getpid(), 9))
schema.upgrade(database, pathlib.Path())
"""


def older(place, version):
    place.mkdir(mode=0o700)
    with contextlib.closing(sqlite3.connect(place / store.FILE)) as database:
        statements = [statement for step in schema.STEPS[:version] for statement in step]
        database.executescript(
            f"""PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {";".join(statements)};
            INSERT INTO records (token, kind, command) VALUES ('t', 'command', 'rm a');
            PRAGMA user_version = {version}"""
        )
    (place / store.FILE).chmod(0o600)
    return place


def contents(place):
    with contextlib.closing(store.Store(place)) as opened:
        return [record.command for record in opened.records()], list(opened.database.iterdump())


@pytest.mark.parametrize("version", range(1, schema.VERSION))
def test_an_older_index_keeps_its_records(tmp_path, version):
    assert contents(older(tmp_path / "history", version))[0] == ["rm a"]


@pytest.mark.slow
def test_an_upgrade_that_is_killed_at_any_statement_is_done_again(tmp_path):
    wanted = contents(older(tmp_path / "whole", 2))
    for stop in range(1000):
        place = older(tmp_path / str(stop), 2)
        status = subprocess.call([sys.executable, "-c", KILLED_UPGRADE, place / store.FILE, str(stop)])
        assert status in (0, -9) and contents(place) == wanted
        if not status:
            break
    assert stop > 3 + len(schema.STEPS[2])
