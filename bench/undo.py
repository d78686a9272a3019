"""What undo costs, on 50,000 files of 4 KB."""

import json
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import harness
from bench.harness import Figure, Machine
from sandgate import client

LARGE, SMALL = 50_000, 5_000
_WRITE = ": >>written"
"""Only a write waits for a snapshot."""
_SETTLE_SECONDS = 5
"""Until the daemon has put a first snapshot on the disk, which it does in the background."""


def measure() -> Iterator[Figure]:
    with harness.machine() as large, harness.machine() as small:
        fill(large.project / "files", LARGE)
        fill(small.project / "files", SMALL)
        yield _first_snapshot(large)
        small.sandboxed(_WRITE)
        time.sleep(_SETTLE_SECONDS)
        warm = harness.medians(
            {
                "floor": lambda: large.run(*harness.FLOOR),
                "large": lambda: large.sandboxed("true"),
                "floor again": lambda: small.run(*harness.FLOOR),
                "small": lambda: small.sandboxed("true"),
            },
            200,
        )
        detail = f"{warm['large']:.1f} ms"
        yield Figure(
            "warm true with undo, 50,000 files", warm["large"] / warm["floor"], "x floor", 1.6, detail
        )
        # The same, within the noise of two medians.
        yield Figure("the same against 5,000 files", warm["large"] / warm["small"], "x", 1.03)
        yield from _unpacking(large, small.project)
        yield Figure("the daemon's peak memory", peak_megabytes(large), "MB", 120)


def fill(folder: Path, count: int) -> None:
    for index in range(count):
        if index % 100 == 0:
            (inner := folder / f"{index // 1000}/{index // 100}").mkdir(parents=True)
        (inner / f"file-{index}.txt").write_bytes(os.urandom(4096))


def timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def _first_snapshot(machine: Machine) -> Figure:
    """The whole of a first command, with the daemon's and the sandbox's start."""
    copies, snapshots = [], []
    for turn in range(3):
        client.shut_down(machine.env)
        machine.run("rm", "-rf", machine.folders.state / "history")
        os.sync()
        copies.append(timed(machine.run, "cp", "-a", machine.project, machine.folders.home / f"copy-{turn}"))
        os.sync()
        snapshots.append(timed(machine.sandboxed, _WRITE))
    copy, snapshot = statistics.median(copies), statistics.median(snapshots)
    return Figure("first snapshot", snapshot / copy, "x cp -a", 2, f"{snapshot:.2f} s against {copy:.2f} s")


def _unpacking(machine: Machine, source: Path) -> Iterator[Figure]:
    plain, wrapped, next_call = [], [], []
    outside = machine.folders.home / "outside"
    outside.mkdir()
    for turn in range(7):
        # Fresh bytes each time: the store would skip those that it knows.
        fill(source / f"turn-{turn}", SMALL)
        archive = machine.project / "files.tar"
        machine.run("tar", "-cf", archive, "-C", source, f"turn-{turn}")
        machine.sandboxed(_WRITE)
        os.sync()
        plain.append(timed(machine.run, "bash", "-c", f"tar -xf files.tar --no-same-owner -C {outside}"))
        os.sync()
        wrapped.append(timed(machine.sandboxed, "tar -xf files.tar --no-same-owner"))
        next_call.append(timed(machine.sandboxed, _WRITE))
    unwrapped, ours = statistics.median(plain) * 1000, statistics.median(wrapped) * 1000
    detail = f"{ours:.0f} ms against {unwrapped:.0f} ms"
    yield Figure("unpacking 5,000 files there", ours / unwrapped, "x unwrapped", 2.5, detail)
    yield Figure(
        "a write straight after, which waits for their record", statistics.median(next_call) * 1000, "ms"
    )


def peak_megabytes(machine: Machine) -> float:
    report = machine.run(machine.folders.commands / "sandgate", "status", "--json")
    status = Path(f"/proc/{json.loads(report)['daemon']['pid']}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
