import json
import re

from sandgate import __version__
from tests import payloads
from tests.world import CHECKOUT

PLUGIN = CHECKOUT / "plugin"


def through_plugin(world, call):
    command = json.loads((PLUGIN / "hooks/hooks.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0][
        "command"
    ]
    result = world.run("sh", "-c", command, input=json.dumps(call), env={"CLAUDE_PLUGIN_ROOT": str(PLUGIN)})
    return payloads.Reply(call["tool_input"]["command"], result)


def test_the_manifests_carry_the_version():
    assert json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())["version"] == __version__
    (listed,) = json.loads((CHECKOUT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    assert listed["version"] == __version__


def test_without_sandgate_it_blocks_and_says_how_to_install(world):
    world.folders.hook.unlink()
    reply = through_plugin(world, payloads.shell_call("claude", "ls", world.project))
    assert reply.permission == "deny"
    assert "installer/install.sh" in reply.reason


def test_after_the_installed_hook_it_does_not_wrap_again(world):
    wrapped = world.hook("make").command
    assert through_plugin(world, payloads.shell_call("claude", wrapped, world.project)).command == wrapped


def test_one_call_through_both_hooks_spends_one_approval(world):
    refusal = world.hook("git push", "codebuddy").reason
    world.report("approve", re.search(r"approve (\w+)", refusal)[1])
    call = payloads.shell_call("codebuddy", "git push", world.project, tool_use_id="one", generation_id="1")
    assert through_plugin(world, call).permission == "allow"
    assert world.hook("git push", "codebuddy", tool_use_id="one").permission == "allow"
    assert world.hook("git push", "codebuddy", tool_use_id="one").permission == "deny"


def test_the_plugin_finds_the_hook_wherever_the_data_folder_is(world):
    script = CHECKOUT / "plugin/hooks/sandgate-hook.sh"
    world.write(world.folders.hook, "#!/bin/sh\necho usual\n")
    world.write(world.root / "moved/sandgate-hook", "#!/bin/sh\necho moved\n", 0o755)
    assert world.run("sh", script, env={"SANDGATE_DATA": str(world.root / "moved")}).stdout == "moved\n"
    assert world.run("sh", script, env={"XDG_DATA_HOME": str(world.root / "other")}).stdout == "usual\n"


def test_of_the_slash_commands_only_undo_and_rewind_themselves_prompt(world):
    text = "".join(file.read_text() for file in (PLUGIN / "commands").iterdir())
    commands = {command.replace("ID", "7") for command in re.findall(r"[Rr]un\s`(sandgate [^`]+)`", text)}
    prompting = {command for command in commands if world.hook(command).permission != "allow"}
    assert len(commands) == 6 and prompting == {"sandgate undo 7 --yes", "sandgate rewind 7 --yes"}
