"""What the agent's shell snapshot adds to a warm call."""

import functools
import shlex
from collections.abc import Iterator

from bench import harness
from bench.harness import Figure

_FUNCTION = """function tool_%d {
  local word found=
  for word in "$@"; do
    case "$word" in -h|--help) echo "usage: $0 [FILE]..." >&2; return 2 ;; -*) found="$found $word" ;; esac
  done
  if [[ -n ${found:-} && -x /usr/bin/env ]]; then (command env $found "$@"); else command ls "$@"; fi
}
"""
_KILOBYTES = (12, 150)
"""Claude Code's own functions; those and a version manager's."""
_PLAIN = ": $HOME"


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        folder = machine.folders.home / ".claude/shell-snapshots"
        folder.mkdir(parents=True)
        cases = {"floor": functools.partial(machine.run, *harness.FLOOR)}

        def add(size: int, command: str) -> None:
            # The outer shell only names the snapshot: reading it there is the agent's own cost.
            line = f": {folder}/{size}.sh; {shlex.join(machine.rewritten(command))}; exit $?"
            cases[f"{size} {command}"] = functools.partial(machine.run, "bash", "-c", line)

        add(0, _PLAIN)
        for size in _KILOBYTES:
            functions = (_FUNCTION % number for number in range(size * 1000 // len(_FUNCTION)))
            (folder / f"{size}.sh").write_text("".join(functions) + "function nothing { :; }\n")
            add(size, _PLAIN)
            add(size, "nothing")
        taken = harness.medians(cases, 100)
        for size in _KILOBYTES:
            for command, kind, target in ((_PLAIN, "no function", 0.1), ("nothing", "a function", None)):
                added = taken[f"{size} {command}"] - taken[f"0 {_PLAIN}"]
                name = f"added by a snapshot of {size} kB, calling {kind}"
                yield Figure(name, added / taken["floor"], "x floor", target, f"{added:.1f} ms")
