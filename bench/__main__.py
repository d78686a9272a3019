"""`python -m bench [NAME...]`: exits with 1 if a figure misses its target."""

import importlib
import sys

SUITES = (
    "calls",
    "file_hooks",
    "snapshot",
    "peers",
    "throughput",
    "gateway",
    "writes",
    "undo",
    "large",
    "storage",
    "ui",
    "remote",
    "soak",
    "kills",
)


def main() -> int:
    chosen = sys.argv[1:] or list(SUITES)
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(SUITES)}")
    missed = False
    for name in chosen:
        for figure in importlib.import_module(f"bench.{name}").measure():
            target = ""
            if figure.at_most is not None:
                missed |= figure.value > figure.at_most
                target = f"{'MISSES' if figure.value > figure.at_most else 'at most'} {figure.at_most:g}"
            print(
                f"{figure.name:<52}{figure.value:>9.2f} {figure.unit:<12}{target:<14}{figure.detail}",
                flush=True,
            )
    return int(missed)


sys.exit(main())
