import re

from sandgate import client
from tests import payloads


def refused(world, command, **options):
    """The id that the refusal names."""
    reply = world.hook(command, "codex", **options)
    assert reply.permission == "deny"
    return re.search(r"`sandgate approve (\w+)`", reply.reason)[1]


def runs(world, command, **options):
    return world.hook(command, "codex", **options).permission != "deny"


def end_session(world):
    world.send(payloads.session_event("codex", "End", world.project), "codex")


def test_an_approval_is_one_use_of_exactly_that_command(world):
    (world.project / "sub").mkdir()
    ticket = refused(world, "make && git push")
    assert refused(world, "make && git push") == ticket
    assert ticket in world.sandgate("approve").stdout
    assert "make && git push" in world.sandgate("approve", ticket).stdout
    client.shut_down(world.env)
    assert not runs(world, "make && git push --force")
    assert not runs(world, "make && git push", cwd=world.project / "sub")
    assert not runs(world, "make && git push", session="another")
    assert world.hook("make && git push", "codex").command.endswith("-c 'make && git push'")
    assert not runs(world, "make && git push")
    assert "no command waits" in world.sandgate("approve", ticket).stderr


def test_an_approval_outlives_a_one_shot_run(world):
    ticket = refused(world, "git push")
    end_session(world)
    assert "has ended" in world.sandgate("approve", ticket, "--prefix", "git push").stderr
    assert world.report("approve", ticket)["command"] == "git push"
    assert [runs(world, "git push", session="next") for _ in range(2)] == [True, False]


def test_a_prefix_holds_until_the_session_ends(world):
    ticket = refused(world, "git push origin a")
    for wrong in ("git pull", "", "git *", "'"):
        assert world.sandgate("approve", ticket, "--prefix", wrong).returncode == 1
    world.report("approve", ticket, "--prefix", "git push")
    assert runs(world, "git push origin a")
    assert runs(world, "make && git push origin b")
    assert not runs(world, "git push && ssh example.invalid")
    assert not runs(world, "git push origin $(make)")
    assert not runs(world, "git push", session="another")
    end_session(world)
    assert not runs(world, "git push")


def test_a_prefix_without_an_id_goes_to_the_agent_working_here(world):
    assert "no agent" in world.sandgate("approve", "--prefix", "git push").stderr
    assert world.hook("git push").permission == "ask"
    assert world.sandgate("approve", "--prefix", "git push").returncode == 0
    assert world.hook("git push").permission == "allow"
    assert world.hook("git push", permission_mode="plan").permission == "ask"


def test_an_agent_cannot_approve(world):
    ticket = refused(world, "git push")
    for command in (f"sandgate approve {ticket}", f"sandgate host -c 'sandgate approve {ticket}'"):
        assert "only the user" in world.hook(command, "codex").reason


def test_a_damaged_file_approves_nothing(world):
    world.report("approve", refused(world, "git push"))
    (world.folders.state / "approvals/approvals.json").write_text('{"version": 1, "tickets": [7]}')
    assert refused(world, "git push")
