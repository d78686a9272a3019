"""Finds the processes that hold a file open for writing, on the host and in local sandboxes alike.

On Linux this reads /proc, and compares inodes, since a sandbox may know a file by another path. Elsewhere it
asks lsof. Only root sees other users' processes.
"""

import contextlib
import os
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sandgate.base.errors import SandgateError

_DELETED = " (deleted)"
_LSOF_SECONDS = 60


class Holder(NamedTuple):
    pid: int
    name: str


def writers(paths: Collection[str], working_in: Collection[str] = ()) -> dict[str, Holder]:
    """The lowest-numbered holder of each absolute path that has one.

    A file that was deleted while open still counts under its path. `working_in` are folders that count as
    held by a process whose current folder they are.
    """
    if not (paths or working_in):
        return {}
    found = (_from_proc if sys.platform == "linux" else _from_lsof)(set(paths), set(working_in))
    return dict(sorted(found, reverse=True))


def _from_proc(paths: set[str], folders: set[str]) -> Iterator[tuple[str, Holder]]:
    by_inode: dict[tuple[int, int], list[str]] = {}
    for path in paths | folders:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            by_inode.setdefault((info.st_dev, info.st_ino), []).append(path)
    # Only a likely file is asked for its inode, as a dead network mount would never answer.
    names = {os.path.basename(path) for path in paths | folders}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            held = []
            for link, target in _links(pid):
                if target.endswith(_DELETED) and target.removesuffix(_DELETED) in paths:
                    held.append(target.removesuffix(_DELETED))
                elif os.path.basename(target) in names:
                    with contextlib.suppress(OSError):
                        info = os.stat(link)
                        found = by_inode.get((info.st_dev, info.st_ino), ())
                        held += [path for path in found if (path in folders) == stat.S_ISDIR(info.st_mode)]
            if held:
                holder = Holder(int(pid), _read(f"/proc/{pid}/comm").strip())
                yield from ((path, holder) for path in held)


def _links(pid: str) -> Iterator[tuple[str, str]]:
    """For the current folder and each file that the process can write: a way to it, and its name."""
    top = f"/proc/{pid}"
    yield f"{top}/cwd", os.readlink(f"{top}/cwd").removesuffix(_DELETED)
    for number in os.listdir(f"{top}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.lstat(link := f"{top}/fd/{number}").st_mode & stat.S_IWUSR:
                yield link, os.readlink(link)
    for line in _read(f"{top}/maps").split("\n"):
        if " rw-s " in line and len(fields := line.split(maxsplit=5)) == 6:
            yield f"{top}/root{fields[5]}", fields[5]


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _from_lsof(paths: set[str], folders: set[str]) -> Iterator[tuple[str, Holder]]:
    argv = ["lsof", "-w", "-n", "-P", "-F", "pcfan0"]
    try:
        listed = subprocess.run(
            argv,
            env={"PATH": "/usr/sbin:/usr/bin", "LC_ALL": "C.UTF-8"},
            capture_output=True,
            timeout=_LSOF_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandgateError(f"cannot tell which files are in use: {error}. Check that lsof works") from None
    holder = Holder(0, "")
    for line in os.fsdecode(listed).split("\0\n"):
        fields = {field[:1]: field[1:] for field in line.split("\0")}
        path = fields.get("n", "").removesuffix(_DELETED)
        if "p" in fields:
            holder = Holder(int(fields["p"]), fields.get("c", ""))
        elif (path in paths and fields.get("a") in ("w", "u")) or (path in folders and fields["f"] == "cwd"):
            yield path, holder
