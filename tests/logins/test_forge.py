"""The real gh, inside, against a stand-in forge. The cases for github.com open no socket."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sandgate.config import Config
from sandgate.grants import Grant
from sandgate.logins.forge import Forge
from sandgate.logins.service import Body, Credential, HttpRequest, Origin
from sandgate.policy import Policy
from sandgate.workspace.locate import Workspace
from tests.logins.forge_server import TOKEN, serving
from tests.world import TOOLS


@pytest.fixture
def forge(world):
    world.env["PATH"] += f":{(TOOLS / 'gh/bin').resolve()}"
    with serving(world) as server:
        login = f"{server.host}:\n  user: me\n  oauth_token: {TOKEN}\n"
        world.write(world.home / ".config/gh/hosts.yml", login, 0o600)
        world.write(world.home / ".config/gh/config.yml", 'version: "1"\n')
        world.env["GH_REPO"] = f"{server.host}/o/r"
        yield server


def run(world, command, permission, **fields):
    reply = world.hook(command, **fields)
    assert reply.permission == permission, reply.reason
    return world.run("bash", "-c", reply.command)


@pytest.mark.slow
@pytest.mark.sandbox
def test_reads_run_unasked_anywhere_in_a_command_and_the_token_stays_outside(world, forge):
    loop = "for n in $(gh pr list --json number -q '.[].number'); do "
    loop += "gh pr view $n --json title | jq -r .title; done"
    result = run(world, loop, "allow")
    assert result.stdout == "Fix it\n", result.stderr
    shown = run(world, "gh api user; env; cat ~/.config/gh/*", "allow").stdout
    assert '"echo": "token ***' in shown and TOKEN not in shown
    assert {login for *_, login in forge.seen} == {f"token {TOKEN}"} and not forge.writes
    assert f"read at {forge.host}" in world.sandgate("log").stdout
    assert world.run("grep", "-rlF", "-D", "skip", TOKEN, world.folders.state).stdout == ""

    with serving(world) as storage:
        forge.redirects["/api/v3/logs"] = f"https://files.{storage.host}/signed?key=1"
        through_proxy = (
            f"unset NO_PROXY no_proxy; gh api logs; curl -s https://files.{storage.host}/signed?key=2"
        )
        result = run(world, through_proxy, "allow")
        assert result.stdout.count("the log") == 1, result
        assert storage.seen == [("GET", "/signed?key=1", "")]


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_write_asks_and_gets_that_kind_alone_while_its_command_runs(world, forge):
    world.write(world.project / "merge.sh", "#!/bin/sh\ngh pr merge 1 --merge\n", 0o755)
    create = "gh pr create -t Fix -b 'a body' -H topic -B main"
    assert "would open a pull request on the forge" in world.hook(create).reason
    result = run(world, f"{create}; ./merge.sh; echo $GH_ENTERPRISE_TOKEN >kept", "ask")
    assert "/pull/1" in result.stdout and "not allowed to run the mutation mergePullRequest" in result.stderr
    assert forge.writes == ["createPullRequest"]

    later = f"curl -s -H @- https://{forge.host}/api/v3/user <<E\nAuthorization: token $(cat kept)\nE"
    world.write(world.project / "later.sh", later)
    assert "has ended" in run(world, "gh pr list >/dev/null; sh later.sh", "allow").stdout

    assert "sandgate with forge -c ./merge.sh" in run(world, "./merge.sh", "allow").stderr
    assert run(world, "sandgate with forge -c ./merge.sh", "ask").returncode == 0
    result = run(world, "gh issue close 2 -c Done && gh api repos/{owner}/{repo}/labels -f name=x", "ask")
    assert result.returncode == 0, result.stderr
    assert forge.writes[1:] == [
        "mergePullRequest",
        "addComment",
        "closeIssue",
        "POST /api/v3/repos/o/r/labels",
    ]


@dataclass(eq=False)
class Caller:
    policy: Policy
    grants: tuple
    env: dict = field(default_factory=dict)
    text: str = ""
    cwd: Path = Path("/")


@pytest.fixture
def passes(world):
    """Whether a request to api.github.com would get the token, given a command with these grants."""
    gh = world.write(world.root / "bin/gh", f"#!/bin/sh\necho {TOKEN}\n", 0o755)
    env = {"GH_TOKEN": "set", "PATH": str(gh.parent)}
    policy = Policy("s", Workspace(world.project), world.folders, Config(), env)

    def check(method, target, body=b"", *names, **headers):
        command = Caller(policy, tuple(Grant("forge", name) for name in ("read", *names)))
        service = Forge([command])
        service.prepare(command)
        headers["authorization"] = f"token {command.env['GH_TOKEN']}"
        origin = Origin("https", "api.github.com", 443)
        answer = service.decide(HttpRequest(origin, method, target, headers, Body([body]), lambda: [command]))
        assert isinstance(answer, Credential) or answer.status == 403
        return isinstance(answer, Credential)

    return check


def query(text, **more):
    return json.dumps({"query": text, **more}).encode()


def test_a_mutation_does_not_pass_as_a_query(passes):
    assert passes("POST", "/graphql", query('query mutation { a(b: "mutation { x }") } # mutation { y }'))
    for body in (
        query("mutation PullRequestList { deleteIssue }"),
        query("query A { a } mutation B { deleteIssue }", operationName="B"),
        query("#\rmutation { deleteIssue }\n{ a }"),
        query("subscription { a }"),
        query("{ repository { tempCloneToken } }"),
        query("{ a }", extensions={"persistedQuery": {}}),
        query("{" + "a {" * 5000),
        query("{ a }" + " " * (1 << 20)),
        b'{"query": "mutation { deleteIssue }", "query": "{ a }"}',
        b"[%b]" % query("{ a }"),
        b"query=mutation{deleteIssue}",
        b"[" * 100_000,
    ):
        assert not passes("POST", "/graphql", body), body[:80]
    assert not passes("GET", "/graphql?query=mutation%7BdeleteIssue%7D")
    assert not passes("POST", "/graphql?query=mutation%7BdeleteIssue%7D", query("{ a }"))
    assert not passes("POST", "/graphql", query("{ a }"), **{"content-encoding": "gzip"})


def test_one_kind_of_write_allows_no_other(passes):
    opening = "open a pull request"
    assert passes("POST", "/graphql", query("mutation { createPullRequest { a } }"), opening)
    for text in (
        "mutation { createPullRequest: mergePullRequest { a } }",
        "mutation { createPullRequest { a } ... on Mutation { mergePullRequest } }",
        "mutation { ...F } fragment F on Mutation { ...F ...G } fragment G on Mutation { mergePullRequest }",
    ):
        assert not passes("POST", "/graphql", query(text), opening), text
    assert passes("DELETE", "/repos/o/r/git/refs/heads/a%2Fb", b"", "delete a branch")
    for target in ("/repos/o/r", "/repos/o/r/git/refs/tags/v1", "/repos/o/r/git/refs/heads/%2e%2e/tags/v1"):
        assert not passes("DELETE", target, b"", "delete a branch")
    assert not passes("POST", "/repos/o/r/releases?_method=DELETE", b"", "create a release")


def test_a_read_that_returns_a_credential_is_a_write(passes):
    assert passes("GET", "/repos/o/r/contents/hooks/a.py?ref=main") and passes("GET", "/")
    for target in (
        "/repos/o/r/hooks",
        "/repos/o/r/%48ooks/",
        "/repos/o/r//hooks",
        "/orgs/o/secret-scanning/alerts",
    ):
        assert not passes("GET", target), target
    assert passes("GET", "/repos/o/r/hooks", b"", "send GET repos/*/*/hooks")
    assert not passes("GET", "/user", upgrade="websocket")


def test_any_request_gets_an_answer_and_no_mutation_slips_through(passes):
    chance = random.Random(1)
    pieces = [
        "{",
        "}",
        "{ a }",
        '"',
        '"""',
        "\\",
        "#",
        "\n",
        "\r",
        "...F",
        "fragment F on M ",
        "(a:",
        ")",
        "\ud800",
    ]
    for _ in range(300):
        noise = "".join(chance.choices(pieces, k=chance.randint(0, 6)))
        assert not passes("POST", "/graphql", query(f"mutation {{ deleteIssue }} {noise}"))
        target = "/" + "".join(chance.choices(["a", "/", "%", "%2f", "..", "?", "graphql", "%00", "*"], k=6))
        assert not passes("DELETE", target, chance.randbytes(8))
