"""The agent's own restrictions, from its payload and settings to the sandbox."""

import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from sandgate import client
from tests import payloads

pytestmark = pytest.mark.sandbox


def own_sandbox(world, permissions=None, enabled=True, **sandbox):
    settings = {"sandbox": {"enabled": enabled, **sandbox}, "permissions": permissions or {}}
    world.write(world.home / ".claude/settings.json", json.dumps(settings))


def attempt(world, script, **fields):
    """From a file, so that no rule about a command's words sees it."""
    file = world.write(world.project / "try.sh", f"{script}\necho finished")
    result = world.through_hook(f"sh {file}", **fields)
    assert "finished" in result.stdout, result
    return result


def test_paths_are_kept_from_commands_while_the_agents_sandbox_is_on(world):
    shared = world.home / "shared"
    hidden = [world.project / name for name in ("deep/key.pem", "data/a.csv")] + [shared / "private/note"]
    locked = [world.project / name for name in ("vendor/lib.c", "deep/x.lock")] + [shared / "fixed"]
    for path in hidden + locked:
        world.write(path, "guarded")
    rules = {"deny": ["Read(*.pem)", "Edit(**/*.lock)"], "additionalDirectories": [str(shared)]}
    paths = {"denyRead": ["data/*.csv", "~/shared/private", "~/"], "denyWrite": ["./vendor", str(locked[2])]}
    script = "; ".join([f"cat {path}" for path in hidden] + [f"echo changed > {path}" for path in locked])

    own_sandbox(world, rules, filesystem=paths)
    assert "guarded" not in attempt(world, f"{script}; mv deep moved; touch made").stdout
    assert [path.read_text() for path in locked] == ["guarded"] * 3
    assert (world.project / "made").exists()

    own_sandbox(world, rules, enabled=False, filesystem=paths)
    assert attempt(world, script).stdout.count("guarded") == 3
    assert [path.read_text() for path in locked] == ["changed\n"] * 3


def test_they_hold_for_a_command_that_a_new_daemon_runs(world):
    world.commit({"file": "kept"})
    own_sandbox(world, filesystem={"denyWrite": [str(world.project)]})
    routed = world.hook("rm file; touch .git/x; echo finished").command
    client.shut_down(world.env)
    assert "finished" in world.run("bash", "-c", routed).stdout
    assert (world.project / "file").exists() and not (world.project / ".git/x").exists()


@pytest.mark.parametrize(
    ("network", "reached"),
    [
        ({"deniedDomains": ["*.example.invalid"]}, True),
        ({"deniedDomains": ["127.0.0.2"]}, False),
        ({"strictAllowlist": True, "allowedDomains": ["127.0.0.2"]}, True),
        ({"strictAllowlist": True, "allowedDomains": ["example.invalid"]}, False),
    ],
)
def test_the_agents_network_rules_narrow_the_allowed_hosts(world, network, reached):
    with HTTPServer(("127.0.0.2", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.2:{server.server_port}"
        world.configure(f'[network]\nallow = ["{address}"]')
        own_sandbox(world, network=network)
        result = attempt(world, f"curl -sI {address}; curl -sI --noproxy '*' {address}")
        server.shutdown()
    assert result.stdout.count("SimpleHTTP") == 2 * reached


def test_only_an_isolated_subagent_is_kept_from_the_main_checkout(world):
    world.commit({"file": "committed"})
    world.git("worktree", "add", "-q", tree := world.project / ".claude/worktrees/agent-1")
    edited = world.write(world.project / "file", "edited")
    call = {"cwd": tree, "env": {"CLAUDE_PROJECT_DIR": str(world.project)}}
    script = f"touch own; cd {world.project}; git checkout -- file; git switch -c other; git add file"

    attempt(world, script, agent_id="1", **call)
    assert (tree / "own").exists()
    assert world.git("status", "-sb", "-uno") == "## main\n M file\n"

    attempt(world, script, **call)
    assert edited.read_text() == "committed"


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("touch made", True),
        ("cd . && touch made | cat", True),
        ("touch x; mkdir made", False),
        ("echo > made", False),
    ],
)
def test_without_prompts_only_what_a_rule_allows_can_write(world, command, runs):
    own_sandbox(world, {"allow": ["Bash(touch:*)"]}, enabled=False)
    result = world.through_hook(command, permission_mode="dontAsk")
    assert (world.project / "made").exists() == runs
    assert runs or "ran read-only" in result.stderr


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("apply_patch <<'EOF'\n+$(x)\nEOF", "host"),
        ("cd src && apply_patch <<EOF\n+plain\nEOF\n", "host"),
        ("apply_patch <<EOF\n+$(x)\nEOF", "deny"),
        ("apply_patch <<'EOF'\n+x\nEOF\nmake\nEOF", "sandbox"),
        ("apply_patch <<'EOF' && make\n+x\nEOF", "sandbox"),
        ("cd $(make) && apply_patch <<'EOF'\n+x\nEOF", "sandbox"),
    ],
)
def test_only_a_lone_patch_is_left_to_codex(world, command, verdict):
    assert world.hook(command, "codex").verdict == verdict


def test_codex_types_unasked_only_into_what_ran_inside(world):
    def may_type(call):
        fields = {"tool_name": "write_stdin", "tool_input": {"parent_call_id": call}}
        request = {"hook_event_name": "PermissionRequest", "session_id": "conversation", **fields}
        return '"allow"' in world.send(request, "codex").stdout

    for call, command in (("inside", "make"), ("outside", "pwd"), ("reused", "pwd"), ("reused", "make")):
        world.hook(command, "codex", tool_use_id=call)
    assert list(filter(may_type, ["inside", "outside", "reused", "unknown"])) == ["inside"]


def test_a_lone_copilot_entry_never_asks_about_a_command_that_it_rewrites(world):
    mixed = "make && ssh example.invalid"
    assert "sandgate approve" in (reply := world.hook(mixed, "copilot")).reason
    assert reply.permission == "deny"
    call = payloads.shell_call("copilot", mixed, world.project, timestamp=1)
    first = payloads.Reply(mixed, world.send(call, "copilot", "--first"))
    assert (first.permission, first.verdict) == (None, "sandbox")
    second = world.hook(first.command, "copilot", timestamp=1)
    assert (second.permission, second.command) == ("ask", first.command)


def test_vs_codes_terminal_is_routed_and_keeps_its_prompt(world):
    reply = world.hook("make", tool_name="run_in_terminal")
    assert (reply.permission, reply.verdict) == (None, "sandbox")
    assert world.hook("ssh example.invalid", tool_name="run_in_terminal").permission == "deny"
