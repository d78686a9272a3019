import json
import os
import sys

import pytest

from tests import payloads
from tests.payloads import AGENTS
from tests.world import wait_for

both_clients = pytest.mark.usefixtures("either_client")
"""The other tests differ only in what the daemon decides."""
DENY_RM = '[[routing.rules]]\nprefix = "rm"\nverdict = "deny"\n'
CANNOT_ASK = {"codebuddy", "codex", "opencode", "cursor"}


@both_clients
def test_each_agent_gets_all_four_verdicts(world):
    world.configure(DENY_RM)
    for agent in AGENTS:
        assert world.hook("ls", agent).command == "ls"
        assert world.hook("make", agent).verdict == "sandbox"
        assert world.hook("make", agent).permission == "allow"
        assert world.hook("hg push", agent).verdict == ("deny" if agent in CANNOT_ASK else "ask")
        assert ("sandgate approve" in world.hook("hg push", agent).reason) == (agent in CANNOT_ASK)
        assert "deny rule" in world.hook("rm x", agent).reason
    assert world.report("sessions") == []


@both_clients
def test_every_field_of_the_input_is_kept(world):
    fields = {"description": "é\n", "timeout": 5, "run_in_background": True, "new": {"deep": [None]}}
    for agent in AGENTS:
        reply = world.hook("make", agent, tool_input=fields)
        assert reply.tool_input == fields | {"command": reply.command}


@both_clients
def test_monitor_is_routed_and_other_tools_pass(world):
    assert world.hook("make", tool_name="Monitor").verdict == "sandbox"
    call = payloads.shell_call("claude", "", world.project)
    for other in (
        {"tool_name": "Write", "tool_input": {"file_path": "x"}},
        {"tool_name": "Monitor", "tool_input": {"ws": {"url": "ws://localhost"}}},
        {"hook_event_name": "PostToolUse"},
    ):
        result = world.send(call | other)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@both_clients
def test_bad_payloads_block(world):
    call = payloads.shell_call("claude", "ls", world.project)
    faults = [{"tool_input": value} for value in (None, "ls", [], {}, {"command": ["ls"]}, {"command": 1})]
    faults += [{"tool_input": {"command": text}} for text in ("ls\0", "ls \ud800")]
    faults += [{key: 7} for key in ("cwd", "session_id", "tool_name", "hook_event_name", "permission_mode")]
    bodies = [json.dumps(call | fault).encode() for fault in faults]
    bodies += [b"", b"{", b"[]", b"null", b"{}", b'{"a": "\xff"}', b"[" * 100_000]
    for body in bodies:
        result = world.run(world.folders.hook, "claude", input=body)
        assert (result.returncode, result.stdout) == (2, b""), body
        assert result.stderr.startswith(b"sandgate: blocked: the agent's hook input"), body
    for agent in AGENTS:
        assert world.send({}, agent).returncode == 2
        assert world.hook(None, agent).result.returncode == 2


def test_a_shell_call_in_a_form_that_cannot_be_rewritten_blocks(world):
    for agent, tool in (
        ("gemini", "Bash"),
        ("opencode", "Bash"),
        ("codex", "exec_command"),
        ("claude", "PowerShell"),
    ):
        assert f"`{tool}`" in world.hook("make", agent, tool_name=tool).reason
    assert world.hook("make", "copilot", toolName="powershell").verdict == "deny"
    result = world.send({"hook_event_name": "beforeShellExecution", "command": "make"}, "cursor")
    assert result.returncode == 2 and "`beforeShellExecution`" in result.stderr
    assert world.hook("make", hook_event_name="SessionStart").verdict == "sandbox"


@both_clients
def test_an_agent_that_reuses_a_call_id_gets_a_fresh_verdict(world):
    """The caller is a process named like the agent, as a real one is."""
    agent = world.root / "codex"
    agent.symlink_to(sys.executable)
    world.write(world.home / ".aws/notes", "secret")
    notes = world.write(world.project / "notes", "harmless")
    script = f"""
import os, subprocess, sys
def call():
    print(subprocess.check_output([{str(world.folders.hook)!r}, "codex"], input=sys.argv[1], text=True))
call()
os.remove({str(notes)!r})
os.symlink("../.aws/notes", {str(notes)!r})
call()
"""
    payload = json.dumps(payloads.shell_call("codex", "ls notes", world.project))
    result = world.run(agent, "-c", script, payload)
    first, second = result.stdout.splitlines()[:2]
    assert not first and "--routed" in second, result.stderr


@both_clients
def test_an_unknown_agent_blocks(world):
    result = world.send(payloads.shell_call("claude", "ls", world.project), "emacs")
    assert result.returncode == 2
    assert "'emacs'" in result.stderr


@both_clients
def test_the_size_limits_refuse(world):
    assert "over 1 MiB" in world.hook("echo " + "é" * (1 << 19)).reason
    assert "over 8 MiB" in world.hook("ls", tool_input={"description": "x" * (8 << 20)}).reason


@both_clients
def test_a_config_error_blocks(world):
    world.configure("[routing]\nenabld = false\n")
    reply = world.hook("ls")
    assert reply.result.returncode == 2
    assert "config.toml" in reply.reason
    assert "config.toml" in world.hook("ls", "copilot").output["permissionDecisionReason"]


@pytest.mark.sandbox
def test_plan_mode_searches_unasked_and_changes_nothing(world):
    world.write(world.home / ".claude/settings.json", '{"permissions": {"allow": ["Bash(git push:*)"]}}')
    world.commit({"a.txt": "needle\n"})
    assert world.hook("git push").permission == "allow"
    commands = ("ls", "grep -rn x . | head", "git push")
    replies = [world.hook(command, permission_mode="plan") for command in commands]
    assert [(reply.verdict, reply.permission) for reply in replies] == [
        ("host", "allow"),
        ("sandbox", "allow"),
        ("ask", "ask"),
    ]
    assert "plan mode" in world.hook("git push", "codex", permission_mode="plan").reason
    for agent in ("claude", "codex"):
        result = world.through_hook("git grep needle | head; rm a.txt", agent, permission_mode="plan")
        assert (result.returncode, result.stdout) == (1, "a.txt:needle\n") and "read-only" in result.stderr
    assert (world.project / "a.txt").exists()


def test_the_prompt_for_sandboxed_commands_is_kept_even_where_a_rewrite_approves(world):
    world.configure("[routing]\nprompt_sandboxed = true\n")
    assert (world.hook("make").verdict, world.hook("make").permission) == ("sandbox", None)
    assert world.hook("make", "gemini").permission == "ask"
    assert "sandgate approve" in world.hook("make", "codex").reason


def test_leaving_the_sandbox_asks(world):
    reply = world.hook("make", tool_input={"dangerouslyDisableSandbox": True})
    assert (reply.permission, reply.command) == ("ask", "make")


def test_a_typed_wrapper_is_routed_in_the_agents_own_session(world):
    theirs = world.hook("make", session="other").command
    assert world.hook(theirs).command == world.hook("make").command != theirs


def test_the_tools_own_folder_decides_what_a_read_sees(world):
    world.write(world.home / ".aws/notes", "secret")
    world.write(world.project / "notes", "harmless")
    for agent, key in (("gemini", "dir_path"), ("opencode", "workdir"), ("cursor", "working_directory")):
        assert world.hook("ls notes", agent).verdict == "host"
        assert world.hook("ls notes", agent, tool_input={key: "../.aws"}).verdict == "sandbox"


def test_codex_gets_only_the_answers_that_it_obeys(world):
    assert world.hook("ls", "codex").result.stdout == ""
    reply = world.hook("echo 'a' > b", "codex")
    assert list(reply.output) == ["hookSpecificOutput"]
    assert "\\" not in reply.command


@pytest.mark.parametrize("mark", [{"turn_id": "1"}, {"generation_id": "1"}, {"cursor_version": "3"}])
def test_an_agent_that_borrows_claudes_hook_is_not_given_an_ask(world, mark):
    assert "sandgate approve" in world.hook("git push", **mark).reason


def test_copilots_arguments_may_be_json_text(world):
    assert world.hook("make", "copilot", toolArgs='{"command": "make"}').verdict == "sandbox"
    assert world.hook("make", "copilot", toolArgs="{").result.returncode == 2


def test_the_log_lists_what_did_not_go_to_the_sandbox(world):
    world.configure(DENY_RM)
    for command in ("ls", "git push", "rm x"):
        world.hook(command)
    logged = {(entry["command"], entry["verdict"]) for entry in world.report("log")}
    assert logged == {("ls", "host"), ("git push", "ask"), ("rm x", "deny")}


@pytest.mark.sandbox
def test_an_edit_is_stored_as_soon_as_a_command_is_routed_and_is_not_charged_to_it(world):
    world.through_hook("touch first")
    name = os.urandom(8).hex()
    world.write(world.project / name, "by the agent's own tool")
    rewritten = world.hook("touch second").command
    stored = (world.folders.state / "history").rglob
    wait_for(lambda: any(name.encode() in file.read_bytes() for file in stored("*") if file.is_file()))
    world.run("bash", "-c", rewritten)
    assert world.report("log")[-1]["changes"] == [{"path": "second", "change": "added"}]


@pytest.mark.sandbox
@pytest.mark.parametrize("agent", ["claude", "copilot", "cursor"])
def test_session_start_warms_the_sandbox_and_session_end_ends_it(world, agent):
    world.through_hook("touch x", agent, session="bystander")
    greeting = world.send(payloads.session_event(agent, "Start", world.project), agent).stdout
    assert "sandgate allow" in greeting
    wait_for(lambda: len(world.report("sessions")) == 2)
    assert world.send(payloads.session_event(agent, "End", world.project), agent).returncode == 0
    assert [session["name"] for session in world.report("sessions")] == ["bystander"]


@pytest.mark.sandbox
def test_a_session_in_the_home_folder_ends_every_sandbox_that_it_made(world):
    for folder in (world.home, world.project):
        assert (
            world.through_hook("touch x", cwd=folder, env={"CLAUDE_PROJECT_DIR": str(world.home)}).returncode
            == 0
        )
    assert len(world.report("sessions")) == 2
    assert (world.project / "x").exists()
    assert not (world.home / "x").exists()
    world.send(payloads.session_event("claude", "End", world.home))
    assert world.report("sessions") == []


@pytest.mark.sandbox
def test_nothing_after_the_read_only_flag_lifts_it(world):
    """Claude Code's rule for plan mode allows whatever follows the flag."""
    session = world.hook("make").command.split()[2]
    start = ("--routed", "--read-only", session)
    result = world.exec(*start, "-c", "echo ran; touch made")
    assert result.stdout == "ran\n" and "read-only" in result.stderr
    for more in (("--read-only=false",), ("--routed", session), ("--keep-alive", "--copy")):
        assert "no other option" in world.exec(*start, *more, "-c", "touch made").stderr
    assert not (world.project / "made").exists()
