def test_it_runs_outside_with_the_commands_own_streams_and_status(world):
    result = world.sandgate("host", "-c", "cat > ~/made; yes | head -1; exit 7", input="text")
    assert (result.returncode, result.stdout, result.stderr) == (7, "y\n", "")
    assert (world.home / "made").read_text() == "text"


def test_from_an_agent_it_always_asks(world):
    world.write(world.home / ".claude/settings.json", '{"permissions": {"allow": ["Bash(sandgate:*)"]}}')
    assert world.hook("sandgate host -c ls").permission == "ask"


def test_deny_rules_still_hold(world):
    world.configure('[[routing.rules]]\nprefix = "touch"\nverdict = "deny"\n')
    assert world.sandgate("host", "-c", "true && touch made").returncode == 126
    assert not (world.project / "made").exists()
