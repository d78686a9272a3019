import pytest

from tests import payloads

pytestmark = pytest.mark.sandbox
OWN_SANDBOX = '{"sandbox": {"enabled": true}}'


def heredoc(body):
    return f"cat > out <<'END'\n{body}END"


@pytest.mark.parametrize("body", ["é $x `y` it's\n" * 60_000, "'" * 30_000 + "\n"], ids=["long", "quotes"])
def test_a_large_heredoc_fits_in_one_argument(world, body):
    result = world.run("bash", "-c", world.hook(heredoc(body)).command)
    assert result.returncode == 0, result.stderr
    assert (world.project / "out").read_text() == body


def test_a_typed_reference_is_routed_as_the_command_that_it_stands_for(world):
    reference = world.hook("touch made #" + "x" * 100_000).command
    assert world.hook(reference).command == reference
    world.write(world.home / ".claude/settings.json", '{"permissions": {"deny": ["Bash(touch:*)"]}}')
    assert world.hook(reference).verdict == "deny"
    world.through_hook(reference.partition(" -c ")[2].strip("'"))
    assert not (world.project / "made").exists()


def test_stored_commands_go_with_their_session(world):
    reference = world.hook(heredoc("x\n" * 100_000)).command
    world.send(payloads.session_event("claude", "End", world.project))
    result = world.run("bash", "-c", reference)
    assert (result.returncode, "is gone" in result.stderr) == (125, True)


def test_with_the_agents_own_sandbox_on_the_routed_form_stands_alone_and_a_cd_is_deferred(world):
    world.write(world.home / ".claude/settings.json", OWN_SANDBOX)
    assert not {"`", "$", "&"} & set(world.hook("echo `a` $(b) && cd x").command.partition("#")[0])
    world.through_hook("mkdir 'a b' && cd 'a b'")
    world.through_hook("mkdir c; cd c; false")
    world.through_hook("cd c && touch sub", agent_id="a-subagent")
    world.through_hook("touch here")
    assert (world.project / "a b/here").exists()
    assert world.through_hook("pwd").stdout == f"{world.project}/a b\n"
    world.through_hook("cd ..")
    assert world.hook("pwd").command == "pwd"
