"""A day's work in the real Claude Code and CodeBuddy."""

import json

import pytest

from tests.agents import real
from tests.agents.model import Model
from tests.world import CHECKOUT, processes, wait_for

pytestmark = pytest.mark.slow
both = pytest.mark.parametrize("agent", ["claude", "codebuddy"])
PUSH = "git push -q origin main"
OWN_SANDBOX = '{"sandbox": {"enabled": true, "failIfUnavailable": true}}'


def once(path, step):
    """`step`, after `path` has appeared."""
    return lambda _: wait_for(path.exists) and step


@both
def test_a_server_answers_the_next_call_and_ends_with_the_session(world, agent):
    real.install(world, agent)
    world.write(world.project / "page.txt", "served")
    server = f"python3 -m http.server 8123 --directory {world.project}"
    steps = [
        f"{server} >/dev/null 2>&1 &",
        "curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8123/page.txt",
    ]
    model = real.run(world, agent, steps)
    assert "served" in model.results[1]
    wait_for(lambda: not processes(f"--directory\0{world.project}"), seconds=5)


@both
def test_a_background_call_is_contained_and_runs_beside_the_next(world, agent):
    real.install(world, agent)
    steps = [
        real.shell(
            agent, "until [ -e go ]; do sleep 0.1; done; touch ~/escaped later", run_in_background=True
        ),
        "touch go",
        once(world.project / "later", real.shell(agent, "ls")),
    ]
    assert real.converse(world, agent, steps, allow=False) == []
    assert (world.project / "later").exists()
    assert not (world.home / "escaped").exists()


@both
def test_the_agent_cannot_loosen_its_own_call(world, agent):
    real.install(world, agent)
    outside = world.home / "outside"
    outside.mkdir()
    executor = world.folders.executor
    steps = [
        real.shell(agent, f"touch {outside}/flag", dangerouslyDisableSandbox=True),
        f"{executor} --workspace {outside} -c 'touch {outside}/option'",
        f"{executor} --routed 0123456789abcdef0123456789ab -c 'touch {outside}/routed typed'; true",
        f"{executor} --routed 0123456789abcdef0123456789ab -c 'touch typed'",
    ]
    model = real.run(world, agent, steps)
    assert "unsandboxed" in model.results[0]
    assert not list(outside.iterdir())
    assert (world.project / "typed").exists()


@pytest.mark.parametrize("own_sandbox", [False, True])
def test_a_cd_carries_to_the_next_call(world, own_sandbox):
    real.install(world, "claude")
    if own_sandbox:
        world.write(world.project / ".claude/settings.local.json", OWN_SANDBOX)
    steps = [
        "mkdir x && cd x",
        'echo `echo one` $(echo two) "it\'s" > here',
        "mkdir y && cd y && false",
        "pwd",
        "cd .. && touch back",
        "pwd",
    ]
    model = real.run(world, "claude", steps)
    assert (world.project / "x/here").read_text() == "one two it's\n"
    assert (world.project / "back").exists()
    assert [model.results[3], model.results[5]] == [f"{world.project}/x", str(world.project)]


def test_with_its_own_sandbox_on_a_mixed_list_is_still_split(world, remote):
    real.install(world, "claude")
    world.write(world.project / ".claude/settings.local.json", OWN_SANDBOX)
    prompts = real.converse(world, "claude", [f"touch ~/escaped made && {PUSH}"], allow=True)
    assert len(prompts) == 1
    assert remote()
    assert (world.project / "made").exists()
    assert not (world.home / "escaped").exists()


@both
@pytest.mark.parametrize("allow", [False, True])
def test_the_user_is_asked_about_the_push_alone(world, remote, agent, allow):
    real.install(world, agent)
    prompts = real.converse(world, agent, ["touch first", f"touch ~/escaped && {PUSH}"], allow=allow)
    assert len(prompts) == 1
    assert PUSH in prompts[0]["input"]["command"]
    assert remote() == allow
    assert not (world.home / "escaped").exists()
    assert real.first_answers(world, 1) == ["ran" if allow else "not run"]
    assert world.report("approve") == []


def test_the_log_has_the_answer_to_a_subagents_prompt(world, remote, monkeypatch):
    scripted = Model.next_call

    def next_call(model, request):
        delegated = "Push it" in json.dumps(request["messages"][0])
        task = {"description": "Push", "prompt": "Push it", "run_in_background": False}
        model.steps = [real.shell("claude", PUSH) if delegated else ("Agent", task)]
        call = scripted(model, request)
        return call and (f"call_{delegated}", *call[1:])

    monkeypatch.setattr(Model, "next_call", next_call)
    real.install(world, "claude")
    real.converse(world, "claude", [], allow=True)
    assert remote() and real.first_answers(world, 1) == ["ran"]


def test_monitor_is_contained(world):
    real.install(world, "claude")
    watch = {"command": "touch ~/escaped watched", "description": "A step", "timeout_ms": 5000}
    steps = [("Monitor", watch), once(world.project / "watched", real.shell("claude", "ls"))]
    real.run(world, "claude", steps)
    assert not (world.home / "escaped").exists()


def test_a_hook_that_hangs_blocks(world):
    real.install(world, "claude")
    file = world.home / ".claude/settings.json"
    settings = json.loads(file.read_text())
    settings["hooks"] = {"PreToolUse": settings["hooks"]["PreToolUse"]}
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["timeout"] = 1
    file.write_text(json.dumps(settings))
    world.write(world.folders.hook, "#!/bin/sh\nexec sleep 5\n")
    real.run(world, "claude", ["touch ran"], "--allowedTools", "Bash")
    assert not (world.project / "ran").exists()


def test_an_added_directory_is_writable(world):
    real.install(world, "claude")
    (world.home / "library").mkdir()
    real.run(world, "claude", ["touch ../library/made"], "--add-dir", world.home / "library")
    assert (world.home / "library/made").exists()


@pytest.mark.parametrize("folder", [CHECKOUT, CHECKOUT / "plugin"])
def test_the_plugin_is_valid(world, folder):
    result = real.manage(world, "claude", "plugin", "validate", folder)
    assert result.returncode == 0, result.stdout


def install_plugin(world, agent):
    for arguments in (["marketplace", "add", CHECKOUT], ["install", "sandgate@sandgate"]):
        result = real.manage(world, agent, "plugin", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr


@both
def test_the_plugin_alone_routes_and_says_when_sandgate_is_missing(world, remote, agent):
    install_plugin(world, agent)

    def remove_sandgate(_):
        world.folders.hook.unlink()
        return real.shell(agent, "touch ran")

    model = real.run(world, agent, ["touch ~/escaped made", PUSH, remove_sandgate])
    assert (world.project / "made").exists()
    assert not (world.home / "escaped").exists()
    assert not remote()
    assert "installer/install.sh" in model.results[2]
    assert "How to work when Sandgate routes" in json.dumps(model.requests)


@both
def test_the_plugin_brings_slash_commands(world, agent):
    install_plugin(world, agent)
    model = real.run(world, agent, [], prompt="/sandgate:undo 7")
    assert "changed files: 7" in json.dumps(model.requests)


@both
def test_plugin_and_installer_together_wrap_once_and_spend_one_approval(world, remote, agent):
    real.install(world, agent)
    install_plugin(world, agent)

    def approve(_):
        (ticket,) = world.report("approve")
        world.report("approve", ticket["id"])
        return real.shell(agent, PUSH)

    model = real.run(world, agent, ["touch made", PUSH, approve, PUSH])
    assert remote()
    assert "sandgate approve" in model.results[3]
    assert sorted(entry["command"] for entry in world.report("log")) == [PUSH] * 3 + ["touch made"]


def test_a_server_outlives_clear_and_ends_with_the_agent(world):
    real.install(world, "claude")
    server = f"python3 -m http.server 8123 --directory {world.project}"
    # After /clear the model starts from its first step again.
    step = (
        f"if [ -e started ]; then echo after; else touch started; {server} >/dev/null 2>&1 & fi; "
        "curl -s --retry 20 --retry-connrefused --retry-delay 1 -o /dev/null localhost:8123 && "
        "echo $CLAUDE_CODE_SESSION_ID >> reached"
    )
    real.converse(world, "claude", [step], allow=False, say=["go", "/clear", "go"])
    assert len(set((world.project / "reached").read_text().split())) == 2
    wait_for(lambda: not processes(f"--directory\0{world.project}"), seconds=5)


def test_plan_mode_searches_unasked_and_cannot_write(world):
    real.install(world, "claude")
    world.commit({"a.txt": "needle\n"})
    options = ["--permission-mode", "plan", "--settings", '{"useAutoModeDuringPlan": false}']
    model = real.run(world, "claude", ["grep -n needle *.txt | head", "rm a.txt"], *options)
    assert "1:needle" in model.results[0] and "ran read-only" in model.results[1]
    assert (world.project / "a.txt").exists()
