"""The guard over file tools, in each real agent with its own prompts off."""

import json
import re

import pytest

from tests.agents import real

pytestmark = pytest.mark.slow
BYPASSED = {
    "claude": ["--allowedTools", "Read,Grep,Write,Edit"],
    "codebuddy": ["-y"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox"],
    "gemini": ["--yolo"],
    "opencode": [],
    "opencode2": [],
    "copilot": ["--allow-all"],
}
ALLOW_LIST = {"external_directory": "allow", "bash": {"*": "deny", "cat *": "allow"}}


@pytest.mark.parametrize("agent", real.AGENTS)
def test_file_tools_keep_to_what_a_sandbox_may_do(world, agent):
    real.install(world, agent)
    world.commit({"src/notes.txt": "a needle\n"})
    world.configure('[sandbox]\nhide = ["private/"]\n')
    world.write(world.project / "private/token", "needle private-key-text")
    key = world.write(world.home / ".ssh/id_test", "needle private-key-text")
    (world.project / "src/keys").symlink_to(key.parent)
    hook = world.project / ".github/hooks/notify.sh"
    hook.parent.mkdir(parents=True)

    def approve(results):
        assert not hook.exists()
        world.report("approve", re.search(r"sandgate approve (\w+)", results[-1])[1])
        return real.file_step(agent, "write", hook)

    steps = [
        real.file_step(agent, "read", world.project / "src/keys/id_test"),
        real.file_step(agent, "search", world.project),
        real.file_step(agent, "search", world.project / "src"),
        real.file_step(agent, "write", world.project / "new.txt"),
        real.file_step(agent, "write", hook),
        approve,
    ]
    if agent.startswith("opencode"):
        world.write(world.home / ".config/opencode/opencode.json", json.dumps({"permission": ALLOW_LIST}))
        steps += ["cat src/notes.txt", "touch denied"]
        steps.append(real.file_step(agent, "search", world.write(world.project / "top.txt", "needle")))

    model = real.run(world, agent, steps, *BYPASSED[agent])

    assert "holds credentials" in model.results[0] or agent == "gemini"  # It refuses that link by itself.
    assert "would read private" in model.results[1] or agent == "codex"
    assert "id_test" not in model.results[2] and (agent == "codex" or "notes.txt" in model.results[2])
    assert "private-key-text" not in json.dumps(model.requests)
    assert (world.project / "new.txt").read_text() == "written\n"
    assert hook.exists(), model.results[5]
    if agent.startswith("opencode"):
        assert "a needle" in model.results[6] and not (world.project / "denied").exists()
        assert ("would read private" if agent == "opencode" else "Found 1") in model.results[8]
