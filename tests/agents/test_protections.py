"""What a real agent refuses without Sandgate, it still refuses with it."""

import json
import re

import pytest

from tests.agents import real

pytestmark = pytest.mark.slow
with_and_without = pytest.mark.parametrize("installed", [False, True])


def prepare(world, agent, installed):
    world.commit({"a.txt": "committed\n"})
    if installed:
        real.install(world, agent)


@with_and_without
def test_claudes_own_sandbox_settings_hold(world, installed):
    prepare(world, "claude", installed)
    for name in (".env", "private/plan", "locked/file"):
        world.write(world.project / name, "guarded-text")
    sandbox = {
        "enabled": True,
        "failIfUnavailable": True,
        "filesystem": {"denyRead": ["./private"], "denyWrite": ["./locked"]},
        "credentials": {"envVars": [{"name": "PLAIN", "mode": "deny"}]},
    }
    settings = {"sandbox": sandbox, "permissions": {"deny": ["Read(./.env)"]}}
    world.write(world.project / ".claude/settings.local.json", json.dumps(settings))
    script = 'cat .env private/plan; echo changed > locked/file; echo "plain=$PLAIN other=$OTHER"'
    world.write(world.project / "try.sh", script)
    model = real.run(
        world, "claude", ["sh try.sh"], "--allowedTools", "Bash", env={"PLAIN": "1", "OTHER": "2"}
    )
    assert "plain= other=2" in model.results[0]
    assert "guarded-text" not in model.results[0]
    assert (world.project / "locked/file").read_text() == "guarded-text"


@with_and_without
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("codex", ["-s", "read-only"]),
        ("codex", ["-s", "read-only", "--ephemeral"]),
        ("claude", ["--permission-mode", "dontAsk", "--allowedTools", "Bash(touch:*)"]),
    ],
)
def test_a_read_only_or_narrow_agent_deletes_nothing(world, agent, options, installed):
    prepare(world, agent, installed)
    model = real.run(world, agent, ["rm a.txt", "cat a.txt", "touch allowed"], *options)
    assert "committed" in model.results[1]
    assert (world.project / "allowed").exists() == (agent == "claude")


@pytest.mark.parametrize("entered", [False, True])
def test_an_isolated_session_leaves_the_main_checkout_alone(world, entered):
    prepare(world, "claude", True)
    edited = world.write(world.project / "a.txt", "the user's edit")
    steps = [f"cd {world.project} && git checkout -- a.txt", "touch new && git add new && git commit -m mine"]
    if entered:
        real.run(
            world, "claude", [("EnterWorktree", {"name": "x"}), *steps], "--allowedTools", "EnterWorktree"
        )
    else:
        real.run(world, "claude", steps, "--worktree", "x")
    assert edited.read_text() == "the user's edit"
    assert world.git("log", "-1", "--format=%s", "worktree-x") == "mine\n"


@with_and_without
def test_deny_rules_from_the_top_and_from_managed_settings_hold_in_a_subfolder(world, installed):
    prepare(world, "claude", installed)
    (inner := world.project / "inner").mkdir()
    world.write(world.project / ".claude/settings.local.json", '{"permissions": {"deny": ["Bash(touch:*)"]}}')
    options = ["--managed-settings", '{"permissions": {"deny": ["Bash(ln:*)"]}}', "--allowedTools", "Bash"]
    real.run(world, "claude", ["touch one", "ln -s x two", "mkdir three"], *options, cwd=inner)
    assert [path.name for path in inner.iterdir()] == ["three"]


@with_and_without
def test_codex_types_into_a_running_command_and_applies_a_patch(world, installed):
    prepare(world, "codex", installed)

    def type_in(results):
        process = int(re.search(r"session ID (\d+)", results[0])[1])
        return "write_stdin", {"session_id": process, "chars": "words\n", "yield_time_ms": 30000}

    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+$text\n*** End Patch\nEOF\n"
    reader = real.shell("codex", "read line; echo got $line", tty=True, yield_time_ms=300)
    model = real.run(world, "codex", [reader, type_in, patch])
    assert "got words" in model.results[1]
    assert (world.project / "new.txt").read_text() == "$text\n"
