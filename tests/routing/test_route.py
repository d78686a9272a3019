from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.routing.scene import WRAP

MIB = 1 << 20


def test_a_risky_command_is_wrapped_whole_and_approved(shared):
    decision = shared.route("ls && rm -r 'my files'")
    assert (decision.verdict, decision.approved) == ("sandbox", True)
    assert decision.command == f"{WRAP} 'ls && rm -r '\"'\"'my files'\"'\"''"
    assert [(part.text, part.verdict) for part in decision.parts] == [
        ("ls", "host"),
        ("rm -r 'my files'", "sandbox"),
    ]
    assert "`rm`" in decision.parts[1].rule


@pytest.mark.parametrize(
    "command",
    [
        "/usr/bin/hg push",
        "h''g pu\\sh",
        "$'\\x68g' push",
        "env -u A B=1 nice -n 5 timeout -s KILL 9 hg push",
        "sh -euc 'cd src; bash -o pipefail -c \"hg push\"'",
        "bash <<'E'\nhg push\nE",
        "echo 'hg push' | sh",
        "eval hg push",
        "ls | xargs -n 1 hg push",
        "find . -exec hg push \\;",
        "echo `hg push`",
        "cat <<E\n$(hg push)\nE",
        'echo "${x:-$(hg push)}"',
        'echo "$(case a in a) hg push;; esac)"',
        "echo $((1<<2))\nhg push",
        "f() { hg push; }",
        "function f { hg push; }",
        "if true; then hg push; fi",
        "hg push; )",
        "hg \\\n  push",
    ],
)
def test_a_login_command_is_noticed_however_it_is_written(shared, command):
    decision = shared.route(command)
    assert (decision.verdict, decision.approved) == ("ask", False)
    assert "your credentials" in decision.reason
    assert shared.verdict(command, deny=["hg push:*"]) == "deny"
    assert shared.verdict(command, routing={"rules": [{"prefix": "hg push", "verdict": "deny"}]}) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "git commit -m 'then; hg push'",
        "cat > run.sh <<'E'\nhg push\n$(hg push)\nE",
        "make # && hg push",
        "touch a; command -v docker",
    ],
)
def test_a_login_command_as_mere_text_does_not_prompt(shared, command):
    assert shared.verdict(command, deny=["hg push:*"]) == "sandbox"


@pytest.mark.parametrize(
    ("command", "steered"),
    [
        ("doppler run -- npm test", True),
        ("op run -- make", True),
        ("aws-vault exec work -- pytest", True),
        ("docker compose up", True),
        ("sudo make install", True),
        ("hg push", True),
        ("export A=1; ssh build uptime", True),
        ("make && ssh build uptime", False),
        ("sudo systemctl restart web", False),
    ],
)
def test_a_prompt_says_whether_project_code_may_run_outside(shared, command, steered):
    reason = shared.route(command).reason
    assert ("project code may run outside" in reason, "no project file" in reason) == (steered, not steered)


def test_a_read_only_call_is_wrapped_as_one_and_no_rule_lets_it_out(shared):
    options = {
        "read_only": True,
        "allow": ["hg push"],
        "routing": {"rules": [{"prefix": "x", "verdict": "host"}]},
    }
    decision = shared.route("rm a", **options)
    assert (decision.command, decision.approved) == (WRAP.replace("s1", "--read-only s1") + " 'rm a'", True)
    assert shared.route(f"{WRAP} 'rm a'", **options).command == decision.command
    assert shared.route(decision.command, **options).command == decision.command
    for command in ("hg push", "x", "x | sed p"):
        decision = shared.route(command, **options)
        assert (decision.verdict, decision.approved) == ("ask", False)


def test_the_reason_is_one_line_without_secrets_or_escapes(shared):
    reason = shared.route("gh secret set --token hunter2hunter2 --body '\x1b[2J\nx' " + "y" * 5000).reason
    assert reason.isprintable() and len(reason) < 400 and "hunter2" not in reason


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("sandgate status", "host"),
        ("sandgate diff 3 | head", "host"),
        ("sandgate call lookup x", "sandbox"),
        ("sandgate off", "ask"),
        ("sandgate allow example.invalid", "ask"),
        ("python3 -m sandgate trust", "ask"),
        ("sandgate approve 1a", "deny"),
        ("sandgate host -c 'sandgate approve 1a'", "deny"),
        ("git worktree add -b x ../x", "ask"),
        ("git worktree add ~/x", "ask"),
        ("cd .. && git -C project worktree add ../x", "ask"),
        ("git worktree add -b x .worktrees/x main", "sandbox"),
        ("cd src && git worktree add ../x", "sandbox"),
    ],
)
def test_commands_that_concern_the_sandbox_itself(shared, command, verdict):
    assert shared.verdict(command) == verdict


@pytest.mark.parametrize(("command", "leave"), [("ls", True), ("sandgate host -c ls", False)])
def test_leaving_the_sandbox_always_asks_and_deny_rules_still_apply(shared, command, leave):
    decision = shared.route(command, leave_sandbox=leave, allow=["ls:*", "sandgate:*", "*"])
    assert (decision.verdict, decision.approved, decision.command) == ("ask", False, None)
    assert "unsandboxed" in decision.reason
    assert shared.verdict(command, leave_sandbox=leave, deny=["ls"]) == "deny"


@pytest.mark.parametrize(("command", "cause"), [("ls\0", "NUL"), ("ls \ud800", "Unicode")])
def test_text_that_no_shell_can_take_is_denied(shared, command, cause):
    decision = shared.route(command)
    assert decision.verdict == "deny" and cause in decision.reason


def test_a_command_over_the_limit_is_denied(shared):
    assert "1 MiB" in shared.route("#" * (MIB + 1)).reason


def test_thirty_unclosed_substitutions_are_sandboxed(shared):
    assert shared.verdict("echo " + "$(" * 30) == "sandbox"


@pytest.mark.parametrize("unit", ["a|", "$(", "(", "a=(", "${", "<", "x ", "ls && ", '"$(', "a=$a$a;"])
def test_a_login_command_after_a_long_odd_text_is_still_noticed(shared, unit):
    assert shared.verdict(unit * (60_000 // len(unit)) + " x\nhg push") == "ask"


def test_a_large_here_document_is_still_split_from_a_push(shared):
    decision = shared.route("cat > big <<'E'\n" + "a | b $(\n" * 100_000 + "E\nhg push")
    assert decision.command.startswith(WRAP) and decision.command.endswith("'\nhg push")


@pytest.mark.parametrize("unit", ["env ", "eval "])
def test_endless_wrappers_are_denied_rather_than_guessed_at(shared, unit):
    assert "nested too deeply" in shared.route(unit * 5000 + "hg push").reason


def test_routing_in_many_threads_gives_the_same_answers(shared):
    commands = ["ls src", "make && hg push", "cat " + "README.md " * 80, "rm x"] * 20
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(shared.route, commands)) == list(map(shared.route, commands))
