import random
import subprocess

import pytest

from sandgate.grants import Grant
from tests.routing.scene import ORIGIN, WRAP, Scene

AT = f"at origin ({ORIGIN})"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """On `main`, with a branch `old` and a tag `v1`."""
    scene = Scene(tmp_path_factory.mktemp("home").resolve())
    script = "git -c user.name=a -c user.email=a@b commit -qm x --allow-empty; git branch old; git tag v1"
    subprocess.run(
        ["sh", "-ec", f"{script}; git pack-refs --all"], cwd=scene.project, env=scene.env, check=True
    )
    return scene


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("git push", f"push the branch main {AT}"),
        ("make && timeout 9 git -C src push -u origin HEAD 2>&1 | tail", f"push the branch main {AT}"),
        ("git push origin old v1", f"push the branch old, the tag v1 {AT}"),
        ("git push origin HEAD:refs/for/main", f"push refs/for/main {AT}"),
        ("git push -uf origin old", f"FORCE-push the branch old {AT}"),
        (
            "git push origin +old main :v1",
            f"DELETE the tag v1 and FORCE-push the branch old and push the branch main {AT}",
        ),
        ("git push -d origin gone", f"DELETE the branch or tag gone {AT}"),
        ("git push --follow-tags", f"push the branch main, any tag {AT}"),
        ("git push --all --prune", f"DELETE any branch and push any branch {AT}"),
        ("git push --mirror", f"DELETE every ref and FORCE-push every ref {AT}"),
        ("git push -o ci.skip", f"push the branch main {AT}, with the option ci.skip"),
        ("git switch -c new && git push origin HEAD", f"push the branch new {AT}"),
        ("git checkout old; git checkout README.md; git push", f"push the branch old {AT}"),
        ("git branch -M trunk && git push", f"push the branch trunk {AT}"),
        ("git tag v2 && git push origin v2", f"push the tag v2 {AT}"),
        ("git checkout - && git push", f"push any branch {AT}"),
        ('git push origin "fix/$N"', f"push every branch or tag fix/* {AT}"),
        ("for d in *; do (cd $d && git push); done", "push any branch at any of your remotes"),
        ("git submodule foreach git push", "push any branch at any of your remotes"),
        ("git subtree push --prefix docs origin pages", f"push the branch pages {AT}"),
        ("git push https://example.invalid/b main", "push the branch main at https://example.invalid/b"),
        ("git lfs push origin main", f"upload LFS objects {AT}"),
        ("git clone --depth 1 git@example.invalid:b", "read git@example.invalid:b with your ssh key"),
    ],
)
def test_the_prompt_names_what_will_be_done_and_all_of_it_runs_inside(project, command, effect):
    decision = project.route(command)
    assert (decision.verdict, decision.approved) == ("ask", False)
    assert decision.reason.endswith(f"would {effect}. It runs inside the sandbox")
    assert decision.command.startswith("/opt/sandbox_exec --routed s1 --grant ID -c")


@pytest.mark.parametrize(
    "command",
    [
        "git pull --rebase",
        "make && git fetch origin main:main",
        f"git ls-remote {ORIGIN}",
        "git submodule update --init --recursive",
        "git clone --filter blob:none https://example.invalid/a",
        "git archive HEAD:src",
        "git push --dry-run",
        "git push --help",
        "git push /tmp/scratch.git main",
        "git remote add fork git@example.invalid:b && git push fork",
    ],
)
def test_what_writes_no_remote_with_a_login_needs_no_prompt(project, command):
    assert project.route(command).command == f"{WRAP} '{command}'"


def test_allow_push_and_the_agents_rules_settle_only_plain_pushes_to_own_remotes(project):
    grants = (Grant("push", "ma*"),)
    assert project.verdict("git push", grants=grants) == "sandbox"
    for command in (
        "git push -f",
        "git push origin old",
        "git push --tags",
        "git push a@example.invalid:b main",
    ):
        assert project.verdict(command, grants=grants) == "ask", command
    assert project.verdict("git push", grants=grants, read_only=True) == "ask"
    assert project.route("git push -f", allow=["git push:*"]).approved
    assert not project.route("git push a@example.invalid:b main", allow=["git push:*"]).approved


def test_a_remote_that_a_sandbox_changed_is_granted_nothing(scene):
    scene.view.changed_remotes = ("origin",)
    assert scene.route("git push").command == f"{WRAP} 'git push'"


@pytest.mark.parametrize(
    "settings",
    [
        {"remote.origin.url": "codecommit::eu://app"},
        {"remote.origin.url": "git://example.invalid/app"},
        {"remote.origin.url": "/srv/app.git"},
        {"remote.origin.url": "https://example.invalid/a", "http.https://example.invalid.sslcert": "/c.pem"},
        {"remote.origin.url": ORIGIN, "remote.origin.receivepack": "/opt/receive"},
        None,
    ],
)
def test_what_the_gateway_cannot_carry_asks_for_the_host_and_no_rule_settles_it(scene, settings):
    scene.view.has_gateway, scene.view.settings = bool(settings), tuple((settings or {}).items())
    scene.view.changes = ("the hook .husky/pre-push",)
    for command in ("git push", "git pull", "git push $(./x)", "export A=1; git push"):
        decision = scene.route(command, allow=["git:*"])
        assert (decision.verdict, decision.approved, decision.command) == ("ask", False, None)
        assert "hooks run outside too, and a sandbox changed the hook .husky/pre-push" in decision.reason


def test_the_users_host_rule_holds_until_a_sandbox_changes_a_hook(scene):
    routing = {"rules": [{"prefix": "git push", "verdict": "host"}]}
    assert scene.verdict("git push", routing=routing) == "host"
    scene.view.changes = ("the hook .husky/pre-push",)
    assert scene.verdict("git push", routing=routing) == "ask"


def test_any_arguments_give_a_prompt_that_names_each_force_and_deletion(project):
    words = (
        "origin -f -d -o --repo -- tag : + +: HEAD a:b :a $X '*' {a,b} refs/ '' - --no-force --prune -C @ x:/"
    )
    chance = random.Random(3)
    for _ in range(300):
        verb = chance.choice(["push"] * 4 + ["fetch", "subtree push", "lfs push", "clone", "-C", "checkout"])
        arguments = " ".join(chance.choices(words.split(), k=chance.randint(0, 5)))
        decision = project.route(f"git {verb} {arguments}; git push")
        granted = {action for need in decision.needs for grant in need.grants for action in grant.also}
        assert all(word in decision.reason for word in ("FORCE", "DELETE") if word.lower() in granted)
        assert decision.verdict == "ask", (verb, arguments)
