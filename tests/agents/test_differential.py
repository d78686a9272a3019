"""One conversation with and without Sandgate in each agent. docs/reference/agents.md lists what differs."""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.agents import everyday, real
from tests.world import World

pytestmark = pytest.mark.slow

NO_PROMPTS = {
    "claude": ["--allowedTools", "Bash", "Read", "Edit"],
    "codebuddy": ["-y"],
    "codex": ["-s", "danger-full-access"],
    "gemini": ["-y"],
    "copilot": ["--allow-all"],
}
# What differs between any two runs.
_CHANCE = re.compile(
    r"Chunk ID: \w+|Wall time: \S+|PGID: \d+"
    r"|\S*(tool-results|tool-outputs?|-tool-output-|/tasks/|/shell/)[\w./-]+"
    r"|ID: \w+|<system-reminder>\s*<total_tokens>.*?</system-reminder>",
    re.S,
)
# What differs with Sandgate in every result.
ALWAYS = {
    "codebuddy": r"(?s)Command: .*?\n(?=Stdout: )",
    "gemini": r"\n\n\[System\] Tool input parameters were modified by a hook before execution\.",
}
# The steps whose results differ, with a part of what the model is told under Sandgate.
DIFFERENT = {
    "codebuddy": {"long output": "Output too large"},
    "claude": {"edit what the shell read": "has been updated successfully."},
    "gemini": {"function": "bash: line 1: greet: command not found", "long output": "omitted"},
}


class Day(NamedTuple):
    told: dict
    disk: dict
    routed: list


def live(root, agent, shell, *, sandgate):
    with contextlib.closing(World(root)) as world:
        world.env["SHELL"] = shell
        everyday.furnish(world, agent)
        if sandgate:
            real.install(world, agent)
        steps = everyday.core(agent) | (everyday.claude(world) if agent == "claude" else {})
        model = real.run(world, agent, list(steps.values()), *NO_PROMPTS.get(agent, []))
        told = [_CHANCE.sub("…", result).replace(str(root), "ROOT") for result in model.results]
        told = [re.sub(ALWAYS.get(agent, "$^"), "", result).strip() for result in told]
        routed = world.report("log", "-n", "0") if sandgate else []
        return Day(dict(zip(steps, told, strict=True)), on_disk(world), routed)


def on_disk(world):
    found = {"git": world.git("log", "--all", "--format=%T %an %s") + world.git("status", "-sb")}
    for path in world.project.rglob("*"):
        name = path.relative_to(world.project)
        if not {".git", "__pycache__"}.intersection(name.parts):
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(name)] = (path.lstat().st_mode, content)
    return found


@pytest.mark.parametrize(
    ("agent", "shell"), [*((name, "/bin/bash") for name in real.AGENTS), ("claude", "/usr/bin/zsh")]
)
def test_the_model_is_told_the_same_and_the_same_is_on_disk(tmp_path, agent, shell):
    with ThreadPoolExecutor() as pool:
        days = [pool.submit(live, tmp_path.resolve() / str(n), agent, shell, sandgate=n) for n in (0, 1)]
    plain, gated = (day.result() for day in days)

    assert "passed" in plain.told["edit"] and "the skill ran" in plain.told["skill"]
    assert "31234" in plain.told.get("saved output", "31234")
    assert any("sed -i" in entry["command"] for entry in gated.routed)
    different = {
        name: (told, gated.told[name]) for name, told in plain.told.items() if told != gated.told[name]
    }
    expected = DIFFERENT.get(agent, {})
    assert {name: both for name, both in different.items() if name not in expected} == {}
    assert all(part in different[name][1] for name, part in expected.items())
    assert gated.disk == plain.disk
