"""A throwaway installation to measure, and interleaved timing."""

import contextlib
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sandgate import client
from sandgate.base import folders
from sandgate.base.folders import Folders
from sandgate.installer import launchers, native, supervisor_loop

FLOOR = (folders.base_python(), "-I", "-S", "-c", "pass")
RISKY = "eval true"
"""Goes to the sandbox, and takes no time there."""
CALL_TARGET, PYTHON_CALL_TARGET = 1.0, 2.7
"""For the hook and the warm execution together, in times the floor: with the launcher, and without."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Machine:
    folders: Folders
    project: Path
    env: dict[str, str]

    def run(self, *argv: str | Path, stdin: bytes = b"") -> bytes:
        """Standard output. A failure raises, so that no figure times an error."""
        done = subprocess.run(argv, input=stdin, cwd=self.project, env=self.env, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{argv} gave {done.returncode}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def use_launcher(self, wanted: bool = True) -> None:
        """The compiled launcher, or else the Python clients."""
        launchers.write(self.folders, program=native.obtain(self.folders, os.environ) if wanted else None)

    def sandboxed(self, command: str) -> bytes:
        return self.run(self.folders.executor, "--keep-alive", "-c", command)

    def daemon_pid(self) -> int:
        return int(client.call("status", self.env)["pid"])

    def payload(self, command: str) -> bytes:
        """What Claude Code sends a hook before it runs `command`."""
        call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}}
        return json.dumps(call | {"session_id": "bench", "cwd": str(self.project)}).encode()

    def hook(self, command: str) -> bytes:
        return self.run(self.folders.hook, "claude", stdin=self.payload(command))

    def rewritten(self, command: str) -> list[str]:
        """The call that the hook makes of a risky command."""
        return shlex.split(json.loads(self.hook(command))["hookSpecificOutput"]["updatedInput"]["command"])


@contextlib.contextmanager
def machine(parent: str | None = None) -> Iterator[Machine]:
    with tempfile.TemporaryDirectory(prefix="sandgate-bench-", dir=parent) as root:
        home = Path(root).resolve()
        local = home / ".local"
        where = Folders(home, home / ".config/sandgate", local / "state/sandgate", local / "share/sandgate")
        made = Machine(
            where,
            home / "project",
            {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8", "SHELL": "/bin/bash"},
        )
        made.use_launcher()
        supervisor_loop.install(where, os.environ)
        made.project.mkdir()
        made.run("git", "init", "-q")
        try:
            yield made
        finally:
            client.shut_down(made.env)


def family(ancestor: int) -> list[int]:
    """The process, then all below it."""
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry.name))
    found = [ancestor]
    for pid in found:
        found += children.get(pid, [])
    return found


def medians(cases: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median milliseconds for each case. They take turns, so a busy moment costs them all alike."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            started = time.perf_counter()
            case()
            times[name].append((time.perf_counter() - started) * 1000)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}
