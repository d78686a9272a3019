"""A sandbox's control groups, version 1 or 2. They are only ever made below the daemon's own.

The guest is put into one group for each controller that can be had, and its commands inherit those. Version 2
is used only where the daemon's group holds no other program, or already passes its controllers on. A group's
name holds the daemon's pid, and its paths are recorded before it is made, so a later daemon can remove what a
killed one left. The kernel refuses to remove a group that is in use, so that needs no lock.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from sandgate.base import safefs
from sandgate.base.folders import Folders, within

CONTROLLERS = ("memory", "pids")
_NAME = re.compile(r"sandgate-(\d+)-[0-9a-f]{8}")
_LEAF = "sandgate-daemon"
_RECORDS = "cgroups"
_RECORD_VERSION = b"1\n"


class Parent(NamedTuple):
    folder: Path
    version: int


def parents(proc: Path = Path("/proc/self")) -> dict[str, Parent]:
    """This process's own group for each controller, where it may make groups below it."""
    own: dict[str, str] = {}
    found = {}
    with contextlib.suppress(OSError):
        for line in (proc / "cgroup").read_text(errors="replace").splitlines():
            _, names, path = line.split(":", 2)
            own |= dict.fromkeys(names.split(","), path.removesuffix(f"/{_LEAF}") or "/")
        for line in (proc / "mountinfo").read_text(errors="replace").splitlines():
            if " - cgroup" not in line:
                continue
            root, point = line.split()[3:5]
            kind, *_, options = line.partition(" - ")[2].split()
            for name in CONTROLLERS:
                path = own.get("" if kind == "cgroup2" else name, "")
                if not within(path, root) or ".." in path.split("/"):
                    continue
                folder = Path(point, os.path.relpath(path or "/", root))
                held = _words(folder / "cgroup.controllers") if kind == "cgroup2" else options.split(",")
                if path and name in held and os.access(folder, os.W_OK):
                    found[name] = Parent(folder, 2 if kind == "cgroup2" else 1)
    return found


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _hand_down(folder: Path, controller: str) -> None:
    """Version 2 gives controllers to children only if the group itself is empty. Raises OSError."""
    if controller in _words(folder / "cgroup.subtree_control"):
        return
    members = _words(folder / "cgroup.procs")
    if not all(map(_is_ours, members)):
        raise PermissionError("other programs share the daemon's group")
    (folder / _LEAF).mkdir(exist_ok=True)
    for pid in members:
        with contextlib.suppress(ProcessLookupError):
            (folder / _LEAF / "cgroup.procs").write_text(pid)
    (folder / "cgroup.subtree_control").write_text(f"+{controller}")


def _is_ours(pid: str) -> bool:
    while int(pid) not in (0, os.getpid()):
        pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1].decode()
    return pid != "0"


class Cgroups:
    """Holds `guest`, and so all that it starts. `groups` lacks the controllers that cannot be had."""

    def __init__(self, folders: Folders, guest: int, available: dict[str, Parent]) -> None:
        self.groups: dict[str, Parent] = {}
        self._counters: dict[str, int] = {}
        self._state, self._name = folders.state, f"sandgate-{os.getpid()}-{os.urandom(4).hex()}"
        self._made = list(dict.fromkeys(parent.folder / self._name for parent in available.values()))
        if self._made:
            with safefs.PrivateFolder(self._state / _RECORDS) as records:
                data = _RECORD_VERSION + b"\0".join(map(os.fsencode, self._made))
                safefs.write(self._name, records.fd, data, sync=False)
        for controller, (parent, version) in available.items():
            with contextlib.suppress(OSError):
                _sweep(parent)
                if version == 2:
                    _hand_down(parent, controller)
                (folder := parent / self._name).mkdir(0o755, exist_ok=True)
                (folder / "cgroup.procs").write_text(str(guest))
                events = "oom_control" if (controller, version) == ("memory", 1) else "events"
                self._counters[controller] = os.open(folder / f"{controller}.{events}", os.O_RDONLY)
                self.groups[controller] = Parent(folder, version)

    def cap_memory(self, size: int) -> None:
        """In bytes, or 0 for none. Swap is no way round it. Raises OSError if more is in use."""
        folder, version = self.groups["memory"]
        if version == 2:
            (folder / "memory.max").write_text(str(size or "max"))
            _write_if_there(folder / "memory.swap.max", "0" if size else "max")
        else:
            with_swap = folder / "memory.memsw.limit_in_bytes"
            _write_if_there(with_swap, "-1")  # It may never be the lower of the two.
            (folder / "memory.limit_in_bytes").write_text(str(size or -1))
            _write_if_there(with_swap, str(size or -1))

    def cap_tasks(self, count: int) -> None:
        (self.groups["pids"].folder / "pids.max").write_text(str(count or "max"))

    def hits(self, controller: str) -> int:
        """How many processes were killed for `memory`, or refused for `pids`."""
        if controller not in self._counters:
            return 0
        count = re.search(
            rb"(?m)^oom_kill (\d+)" if controller == "memory" else rb"(?m)^max (\d+)",
            os.pread(self._counters[controller], 512, 0),
        )
        return int(count[1]) if count else 0

    def close(self) -> None:
        while self._counters:
            os.close(self._counters.popitem()[1])
        if self._made and all([_remove(folder) for folder in self._made]):  # noqa: C419
            with safefs.PrivateFolder(self._state / _RECORDS) as records:
                records.remove(self._name)


def recover(folders: Folders) -> None:
    """Remove the groups of a killed daemon, which may have run in another group than this one."""
    if not os.path.isdir(folders.state / _RECORDS):
        return
    with safefs.PrivateFolder(folders.state / _RECORDS) as records:
        for name in filter(_abandoned, records.names()):
            paths = os.fsdecode((records.read(name) or b"").removeprefix(_RECORD_VERSION)).split("\0")
            if all([_remove(Path(path)) for path in paths if os.path.basename(path) == name]):  # noqa: C419
                records.remove(name)


def _sweep(parent: Path) -> None:
    for name in filter(_abandoned, os.listdir(parent)):
        _remove(parent / name)


def _abandoned(name: str) -> bool:
    if not (maker := _NAME.fullmatch(name)):
        return False
    try:
        return b") Z " in Path(f"/proc/{maker[1]}/stat").read_bytes()
    except OSError:
        return True


def _remove(folder: Path) -> bool:
    """The kernel refuses while a process is in it."""
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not os.path.exists(folder)


def _write_if_there(path: Path, text: str) -> None:
    if path.exists():
        path.write_text(text)
