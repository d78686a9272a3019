"""A turn of each real agent is rewound, and the model hears of it when the conversation goes on."""

import json

import pytest

from tests.agents import real
from tests.agents.test_conformance import UNPROMPTED
from tests.trees import listing

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
PROMPTLESS = UNPROMPTED | {"claude": ["--allowedTools", "Bash,Write"]}


@pytest.mark.parametrize("agent", [name for name in real.AGENTS if name != "opencode2"])
def test_a_turn_with_an_edit_and_a_commit_is_rewound(world, agent):
    real.install(world, agent)
    world.commit({"src/notes.txt": "first line\n"})
    world.write(world.project / "draft.txt", "unsaved\n")
    before = listing(world.project)
    steps = [
        real.file_step(agent, "write", world.project / "src/made.txt"),
        "rm draft.txt && echo more >> src/made.txt && git add -A && git commit -qm agent",
    ]

    real.run(world, agent, steps, *PROMPTLESS[agent], prompt="Make it")

    assert (world.project / "src/made.txt").read_text() == "written\nmore\n"
    (turn,) = world.report("log", "--turns")
    records = [one for one in world.report("log") if one["turn"] == turn["id"] and one["changes"]]
    assert "Make it" in turn["prompt"] and [one["kind"] for one in records] == ["edit", "command"]
    world.report("rewind", "--yes")
    (world.project / ".git/opencode").unlink(missing_ok=True)  # OpenCode's own note, which no tool wrote.
    assert listing(world.project) == before

    model = real.run(world, agent, steps, *PROMPTLESS[agent], prompt="Again", resume=True)

    assert "Files were rewound" in json.dumps(model.requests) and len(world.report("log", "--turns")) == 2
