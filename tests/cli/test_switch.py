def test_off_leaves_commands_alone_until_on(world):
    world.configure("# mine\n[routing]\nprompt_sandboxed = true\n")
    assert world.report("off") == {"enabled": False, "enabled_here": False}
    assert world.hook("make").result.stdout == ""
    assert world.report("status")["enabled"] is False
    assert "sandgate on" in world.sandgate("status").stdout
    assert world.sandgate("on").stdout == "Sandgate is on.\n"
    assert world.hook("make").verdict == "sandbox"
    assert world.folders.config_file.read_text().startswith("# mine\n")


def test_off_says_when_the_project_keeps_it_on(world):
    world.write(world.project / ".sandgate.toml", "[routing]\nenabled = true\n")
    assert "overrides" in world.sandgate("off").stdout
    assert world.hook("make").verdict == "sandbox"


def test_a_project_loosens_only_while_it_is_trusted(world):
    file = world.project / ".sandgate.toml"
    file.write_text("[routing]\nenabled = false\n", "utf-16")
    assert "sandgate trust" in world.hook("make").reason
    assert "enabled = false" in world.sandgate("trust").stdout
    assert world.hook("make").verdict == "host"
    file.write_text(file.read_text("utf-16") + "# changed\n", "utf-16")
    assert "sandgate trust" in world.hook("make").reason
