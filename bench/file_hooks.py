"""What the hook costs for an agent's file tools and its status line, against the hook for a shell call."""

import json
import os
import time
from collections.abc import Iterator

from bench import harness, undo
from bench.harness import Figure, Machine

_SETTLE_SECONDS, _PAUSE_SECONDS = 12, 0.02
_SHELL = "Bash"
_COMMAND = "npm install && npm test"


def measure(files: int = undo.LARGE, rounds: int = 300) -> Iterator[Figure]:
    with harness.machine() as machine:
        undo.fill(machine.project / "files", files)
        machine.sandboxed("touch first")  # A write waits for the snapshot.
        time.sleep(_SETTLE_SECONDS)
        for name in ("Python", "launcher"):
            machine.use_launcher(name == "launcher")
            yield from _hooks(machine, name, rounds)
        taken = harness.medians(
            {
                "floor": lambda: machine.run(*harness.FLOOR),
                "line": lambda: machine.run(machine.folders.commands / "sandgate", "status", "--line"),
            },
            rounds // 4,
        )
        ratio = taken["line"] / taken["floor"]
        yield Figure("sandgate status --line", ratio, "x floor", None, f"{taken['line']:.1f} ms")


def _hooks(machine: Machine, clients: str, rounds: int) -> Iterator[Figure]:
    """Each tool call comes after a pause, as from a model. Within a Write there is none."""
    file = machine.project / f"edited-{clients}"

    def hook(event: str, tool: str) -> None:
        call = {"hook_event_name": event, "tool_name": tool, "tool_input": {"file_path": str(file)}}
        payload = call | {"session_id": "bench", "cwd": str(machine.project)}
        machine.run(machine.folders.hook, "claude", stdin=json.dumps(payload).encode())

    taken = harness.medians(
        {
            "(pause 1)": lambda: time.sleep(_PAUSE_SECONDS),
            _SHELL: lambda: machine.hook(_COMMAND),
            "(pause 2)": lambda: time.sleep(_PAUSE_SECONDS),
            "Read": lambda: hook("PreToolUse", "Read"),
            "(pause 3)": lambda: time.sleep(_PAUSE_SECONDS),
            "Write, before the tool": lambda: hook("PreToolUse", "Write"),
            "(the tool)": lambda: file.write_bytes(os.urandom(2048).hex().encode()),
            "Write, after the tool": lambda: hook("PostToolUse", "Write"),
        },
        rounds,
    )
    log = json.loads(machine.run(machine.folders.commands / "sandgate", "log", "--json", "--limit=0"))
    if sum(record["command"] == f"Write {file.name}" for record in log) <= rounds:
        raise RuntimeError("not every edit was recorded")
    taken = {name: spent for name, spent in taken.items() if not name.startswith("(")}
    shell = taken.pop(_SHELL)
    yield Figure(f"{clients}: hook for {_SHELL}", shell, "ms")
    for name, spent in taken.items():
        yield Figure(f"{clients}: hook for {name}", spent / shell, "x shell", 1.0, f"{spent:.1f} ms")
