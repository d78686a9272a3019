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
_KILOBYTES = (0, 12, 150)
"""None; Claude Code's own functions; those and a version manager's."""


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        folder = machine.folders.home / ".claude/shell-snapshots"
        folder.mkdir(parents=True)
        routed = shlex.join(machine.rewritten("true && eval true"))
        cases = {"floor": functools.partial(machine.run, *harness.FLOOR)}
        for size in _KILOBYTES:
            snapshot, count = folder / f"{size}.sh", size * 1000 // len(_FUNCTION)
            if count:
                snapshot.write_text("".join(_FUNCTION % number for number in range(count)))
                machine.run("bash", "-c", f": {snapshot}; {routed.replace('eval true', 'tool_0')}; exit $?")
            # The outer shell only names it: reading it there is the agent's own cost.
            cases[str(size)] = functools.partial(
                machine.run, "bash", "-c", f": {snapshot}; {routed}; exit $?"
            )
        taken = harness.medians(cases, 200)
        for size in _KILOBYTES[1:]:
            added = taken[str(size)] - taken["0"]
            name = f"added by a snapshot of {size} kB"
            yield Figure(
                name, added / taken["floor"], "x floor", 0.1 if size < 100 else 0.5, f"{added:.1f} ms"
            )
