"""Tells a database's files by their names."""

from collections.abc import Container, Iterable

SQLITE_HEADER = b"SQLite format 3\0"
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
DATA_FOLDERS = (
    ("PG_VERSION",),  # PostgreSQL
    ("ibdata1",),  # MySQL, MariaDB
    ("WiredTiger",),  # MongoDB
    ("CURRENT", "LOCK"),  # LevelDB, RocksDB
    ("data.mdb", "lock.mdb"),  # LMDB
)
"""A folder that holds all the files of one row is a database."""


def main_file(path: str, known: Container[str]) -> str:
    """The one of `known` whose journal `path` is, else `path`."""
    main = path.rpartition("-")[0] if path.endswith(SQLITE_SUFFIXES) else path
    return main if main in known else path


def data_folders(files: Iterable[str]) -> set[str]:
    endings = tuple(name for row in DATA_FOLDERS for name in row)
    names: dict[str, set[str]] = {}
    for path in files:
        if path.endswith(endings):
            folder, _, name = path.rpartition("/")
            names.setdefault(folder, set()).add(name)
    return {folder for folder, found in names.items() if any(map(found.issuperset, DATA_FOLDERS))}
