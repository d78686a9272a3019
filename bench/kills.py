"""`kill -9` at a random moment: under a command, an undo or a pruning, and of the installer."""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator

from bench import harness
from bench.harness import Figure, Machine
from bench.history_kills import HistoryKills
from sandgate import client


def measure(rounds: int = 1000, seed: int = 1) -> Iterator[Figure]:
    """A fifth of the kills each: the client, daemon and guest under a command, an undo and a pruning."""
    chance, faults, hits = random.Random(seed), Counter[str](), Counter[str]()
    with harness.machine() as machine, harness.machine() as other:
        history = HistoryKills(other, chance)
        for number in range(rounds):
            victim = ("client", "daemon", "guest", "undo", "pruning")[number % 5]
            if victim in ("undo", "pruning"):
                hit, found = history.undo() if victim == "undo" else history.pruning()
                hits[victim] += hit
            else:
                delay = chance.uniform(0, 0.06) * chance.choice((0.3, 1, 2))
                hit, found = _round(machine, victim, delay, number)
                hits["command"] += hit
            faults.update(f"{fault} ({victim})" for fault in found)
    yield Figure(f"kill -9, {rounds} times", faults.total(), "faults", 0, ", ".join(faults))
    yield Figure("kill -9: the command had started", hits["command"], "times")
    yield Figure("kill -9: an undo was cut short", hits["undo"], "times")
    yield Figure("kill -9: a pruning was cut short", hits["pruning"], "times")
    with harness.machine() as machine:
        damaged = sum(_installer_rounds(machine, chance, installs := min(rounds // 3, 66)))
    yield Figure(f"kill -9 of install and uninstall, {installs} times", damaged, "faults", 0)


def _installer_rounds(machine: Machine, chance: random.Random, rounds: int) -> Iterator[bool]:
    """Whether each kill left the settings changed by half, or a hook in them that does not answer."""
    settings, sandgate = machine.folders.home / ".claude/settings.json", machine.folders.commands / "sandgate"
    for path, text in (
        (settings, '{\n\t"model": "mine"\n}'),
        (machine.folders.config_file, "network.allow = []"),
    ):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    versions, seconds = {settings.read_bytes()}, {}
    for verb in ("install", "uninstall"):
        began = time.monotonic()
        machine.run(sandgate, verb, "--agent", "claude")
        seconds[verb] = time.monotonic() - began
        versions.add(settings.read_bytes())
    for _ in range(rounds):
        verb = "uninstall" if b"hooks" in settings.read_bytes() else "install"
        argv = [str(sandgate), verb, "--agent", "claude"]
        with subprocess.Popen(argv, cwd=machine.project, env=machine.env, stdout=subprocess.DEVNULL) as call:
            time.sleep(seconds[verb] * chance.uniform(0.4, 1))
            call.kill()
        yield settings.read_bytes() not in versions or not machine.rewritten(harness.RISKY)


def _round(machine: Machine, victim: str, delay: float, number: int) -> tuple[bool, list[str]]:
    project = machine.project
    work, count = project / "work", project / f"count-{number}"
    work.write_text(f"unsaved {number}")
    machine.sandboxed("true")
    daemon, (session,) = machine.daemon_pid(), client.call("sessions", machine.env)
    command = f"echo ran >> {count.name}; touch ~/.on-the-host; sleep 0.01; rm work; sleep 0.03"
    quiet = subprocess.DEVNULL
    argv = [str(machine.folders.executor), "--keep-alive", "-c", command]
    with subprocess.Popen(
        argv, cwd=project, env=machine.env, stdin=quiet, stdout=quiet, stderr=quiet
    ) as call:
        time.sleep(delay)
        pids = {
            "client": call.pid,
            "daemon": daemon,
            "guest": session["sandbox"]["pid"],
        }
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pids[victim]), signal.SIGKILL)
        code = call.wait(60)
    if victim == "client":
        time.sleep(0.2)
    else:
        client.shut_down(machine.env)
    runs = count.read_text().count("ran") if count.exists() else 0
    if not work.exists():
        client.call("revert", machine.env, root=str(project), record=None, apply=True)
    checks = {
        "ran twice": runs > 1,
        "ran on the host": (machine.folders.home / ".on-the-host").exists(),
        "succeeded without running": code == 0 and not runs,
        "gave a wrong status": code not in (0, 125, -signal.SIGKILL),
        "lost work": not work.exists() or work.read_text() != f"unsaved {number}",
    }
    return runs > 0, [fault for fault, happened in checks.items() if happened]
