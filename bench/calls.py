"""What one shell call costs, against a bare interpreter's start."""

from collections.abc import Iterator

from bench import harness
from bench.harness import Figure
from sandgate import client


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        warm = harness.medians(
            {"floor": lambda: machine.run(*harness.FLOOR), "true": lambda: machine.sandboxed("true")}, 200
        )
        yield Figure("the floor: python -I -S -c pass", warm["floor"], "ms")
        yield Figure("warm sandbox_exec of true", warm["true"] / warm["floor"], "x floor", 1.5)
        cold = harness.medians(
            {
                "stop": lambda: client.shut_down(machine.env),
                "floor": lambda: machine.run(*harness.FLOOR),
                "true": lambda: machine.sandboxed("true"),
            },
            15,
        )
        yield Figure(
            "cold sandbox_exec, with the daemon's start", cold["true"] / cold["floor"], "x floor", 40
        )
