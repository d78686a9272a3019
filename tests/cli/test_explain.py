def test_each_part_gets_its_verdict_and_rule(world):
    report = world.report("explain", "touch made && git push")
    assert report["verdict"] == "ask"
    assert [(part["text"], part["verdict"]) for part in report["parts"]] == [
        ("touch made", "sandbox"),
        ("git push", "ask"),
    ]
    assert all(
        part["rule"] in world.sandgate("explain", report["command"]).stdout for part in report["parts"]
    )
    assert not (world.project / "made").exists()
    assert world.report("sessions") == []


def test_a_command_may_be_given_as_words(world):
    assert world.report("explain", "ls", "-lh", "a b")["command"] == "ls -lh 'a b'"


def test_the_rules_are_those_of_the_named_agent_or_the_last_one_here(world):
    world.write(world.home / ".claude/settings.json", '{"permissions": {"deny": ["Bash(make)"]}}')
    assert world.report("explain", "make")["verdict"] == "sandbox"
    assert world.report("explain", "make", "--agent", "claude")["verdict"] == "deny"
    world.hook("ls")
    assert world.report("explain", "make")["verdict"] == "deny"


def test_control_characters_do_not_reach_the_terminal(world):
    assert "\x1b" not in world.sandgate("explain", "\x1b[2Jx; git push \x1b").stdout


def test_a_call_of_a_host_tool_is_named_as_such(world):
    assert "host tool" in world.report("explain", "sandgate call x")["parts"][0]["rule"]


def test_a_read_that_prompts_says_what_stood_in_the_way(world):
    assert "--odd" in world.report("explain", "docker ps --odd")["parts"][0]["rule"]
