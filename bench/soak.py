"""Many mixed commands over many sessions: whatever grows is a leak."""

import contextlib
import json
import os
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import harness
from bench.harness import Figure, Machine

_COMMANDS = (  # with options, and the status that each must give
    ("true", (), 0),
    ("exit 3", (), 3),
    ("nosuchtool", (), 127),
    ("kill -9 $$", (), 137),
    ("head -c 300000 /dev/urandom; cat", (), 0),
    ("echo $RANDOM > file-$((RANDOM % 20))", (), 0),
    ("mkdir d-$MARK && touch d-$MARK/f && rm -r d-$MARK", (), 0),
    ("git status --short", (), 0),
    ("sleep 0.05 &", (), 0),
    ("f=$(mktemp); echo x > $f; rm $f", (), 0),
    ("curl -s http://refused.invalid/; true", (), 0),
    ("sleep 60", ("--timeout", "0.05"), 124),
)
_TURN_EVERY = 40
_SETTLE_SECONDS = 5
"""For the history's first checkpoint, from which SQLite keeps one descriptor for all later ones."""


def measure(commands: int = 10_000, sessions: int = 20) -> Iterator[Figure]:
    with harness.machine() as machine:
        for number in range(sessions):  # A session keeps a descriptor from its first write on.
            machine.run(machine.folders.executor, "--session", f"s{number}", "-c", "touch first")
        wrong = _work(machine, range(max(commands // 10, 4 * sessions)), sessions)
        time.sleep(_SETTLE_SECONDS)
        before = _usage(machine)
        wrong += _work(machine, range(commands), sessions)
        after = _usage(machine)
    yield Figure(
        f"soak, {commands} commands over {sessions} sessions", len(wrong), "wrong", 0, " ".join(wrong[:3])
    )
    for name in before:
        # The allocator's high-water mark moves a little with the order of the calls.
        allowed = before[name] * 0.1 if name == "MB" else 0
        growth = after[name] - before[name]
        yield Figure(f"soak, growth in {name}", growth, name, allowed, f"from {before[name]:.0f}")


def _work(machine: Machine, numbers: range, sessions: int) -> list[str]:
    one_turn = threading.Lock()

    def call(number: int) -> str:
        if number % _TURN_EVERY == 0:
            with one_turn:
                return _turn(machine, number)
        if number % _TURN_EVERY == 1:
            return _granted(machine)
        command, options, status = random.Random(number).choice(_COMMANDS)
        machine.hook(command)
        argv = ["--session", f"s{number % sessions}", "--env", f"MARK={number}", *options, "-c", command]
        done = subprocess.run(
            [machine.folders.executor, *argv],
            cwd=machine.project,
            env=machine.env,
            input=b"x",
            capture_output=True,
        )
        return "" if done.returncode == status else f"{command}: {done.returncode} {done.stderr!r}"

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(call, numbers)))


def _turn(machine: Machine, number: int) -> str:
    """An agent's prompt, an edit by its file tool and a command, and then a rewind of all that."""
    edited, made = (machine.project / f"{kind}-{number}" for kind in ("edited", "made"))

    def report(event: str, **fields: object) -> None:
        payload = {"session_id": "bench", "cwd": str(machine.project), "hook_event_name": event} | fields
        machine.run(machine.folders.hook, "claude", stdin=json.dumps(payload).encode())

    report("UserPromptSubmit", prompt=f"step {number}")
    tool = {"tool_name": "Write", "tool_input": {"file_path": str(edited)}, "tool_use_id": edited.name}
    report("PreToolUse", **tool)
    edited.write_text("text\n")
    report("PostToolUse", **tool)
    machine.run(*machine.rewritten(f"cp {edited.name} {made.name}"))
    report("Stop")
    copied = made.exists()
    machine.run(machine.folders.commands / "sandgate", "rewind", "--yes")
    return "" if copied and not (edited.exists() or made.exists()) else f"turn {number} was not rewound"


def _granted(machine: Machine) -> str:
    """A command with a grant of its own."""
    output = machine.run(machine.folders.commands / "sandgate", "with", "fetch", "-c", "echo ran")
    return "" if output == b"ran\n" else f"sandgate with: {output!r}"


def _usage(machine: Machine) -> dict[str, float]:
    """The least of several looks, as requests and background jobs take a moment to wind down."""
    status = json.loads(machine.run(machine.folders.commands / "sandgate", "status", "--json"))
    looks = []
    for _ in range(5):
        time.sleep(0.3)
        with contextlib.suppress(OSError):
            family = [Path(f"/proc/{pid}") for pid in harness.family(status["daemon"]["pid"])]
            daemon, page = family[0], os.sysconf("SC_PAGE_SIZE")
            looks.append(
                {
                    "descriptors": sum(
                        len(os.listdir(p / "fd")) for p in family if os.access(p / "fd", os.R_OK)
                    ),
                    "processes": len(family),
                    "threads": len(os.listdir(daemon / "task")),
                    "mounts": sum(map(_own_mounts, family)),
                    "MB": sum(int((p / "statm").read_text().split()[1]) for p in family) * page / 1e6,
                }
            )
    return {name: min(look[name] for look in looks) for name in looks[0]}


def _own_mounts(process: Path) -> int:
    """The host's table is left out, since other programs change it."""
    table = (process / "mountinfo").read_bytes()
    ours = Path("/proc/self/mountinfo").read_bytes()
    return 0 if table.partition(b" ")[0] == ours.partition(b" ")[0] else table.count(b"\n")
