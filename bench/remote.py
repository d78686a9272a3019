"""What a remote command costs, through the real E2B SDK against the stand-in server on loopback; and what a
new session costs on podman.
"""

import contextlib
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import harness
from bench.harness import Figure, Machine

_FILES = 50_000
_BOOTSTRAP = "sleep 10; mkdir node_modules; touch node_modules/installed"
_STARTS = 3
_SDK_CALL = "import sys, e2b; e2b.Sandbox.connect(sys.argv[1]).commands.run('true')"


def measure() -> Iterator[Figure]:
    standin = importlib.import_module("tests.backends.standins.e2b").E2B
    with (
        harness.machine() as machine,
        contextlib.closing(standin(machine.folders.home / "provider")) as server,
    ):
        machine.env.update(server.env())
        machine.folders.config.mkdir(parents=True, exist_ok=True)
        machine.folders.config_file.write_text('[sandbox]\nbackend = "e2b"\n')
        yield from _warm(machine, server, "")
        for number in range(_FILES):
            folder = machine.project / f"folder{number // 100}"
            folder.mkdir(exist_ok=True)
            (folder / f"file{number}").write_bytes(os.urandom(256))
        machine.sandboxed("true")
        yield from _warm(machine, server, f", {_FILES:,} files")
        yield from _one_edit(machine, server)
    yield from starts()


def starts() -> Iterator[Figure]:
    places, world = map(importlib.import_module, ("tests.backends.places", "tests.world"))
    with (
        tempfile.TemporaryDirectory(prefix="sandgate-bench-") as root,
        places.opened(Path(root), "container") as place,
    ):

        def first_command(*options: str) -> float:
            """The median seconds to the end of a new session's first command."""
            taken = []
            for _ in range(_STARTS):
                if place.settings["remote"].get("warm"):
                    world.wait_for(lambda: "warm" in (one["state"] for one in place.report("sessions")), 300)
                started = time.perf_counter()
                place.out("test -e node_modules/installed", f"--session={os.urandom(4).hex()}", *options)
                taken.append(time.perf_counter() - started)
            return statistics.median(taken)

        place.commit({f"folder{number // 20}/file{number}": f"{number}\n" for number in range(200)})
        place.set(remote={"bootstrap": _BOOTSTRAP})
        cold = first_command()
        place.report("snapshot", "save", "ready")
        restored = first_command("--from=ready")
        place.set(remote={"warm": 1})
        place.out("true")
        warm = first_command()
    for name, seconds, target in (("a snapshot", restored, 1 / 3), ("a warm sandbox", warm, 0.1)):
        detail = f"{seconds:.2f} s against {cold:.2f} s"
        yield Figure(
            f"new session on podman, from {name}", seconds / cold, "x cold", round(target, 3), detail
        )


def _warm(machine: Machine, server: Any, size: str) -> Iterator[Figure]:
    machine.sandboxed("true")
    most = 0
    for _ in range(10):
        server.log.clear()
        machine.sandboxed("true")
        most = max(most, len(server.log))
    yield Figure(f"remote round trips, nothing changed{size}", most, "requests", 2, "the most in 10 runs")
    (sandbox,) = server.boxes
    times = harness.medians(
        {
            "ours": lambda: machine.sandboxed("true"),
            "sdk": lambda: machine.run(sys.executable, "-I", "-c", _SDK_CALL, sandbox),
        },
        9,
    )
    detail = f"{times['ours']:.0f} ms against {times['sdk']:.0f} ms"
    yield Figure(f"warm remote true{size}", times["ours"] / times["sdk"], "x fresh SDK", 0.2, detail)


def _one_edit(machine: Machine, server: Any) -> Iterator[Figure]:
    (box,) = server.boxes.values()
    inside = box.machine.tree / machine.project.relative_to("/")

    def stamps() -> dict[str, int]:
        return {str(path): path.stat().st_ctime_ns for path in inside.glob("folder*/*")}

    before = stamps()
    (machine.project / "folder7/file700").write_text("edited\n")
    server.log.clear()
    if machine.sandboxed("cat folder7/file700") != b"edited\n":
        raise RuntimeError("the edit did not arrive")
    sent = sum(size for _, size in server.log)
    written = len(stamps().items() - before.items())
    yield Figure(
        f"files sent for one edit in {_FILES:,}", written, "files", 1, f"{sent} bytes in all requests"
    )
