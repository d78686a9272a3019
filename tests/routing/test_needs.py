import pytest

from sandgate.grants import forge
from sandgate.routing import rewrite


def granted(decision):
    return [grant.name for need in decision.needs for grant in need.grants if grant.name != forge.READ]


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("gh pr diff 7 | patch -p1", []),
        ('for n in 1 2; do echo "$(gh -R a/b pr view $n)"; done >out', []),
        ("gh run list -w ci.yml", []),
        ("gh api -X GET search/issues -f q=x", []),
        ("gh api graphql -f query='query($n: ID!) { node(id: $n) { id } } # mutation'", []),
        ("gh pr create -t Fix -b '-d is gone'", ["open a pull request"]),
        ("gh pr create -f --label=bug", ["open a pull request", "edit pull requests"]),
        ("gh pr merge 3 -sd", ["merge a pull request", "delete a branch"]),
        (
            "gh api repos/{owner}/{repo}/issues/$N/comments -fbody=x",
            ["send POST repos/*/*/issues/**/comments"],
        ),
        ("gh api --method=DELETE /repos/a/b", ["send DELETE repos/a/b"]),
        ("gh api -X DELETE repos/a/b/labels/to%20do", ["send DELETE repos/a/b/labels/to do"]),
        ("gh api repos/a/b/hooks", ["send GET repos/a/b/hooks"]),
        ("gh api graphql -f query='mutation { a: addStar { b } }'", ["run the mutation addStar"]),
        ('gh api graphql -f query="mutation { $FIELD }"', ["*"]),
    ],
)
def test_gh_runs_inside_and_asks_only_for_its_writes(shared, command, names):
    decision = shared.route(command)
    assert (decision.verdict, granted(decision)) == ("ask" if names else "sandbox", names)
    assert " --grant " in decision.command and rewrite.unwrap(decision.command) == command


@pytest.mark.parametrize(
    "command",
    [
        "gh auth token",
        "gh auth status -t",
        "gh pr view -w",
        "gh secret set X",
        "gh my-alias",
        "GH_TOKEN=$T gh status",
    ],
)
def test_what_gh_cannot_do_inside_asks_for_the_host(shared, command):
    decision = shared.route(command, allow=["gh:*", "gh auth:*"])
    assert (decision.verdict, decision.command, decision.needs, decision.approved) == ("ask", None, (), False)


@pytest.mark.parametrize(
    ("gateway", "gh", "network"), [(False, True, {}), (True, False, {}), (True, True, {"mode": "off"})]
)
def test_where_gh_cannot_work_inside_it_reads_on_the_host_and_asks_for_the_rest(scene, gateway, gh, network):
    scene.view.has_gateway, scene.view.has_gh = gateway, gh
    assert scene.verdict("gh pr list", network=network) == "host"
    split = scene.route("gh pr diff 7 | patch -p1", network=network)
    assert split.verdict == "sandbox" and split.command.startswith("gh pr diff 7 | ")
    assert scene.verdict("gh api repos/a/b/branches/a%2Fb -q .name", network=network) == "host"
    secret = [f"gh api 'repos/a/b/{end}'" for end in ("hooks", "%68ooks#x", "x/../hooks", "{branch}")]
    secret.append("gh api graphql -f query='{ repository { tempCloneToken } }'")
    for command in ("gh pr merge 7", "gh pr view $N", "gh pr list -q env", *secret):
        decision = scene.route(command, network=network)
        assert (decision.verdict, decision.needs) == ("ask", ())


def test_rules_settle_a_write_or_keep_the_login_away(shared):
    assert shared.route("gh pr create -f", allow=["gh pr create:*"]).approved
    assert not shared.route("gh pr create -f && gh pr merge", allow=["gh pr create:*"]).approved
    assert not shared.route("gh pr create -f", allow=["gh:*"], read_only=True).approved
    assert not shared.route("sandgate with forge -c make", allow=["sandgate:*"]).approved
    assert not shared.route("gh pr list", routing={"rules": [{"prefix": "gh", "verdict": "sandbox"}]}).needs


def test_a_prompt_shows_quotes_as_they_were_typed(shared):
    command = "gh pr create -b \"$(cat <<'EOF'\nIt's `done` \\\nEOF\n)\""
    shown = shared.route(command, attended=True).command
    assert "<<'EOF'\nIt's" in shown and rewrite.unwrap(shown) == command


def test_npm_publish_runs_inside_only_with_the_users_own_token(scene):
    scene.write("package.json", '{"name": "lib"}')
    for command, names in {
        "npm publish --tag next": ["lib"],
        "pnpm -r publish": ["*"],
        "npm unpublish": [],
    }.items():
        assert granted(scene.route(command, has_npm_login=lambda: True)) == names
    assert "outside the sandbox" in scene.route("npm publish").reason


@pytest.mark.parametrize(
    ("arguments", "settled"),
    [
        ("repos/a/b/issues -f title=x", True),
        ("repos/a/b/issues -X $METHOD", False),
        ("repos/a/b/issues$X -X DELETE", False),
        ("'repos/a/b/issues/**' -X DELETE", False),
    ],
)
def test_an_allow_rule_settles_no_forge_grant_that_is_wider_than_the_call(shared, arguments, settled):
    decision = shared.route(f"gh api {arguments}; ./script", allow=["gh api repos/a/b/issues*"])
    assert (decision.verdict, decision.approved, bool(decision.outside)) == ("ask", settled, settled)


def test_a_prompt_says_when_its_yes_lets_a_read_only_call_write(shared):
    decision = shared.route("git push && rm -r src", read_only=True)
    assert "--read-only" not in decision.command and "can change the workspace" in decision.reason
    assert "can change the workspace" not in shared.route("git push").reason
