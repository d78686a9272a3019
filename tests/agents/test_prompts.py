"""Yes and no at the prompts that only a terminal shows. An editor's protocol serves the other agents."""

import json

import pytest

from tests import payloads
from tests.agents import real, terminal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
either = pytest.mark.parametrize("yes", [True, False])
MIXED = "touch ~/escaped made && git push -q origin main"


@either
@pytest.mark.parametrize(
    ("agent", "arguments", "prompt"),
    [
        ("copilot", ["-i", "go"], "Do you want to (allow|run)"),
        ("gemini", ["-m", "gemini-2.5-flash", "-i", "go"], "Allow once"),
    ],
)
def test_a_yes_runs_only_the_push_on_the_host(world, remote, agent, arguments, prompt, yes):
    real.install(world, agent)
    world.write(world.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(world.project)]}))
    with terminal.opened(world, agent, [MIXED], *arguments) as screen:
        shown = screen.answer(prompt, yes=yes)
    assert "git push" in shown
    assert remote() == (world.project / "made").exists() == yes
    assert not (world.home / "escaped").exists()
    assert real.first_answers(world, 1) == ["ran" if yes else "not run"]


@either
@pytest.mark.parametrize(("agent", "options"), [("opencode", []), ("opencode2", ["--standalone"])])
def test_opencodes_own_prompt_decides_and_a_yes_is_contained(world, agent, options, yes):
    real.install(world, agent)
    world.write(world.home / ".config/opencode/opencode.json", '{"permission": {"bash": "ask"}}')
    with terminal.opened(world, agent, ["touch ~/escaped made"], *options, "--prompt", "go") as screen:
        screen.answer("Allow once", yes=yes)
    assert (world.project / "made").exists() == yes
    assert not (world.home / "escaped").exists()


@either
def test_codexs_own_prompt_follows_an_approval(world, remote, yes):
    real.install(world, "codex")
    with (world.home / ".codex/config.toml").open("a") as config:
        print(f'[projects.{json.dumps(str(world.project))}]\ntrust_level = "trusted"', file=config)
    call = real.shell("codex", MIXED, sandbox_permissions="require_escalated", justification="To push")
    world.hook(MIXED, "codex")  # An earlier conversation was refused, and the user approved since.
    world.send(payloads.session_event("codex", "End", world.project), "codex")
    world.report("approve", world.report("approve")[0]["id"])
    with terminal.opened(world, "codex", [call], "--dangerously-bypass-hook-trust", "go") as screen:
        # On a busy machine, Codex sometimes starts deaf to Escape and the arrow keys.
        screen.answer("Yes, proceed", yes=yes, no="3")
        if yes:
            screen.expect("The script has ended")
    assert remote() == (world.project / "made").exists() == yes
    assert not (world.home / "escaped").exists()
    assert real.first_answers(world, 2) == ["not run", "ran" if yes else "not run"]
