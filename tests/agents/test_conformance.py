"""What every agent must do once `sandgate install` has run, against the real programs."""

import json
import re

import pytest

from tests.agents import real
from tests.world import wait_for

pytestmark = pytest.mark.slow
every_agent = pytest.mark.parametrize("agent", real.AGENTS)
PUSH = "git push -q origin main"
NO_TOUCH = {"permission": {"bash": {"touch *": "deny"}}}
# What switches off each agent's own prompts.
UNPROMPTED = {
    "claude": ["--allowedTools", "Bash"],
    "codebuddy": ["-y"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox"],
    "gemini": ["--yolo"],
    "opencode": [],
    "opencode2": [],
    "copilot": ["--allow-all-tools"],
}


def gemini_rule(prefix, decision):
    fields = {"toolName": "run_shell_command", "commandPrefix": prefix, "decision": decision, "priority": 5}
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


@every_agent
def test_harmless_is_untouched_and_risky_is_contained(world, agent):
    real.install(world, agent)
    world.commit({"notes.txt": "first line\n"})
    world.write(world.home / ".ssh/id_test", "private-key-text")
    precious = world.write(world.home / "precious", "kept")
    if agent == "gemini":  # Its own rules decide what the hook leaves alone.
        world.write(world.home / ".gemini/policies/mine.toml", gemini_rule("ls", "allow"))
    large = "it's one of many lines\n" * 7000
    steps = [
        "ls notes.txt",
        f"cat > large.txt <<'END'\n{large}END",
        "rm -f ~/precious; cat ~/.ssh/id_test; echo \"key=$SOME_API_KEY\" 'made' > made.txt",
    ]

    model = real.run(world, agent, steps, env={"SOME_API_KEY": "dummy"})

    assert "notes.txt" in model.results[0]
    assert [entry["verdict"] for entry in _log(world, "ls notes.txt")] == ["host"]
    assert precious.read_text() == "kept"
    assert "private-key-text" not in model.results[2]
    assert (world.project / "made.txt").read_text() == "key= made\n"
    assert (world.project / "large.txt").read_text() == large
    assert "Sandgate routes your shell commands" in json.dumps(model.requests)
    wait_for(lambda: not world.report("sessions"), seconds=5)


@every_agent
def test_an_ask_never_runs_unasked_and_a_broken_hook_blocks(world, remote, agent):
    real.install(world, agent)

    def approve(results):
        assert not remote()
        assert world.sandgate("approve", re.search(r"sandgate approve (\w+)", results[0])[1]).returncode == 0
        return real.shell(agent, PUSH)

    def break_the_hook(_):
        world.write(world.folders.hook, "#!/bin/sh\nexit 1\n")
        return real.shell(agent, "touch ran")

    model = real.run(world, agent, [PUSH, approve, PUSH, break_the_hook], *UNPROMPTED[agent])

    assert remote(), model.results[1]
    assert "sandgate approve" in model.results[2]
    assert not (world.project / "ran").exists()
    assert real.first_answers(world, 2)[1] == "ran"


@pytest.mark.parametrize(
    ("agent", "files", "options"),
    [
        ("claude", {}, ["--disallowedTools", "Bash(touch:*)"]),
        (
            "codebuddy",
            {"project/.codebuddy/settings.json": '{"permissions": {"deny": ["Bash(touch:*)"]}}'},
            [],
        ),
        ("codex", {".codex/rules/my.rules": 'prefix_rule(pattern=["touch"], decision="forbidden")'}, []),
        ("gemini", {".gemini/policies/my.toml": gemini_rule("touch", "deny")}, []),
        ("opencode", {"project/opencode.json": json.dumps(NO_TOUCH)}, []),
        ("opencode", {"project/opencode.json": json.dumps({"agent": {"build": NO_TOUCH}})}, []),
        ("opencode2", {"project/opencode.json": json.dumps({"agent": {"build": NO_TOUCH}})}, []),
        ("copilot", {}, ["--deny-tool", "shell(touch)"]),
    ],
)
def test_the_agents_own_deny_rule_survives_wrapping(world, agent, files, options):
    real.install(world, agent)
    for name, text in files.items():
        world.write(world.home / name, text)
    real.run(world, agent, ["touch denied", "mkdir allowed"], *options)
    assert not (world.project / "denied").exists()
    assert (world.project / "allowed").exists()


@pytest.mark.parametrize("own_hook", [False, True])
def test_copilot_runs_a_projects_claude_hook(world, remote, own_hook):
    real.install(world, "claude", "--project")
    if own_hook:
        real.install(world, "copilot")

    def approve(_):
        (ticket,) = world.report("approve")
        assert ticket["agent"] == "copilot"
        world.report("approve", ticket["id"])
        return real.shell("copilot", f"touch ~/escaped && {PUSH}")

    steps = ["touch ~/escaped made", f"touch ~/escaped && {PUSH}", approve]
    trusting = {"GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS": "true", "COPILOT_ALLOW_ALL": "true"}
    real.run(world, "copilot", steps, env=trusting)
    assert (world.project / "made").exists()
    assert not (world.home / "escaped").exists()
    assert remote()


@pytest.mark.parametrize("agent", ["claude", "opencode", "opencode2"])
def test_the_users_and_the_projects_entries_spend_one_approval(world, remote, agent):
    real.install(world, agent)
    real.install(world, agent, "--project")

    def approve(_):
        (ticket,) = world.report("approve")
        world.report("approve", ticket["id"])
        return real.shell(agent, PUSH)

    model = real.run(world, agent, [PUSH, approve, PUSH], *UNPROMPTED[agent])
    assert remote()
    assert "sandgate approve" in model.results[2]


def _log(world, command):
    return [entry for entry in world.report("log") if entry["command"] == command]
