"""What undo costs on 500,000 files of 4 KB, ten times the usual size. It needs about 8 GB of disk."""

import ctypes
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import harness, undo
from bench.harness import Figure, Machine
from sandgate import client
from sandgate.base import inotify

_ACCESS = 0x1
_SETTLE_SECONDS = 30
"""Until the daemon has put a first snapshot on the disk, which it does in the background."""


def measure(count: int = 10 * undo.LARGE) -> Iterator[Figure]:
    with harness.machine() as large, harness.machine() as usual:
        undo.fill(large.project / "files", count)
        undo.fill(usual.project / "files", count // 10)
        os.sync()
        copy = undo.timed(large.run, "cp", "-a", large.project, large.folders.home / "copy")
        os.sync()
        # A command that writes, since only that has to wait.
        snapshot = undo.timed(large.sandboxed, "touch first")
        detail = f"{snapshot:.1f} s against {copy:.1f} s"
        yield Figure(f"first snapshot, {count:,} files", snapshot / copy, "x cp -a", 2, detail)
        usual.sandboxed("touch first")
        time.sleep(_SETTLE_SECONDS)
        warm = harness.medians(
            {"large": lambda: large.sandboxed("true"), "usual": lambda: usual.sandboxed("true")}, 200
        )
        # The same, within the noise of two medians.
        ratio, detail = warm["large"] / warm["usual"], f"{warm['large']:.1f} ms"
        yield Figure(f"warm true against {count // 10:,} files", ratio, "x", 1.03, detail)
        yield Figure("the daemon's peak memory", undo.peak_megabytes(large), "MB", 400)
        yield from _restart(large)


def _restart(machine: Machine) -> Iterator[Figure]:
    """The kernel says which files are read. One is read on purpose, to show that it does."""
    client.shut_down(machine.env)
    events, libc = inotify.Inotify(), ctypes.CDLL(None)
    for folder, _, _ in os.walk(machine.project / "files"):
        if libc.inotify_add_watch(events.fd, os.fsencode(folder), _ACCESS) < 0:
            raise RuntimeError("too few inotify watches")
    read: set[str] = set()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(undo.timed, machine.sandboxed, "cat files/0/0/file-0.txt > second")
        done = False
        while not done:
            time.sleep(0.02)
            done = call.done()
            for names in events.read().values():
                if names.pop("", 0) & inotify.OVERFLOW:
                    raise RuntimeError("events were lost")
                read.update(name for name, mask in names.items() if not mask & inotify.IS_FOLDER)
    os.close(events.fd)
    yield Figure("the first command after a restart", call.result(), "s")
    read.remove("file-0.txt")
    yield Figure("files read again after a restart", len(read), "files", 0)
    yield Figure("the daemon's peak memory after a restart", undo.peak_megabytes(machine), "MB", 400)
