"""What one shell call costs, against a bare interpreter's start, and what an idle dev server costs."""

import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import harness, undo
from bench.harness import Figure, Machine
from sandgate import client

_SERVER = "python3 -c 'import socket; server = socket.create_server((\"127.0.0.1\", 0)); server.accept()'"
_SETTLE_SECONDS, _IDLE_SECONDS = 12, 10


def measure(files: int = undo.LARGE, rounds: int = 400) -> Iterator[Figure]:
    with harness.machine() as machine:
        undo.fill(machine.project / "files", files)
        machine.sandboxed("touch first")  # A write waits for the snapshot.
        time.sleep(_SETTLE_SECONDS)
        for name, target in (("Python", harness.PYTHON_CALL_TARGET), ("launcher", harness.CALL_TARGET)):
            machine.use_launcher(name == "launcher")
            yield from _warm(machine, name, target, rounds)
    with harness.machine() as machine:
        yield from idle(machine)
        cold = harness.medians(
            {
                "stop": lambda: client.shut_down(machine.env),
                "floor": lambda: machine.run(*harness.FLOOR),
                "true": lambda: machine.sandboxed("true"),
            },
            15,
        )
        ratio = cold["true"] / cold["floor"]
        yield Figure(
            "cold sandbox_exec, with the daemon's start", ratio, "x floor", 40, f"{cold['true']:.0f} ms"
        )


def _warm(machine: Machine, clients: str, target: float, rounds: int) -> Iterator[Figure]:
    routed = machine.rewritten(harness.RISKY)

    def floor() -> None:
        machine.run(*harness.FLOOR)

    def call() -> None:
        machine.hook(harness.RISKY)
        machine.run(*routed)

    def after_a_new_file() -> None:
        """As after the agent's own file tool: there is something to store, and the mounts are checked."""
        (machine.project / os.urandom(8).hex()).write_bytes(os.urandom(4096))
        call()

    cases: dict[str, tuple[float, Callable[[], object]]] = {
        "hook, a harmless command": (1.3, lambda: machine.hook("ls | head -5")),
        "hook, git status": (1.3, lambda: machine.hook("git status")),
        "hook, a risky command": (1.3, lambda: machine.hook("npm install && npm test")),
        "warm sandbox_exec of true": (1.5, lambda: machine.sandboxed("true")),
        "hook and warm execution": (target, call),
    }
    taken = harness.medians({"floor": floor} | {name: case for name, (_, case) in cases.items()}, rounds)
    yield Figure("the floor: python -I -S -c pass", taken["floor"], "ms")
    for name, (most, _) in cases.items():
        ratio = taken[name] / taken["floor"]
        yield Figure(f"{clients}: {name}", ratio, "x floor", most, f"{taken[name]:.1f} ms")
    spent = _processor_time(machine, call, rounds // 4)
    ratio = spent / _processor_time(machine, floor, rounds // 4)
    yield Figure(f"{clients}: the same in processor time", ratio, "x floor", None, f"{spent:.1f} ms")
    taken = harness.medians({"floor": floor, "call": after_a_new_file}, rounds // 4)
    ratio = taken["call"] / taken["floor"]
    yield Figure(f"{clients}: the same after a new file", ratio, "x floor", None, f"{taken['call']:.1f} ms")


def _processor_time(machine: Machine, case: Callable[[], object], rounds: int) -> float:
    """Milliseconds a round, of the clients and of the daemon with all below it. Load moves this less."""

    def so_far() -> float:
        clients = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = sum(
            sum(map(int, Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:15]))
            for pid in harness.family(machine.daemon_pid())
        )
        return clients.ru_utime + clients.ru_stime + ticks / os.sysconf("SC_CLK_TCK")

    before = so_far()
    for _ in range(rounds):
        case()
    return (so_far() - before) * 1000 / rounds


def idle(machine: Machine) -> Iterator[Figure]:
    """The server has written to the project, and then waits for a request."""
    command = f"echo started > state; {_SERVER}"
    with subprocess.Popen(
        machine.rewritten(command), cwd=machine.project, env=machine.env, stdin=subprocess.DEVNULL
    ) as call:
        try:
            figure = Figure("an idle server whose call still runs", _wake_ups(machine), "wake-ups/s", 15)
        finally:
            call.terminate()
    yield figure
    machine.run(*machine.rewritten(f"{command} >/dev/null 2>&1 &"))
    yield Figure("an idle server in the background", _wake_ups(machine), "wake-ups/s", 15)


def _wake_ups(machine: Machine) -> float:
    """How often a thread of the daemon, or of a process below it, goes back to sleep."""

    def counts() -> dict[Path, int]:
        return {
            status: int(status.read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])
            for pid in family
            for status in Path(f"/proc/{pid}/task").glob("*/status")
        }

    time.sleep(_SETTLE_SECONDS)
    family = harness.family(machine.daemon_pid())
    if not any(b"accept()" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family):
        raise RuntimeError("the server is not running")
    time.sleep(1)
    before = counts()
    time.sleep(_IDLE_SECONDS)
    return sum(count - before.get(thread, 0) for thread, count in counts().items()) / _IDLE_SECONDS
