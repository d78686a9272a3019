import json

import pytest

from sandgate import client
from tests import payloads

WITH = "sandgate with push -c 'echo it ran'"


def run(world, command):
    result = world.run("bash", "-c", command)
    assert result.returncode == 0 or "expired or was used" in result.stderr, result
    return result.stdout


@pytest.mark.sandbox
def test_a_yes_runs_that_text_inside_once_even_under_another_daemon(world):
    reply = world.hook(WITH)
    assert reply.permission == "ask" and "push new commits" in reply.reason and "inside" in reply.reason
    assert "new tags" in reply.reason
    assert "'\"'\"'" not in reply.command
    client.shut_down(world.env)
    assert run(world, reply.command.replace("it ran", "another")) == ""
    assert [run(world, reply.command) for _ in "12"] == ["it ran\n", ""]


def test_after_a_no_the_grant_is_gone_and_its_typed_form_asks_again(world):
    first = world.hook(WITH)
    second = world.hook(first.command)
    assert second.permission == "ask" and second.command != first.command
    assert run(world, first.command) == ""
    file = world.folders.state / "grants/calls.json"
    stored = json.loads(file.read_text())
    world.hook("make")  # Part of the same batch.
    stored["offers"][0]["created"] -= 60
    assert file.exists() and file.write_text(json.dumps(stored))
    world.hook("make", agent_id="background")
    assert file.exists()
    world.hook("make")
    assert run(world, second.command) == ""
    third = world.hook(WITH)
    world.send({"hook_event_name": "Stop", "session_id": "conversation", "cwd": str(world.project)})
    assert run(world, third.command) == ""


def test_an_agent_that_cannot_ask_gets_its_grant_through_approve(world):
    assert world.hook(WITH, "codex").permission == "deny"
    assert not (world.folders.state / "grants/calls.json").exists()
    world.report("approve", world.report("approve")[0]["id"])
    command = world.hook(WITH, "codex").command
    assert " --grant " in command
    world.send(payloads.session_event("codex", "End", world.project), "codex")
    assert run(world, command) == ""


@pytest.mark.sandbox
def test_with_runs_a_users_script_inside(world):
    world.write(world.home / "private", "x")
    result = world.sandgate("with", "fetch,push", "-c", "test -e ~/private || exit 7")
    assert result.returncode == 7, result.stderr
    assert "Choose from fetch" in world.sandgate("with", "all", "-c", "true").stderr
    assert world.hook("sandgate with all -c true").permission == "deny"


@pytest.mark.sandbox
def test_the_log_tells_whether_a_prompt_ran(world):
    world.hook(WITH)
    run(world, world.hook(WITH).command)
    world.hook("sudo true", "codex")
    world.hook("sudo true")
    answers = [record["answer"] for record in world.report("log") if record["verdict"] == "ask"]
    assert answers == ["not run", "ran", "not run", "not known"]
