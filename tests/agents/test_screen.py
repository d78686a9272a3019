"""What the user sees in Claude Code's terminal."""

import json
import os

import pytest

from tests.agents import real, terminal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def test_claude_code_shows_the_start_a_refusal_what_is_held_and_a_question(world):
    real.install(world, "claude", "--status-line")
    world.commit({"notes.txt": ""})
    key, profile = world.write(world.home / ".ssh/id_test", "key"), world.home / ".profile"
    known = {
        "hasCompletedOnboarding": True,
        "bypassPermissionsModeAccepted": True,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {str(world.project): {"hasTrustDialogAccepted": True}},
    }
    world.write(world.home / ".claude.json", json.dumps(known))
    steps = [
        real.file_step("claude", "read", key),
        "echo true > .git/hooks/pre-commit",
        real.file_step("claude", "write", world.project / "new.txt"),
        real.file_step("claude", "write", profile),
    ]
    # It offers root no mode without prompts.
    mode, stop = (
        ("bypassPermissions", "The script has ended") if os.geteuid() else ("acceptEdits", "Do you want to")
    )
    with terminal.opened(world, "claude", steps, "go", "--permission-mode", mode) as screen:
        shown = screen.expect(stop)
    for line in ("Sandgate is on", "Sandgate: Read was refused", "Sandgate: held from the host"):
        assert line in shown
    assert not os.geteuid() or ("to allow this once" in shown and "sandgate: on" in shown)
    assert (world.project / "new.txt").exists() and not profile.exists()


def test_copilot_shows_the_status_line(world):
    real.install(world, "copilot", "--status-line")
    world.write(world.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(world.project)]}))
    with terminal.opened(world, "copilot", [], "-i", "go") as screen:
        assert screen.expect("sandgate: on")
