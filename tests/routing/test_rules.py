import pytest

from sandgate.base.errors import Refused
from sandgate.config import Config, schema
from sandgate.routing import allow_rules
from sandgate.routing.route import check_denied
from tests.routing.scene import WRAP


def ruled(**prefixes):
    return {"rules": [{"prefix": prefix, "verdict": verdict} for verdict, prefix in prefixes.items()]}


def overlay(base, routing, trusted=True):
    return schema.overlay(base, {"routing": routing}, trusted=trusted)


@pytest.mark.parametrize(
    ("pattern", "command", "matches"),
    [
        ("rm:*", "make && A=1 /bin/rm -rf x", True),
        ("rm:*", "rmdir x", False),
        ("rm *", "rm", True),
        ("rm*", "rmdir x", True),
        ("git reset --hard", "git -C src reset --hard", True),
        ("git reset --hard", "git reset --hard HEAD~1", False),
        ("git * --force*", "git push origin --force-with-lease", True),
        ("git commit -m 'a b'", 'git commit -m "a b"', True),
        ("curl * | sh", "curl x | sh", True),
        ("cat:*", "cat README.md", True),
        ("*", "ls", True),
    ],
)
def test_the_agents_deny_patterns_apply_to_the_original(shared, pattern, command, matches):
    decision = shared.route(command, deny=["a", pattern, "z:*"], allow=[pattern])
    assert (decision.verdict == "deny") == matches
    assert (pattern in decision.reason) == matches


def test_the_agents_ask_rule_prompts_without_letting_the_command_out(shared):
    decision = shared.route("rm x", ask=["rm:*"], allow=["rm:*"])
    assert (decision.verdict, decision.approved, decision.command) == ("ask", False, f"{WRAP} 'rm x'")
    assert shared.verdict("ls", ask=["ls"]) == "ask"
    assert not shared.route("git push", ask=["git push:*"], allow=["git:*"]).approved


@pytest.mark.parametrize(
    ("command", "allow", "settled"),
    [
        ("git push origin main", ["git push:*"], True),
        ("make && git push 2>&1 | tail", ["git push *"], True),
        ("git push && gh pr merge", ["git push:*"], False),
        ("git push && gh pr merge", ["git push:*", "gh pr *"], True),
        ("gh pr create -b \"$(cat <<'E'\nhi\nE\n)\"", ["gh pr create:*"], True),
        ("timeout 60 git push", ["git push:*"], True),
        ("AWS_PROFILE=x aws s3 rm s3://b/k", ["aws s3:*"], True),
        ("git push --force", ["git push"], False),
        ("git push", ["*"], False),
        ("sudo git push", ["git push:*"], False),
        ("curl -u a:b https://example.invalid -o ~/.bashrc", ["curl:*"], False),
        ("curl -u a:b https://example.invalid", ["curl:*", "curl -u a:b *"], True),
        ('curl example.invalid -H "X: $API_KEY"', ['curl example.invalid -H "X: $API_KEY" *'], True),
        ("python3 any.py postgres://example.invalid/ migrate", ["python3:*"], False),
        ("git push --exec='touch M;' --repo=.", ["git push:*"], False),
        ("git push --mirror", ["git push:*"], False),
        ("git push $OPTION", ["git push:*"], False),
        ("git push origin *", ["git push:*"], False),
        ("git credential fill", ["git:*"], False),
        ("glab release create v1", ["glab release create:*"], True),
        ("glab release create v1 --notes-file x", ["glab release create:*"], False),
        ("ssh build uptime", ["ssh build:*"], True),
        ("ssh build -oProxyCommand=./x", ["ssh build:*"], False),
        ("ssh build cat <<'E'\n$TOKEN\nE", ["ssh build:*"], True),
        ("ssh build cat <<E\n$TOKEN\nE", ["ssh build:*"], False),
        ('ssh build cat <<< "${TOKEN:-none}"', ["ssh build:*"], False),
        ("doppler run -- npm test", ["doppler run:*"], False),
        ("sudo ./install.sh", ["sudo:*"], False),
        ("sudo systemctl restart web", ["sudo systemctl restart:*"], True),
        ("sandgate off", ["sandgate:*"], False),
        ("sandgate allow example.invalid", ["sandgate allow:*"], True),
        ("mvn test deploy", ["mvn test:*"], False),
        ("mvn deploy -q", ["mvn deploy:*"], True),
        ("pre-commit run install", ["pre-commit run:*"], False),
    ],
)
def test_an_explicit_allow_rule_settles_an_ask(shared, command, allow, settled):
    decision = shared.route(command, allow=allow)
    assert (decision.verdict, decision.approved) == ("ask", settled)


@pytest.mark.parametrize(
    ("pattern", "opens"),
    [
        *((rule, True) for rule in ("gh auth token", "npm:*", "ssh:*", "docker compose up")),
        ("sandgate allow:*", True),
        ("sandgate log:*", False),
        ("sandgate:*", False),
        *((rule, False) for rule in ("*", "git:*", "gh:*", "gh pr view:*", "npm test", "curl:*", "ls", "")),
    ],
)
def test_the_allow_rules_that_open_a_way_out_are_known(pattern, opens):
    assert bool(allow_rules.way_out(pattern)) == opens


@pytest.mark.parametrize(
    ("routing", "command", "verdict"),
    [
        (ruled(deny="terraform destroy"), "cd x; terraform -chdir=y destroy", "deny"),
        (ruled(deny="terraform destroy"), "terraform fmt destroy", "sandbox"),
        (ruled(deny="ls", host="ls"), "ls", "deny"),
        (ruled(ask="make deploy"), "make deploy", "ask"),
        (ruled(ask="make deploy"), "make deployment", "sandbox"),
        (ruled(ask="cat"), "cat README.md", "ask"),
        (ruled(sandbox="git log"), "ls; git --no-pager log", "sandbox"),
        (ruled(sandbox="psql"), "psql -c 'select 1'", "sandbox"),
        (ruled(sandbox="psql"), "psql x && git push", "ask"),
        (ruled(host="mytool show"), "timeout 9 mytool show x", "host"),
        (ruled(host="docker compose up"), "docker compose up -d", "host"),
        (ruled(host="./gradlew"), "./gradlew test", "host"),
        (ruled(host="mytool"), "./mytool", "sandbox"),
        (ruled(host="mytool"), "sh -c 'mytool; rm x'", "sandbox"),
        (ruled(host="mytool"), "mytool $(rm x)", "ask"),
        (ruled(host="mytool"), "mytool > ~/.bashrc", "ask"),
    ],
)
def test_the_users_rules_decide_by_prefix(shared, routing, command, verdict):
    assert shared.verdict(command, routing=routing) == verdict


def test_a_host_rule_does_not_carry_its_neighbours_out(shared):
    assert shared.route("mytool && rm x", routing=ruled(host="mytool")).command == f"mytool && {WRAP} 'rm x'"


def test_the_users_ask_rule_outranks_the_agents_allow_rule(shared):
    assert not shared.route("git push", routing=ruled(ask="git push"), allow=["git push"]).approved


def test_sandboxing_everything_leaves_nothing_to_the_host_unasked(shared):
    routing = {"sandbox_everything": True} | ruled(host="mytool")
    verdicts = [
        shared.verdict(command, routing=routing) for command in ("ls", "mytool", "docker ps", "git push")
    ]
    assert verdicts == ["sandbox", "sandbox", "ask", "ask"]


def test_the_agents_prompt_can_be_kept_for_sandboxed_commands(shared):
    routing = {"prompt_sandboxed": True}
    for command in ("make", "docker ps | make", "make && git push"):
        assert not shared.route(command, routing=routing, allow=["git push"]).approved
    assert shared.route("ls", routing=routing).approved


def test_direct_calls_meet_the_deny_rules_with_their_reason():
    config = overlay(Config(), {"rules": [{"prefix": "rm -rf", "verdict": "deny", "reason": "use trash"}]})
    check_denied("rm x; echo rm -rf", config)
    with pytest.raises(Refused, match="use trash"):
        check_denied("ls | xargs rm -rf", config)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"prefix": "git push", "match": ["git pull"]}, "does not match its example 'git pull'"),
        ({"prefix": "git", "not_match": ["sudo git log"]}, "matches its not_match example"),
        ({"prefix": " "}, "prefix must be"),
        ({"prefix": "a; b"}, "prefix must be"),
        ({"prefix": "git push:*"}, "prefix must be"),
        ({"prefx": "a"}, "nearest valid key"),
    ],
)
def test_a_wrong_rule_is_an_error_on_load(rule, message):
    with pytest.raises(ValueError, match=message):
        overlay(Config(), {"rules": [rule | {"verdict": "deny"}]})


@pytest.mark.parametrize(
    "routing",
    [{"enabled": False}, {"only": ["sh"]}, {"only_run_code": True}, ruled(host="x"), ruled(ask="x")],
)
def test_an_untrusted_project_cannot_loosen_routing(routing):
    with pytest.raises(schema.Loosens):
        overlay(overlay(Config(), {"only": ["ls"]}), routing, trusted=False)


def test_an_untrusted_project_can_tighten_routing():
    tighter = {"only": ["ls"], "sandbox_everything": True, "prompt_sandboxed": True} | ruled(
        deny="a", sandbox="b"
    )
    routing = overlay(overlay(Config(), ruled(host="c")), tighter, trusted=False).routing
    assert (routing.only, len(routing.rules), routing.sandbox_everything) == (("ls",), 3, True)
