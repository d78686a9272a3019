"""What one shell call costs, against a bare interpreter's start."""

import os
from collections.abc import Callable, Iterator

from bench import harness
from bench.harness import Figure, Machine
from sandgate import client


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        (machine.project / "README.md").write_text("text\n")
        routed = machine.rewritten(harness.RISKY)
        yield from _against_floor(
            machine,
            400,
            {
                "hook, a harmless command": (1.3, lambda: machine.hook("ls | head -5")),
                "hook, git status": (1.3, lambda: machine.hook("git status")),
                "hook, a risky command": (1.3, lambda: machine.hook("npm install && npm test")),
                "warm sandbox_exec of true, undo on": (1.5, lambda: machine.sandboxed("true")),
                "hook and warm execution, undo on": (
                    harness.CALL_TARGET,
                    lambda: (machine.hook(harness.RISKY), machine.run(*routed)),
                ),
            },
        )
        yield from _after_a_new_file(machine, routed)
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


def _after_a_new_file(machine: Machine, routed: list[str]) -> Iterator[Figure]:
    """As after the agent's own file tool: there is something to store, and the mounts are checked again."""

    def call() -> None:
        (machine.project / os.urandom(8).hex()).write_bytes(os.urandom(4096))
        machine.hook(harness.RISKY)
        machine.run(*routed)

    taken = harness.medians({"floor": lambda: machine.run(*harness.FLOOR), "call": call}, 100)
    ratio = taken["call"] / taken["floor"]
    yield Figure("the same after a new file at the top", ratio, "x floor", None, f"{taken['call']:.1f} ms")


def _against_floor(
    machine: Machine, rounds: int, cases: dict[str, tuple[float, Callable[[], object]]]
) -> Iterator[Figure]:
    timed = {name: case for name, (_, case) in cases.items()}
    taken = harness.medians({"floor": lambda: machine.run(*harness.FLOOR), **timed}, rounds)
    yield Figure("the floor: python -I -S -c pass", taken["floor"], "ms")
    for name, (target, _) in cases.items():
        yield Figure(name, taken[name] / taken["floor"], "x floor", target, f"{taken[name]:.1f} ms")
