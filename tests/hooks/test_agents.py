"""What holds for every agent's module, and that a new agent needs nothing else."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from sandgate.base import bootstrap
from sandgate.base.folders import PACKAGE, Folders
from sandgate.hooks.agents import AGENTS, identify
from sandgate.hooks.files import Site
from sandgate.hooks.process import AgentProcess
from sandgate.hooks.protocol import Answer, Caller, HookEvent
from sandgate.policy import control_files
from tests.hooks import acme
from tests.installer.conftest import SETTLED
from tests.installer.test_doctor import examine
from tests.installer.test_install import succeed

CALLER = Caller({}, Path("/project"), Path("/home"))


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
def test_an_agent_reads_its_own_sample_call_and_answers(agent):
    event = agent.read(agent.sample_call("make", CALLER.cwd, "one"), CALLER)
    assert (event.kind, event.command, event.cwd, event.conversation) == ("shell", "make", CALLER.cwd, "one")
    for answer in (Answer("deny", "a rule"), Answer("allow", command="routed")):
        assert agent.read_answer(agent.answer(event, answer)) == answer


@pytest.mark.parametrize(
    ("named", "payload", "process", "found"),
    [
        ("claude", {}, None, "claude"),
        ("claude", {"turn_id": "1"}, None, "codex"),
        ("claude", {"generation_id": "1"}, None, "codebuddy"),
        ("claude", {"timestamp": "1"}, None, "copilot"),
        ("claude", {"turn_id": "1", "timestamp": "1"}, None, "codex"),
        ("claude", {"turn_id": "1"}, "claude", "claude"),
        ("claude", {"cursor_version": "1", "generation_id": "1"}, "claude", "cursor"),
        ("gemini", {"cursor_version": "1"}, "codex", "gemini"),
    ],
)
def test_the_caller_of_a_shared_hook_is_identified(named, payload, process, found):
    caller = Caller({"COPILOT_CLI": "1"}, CALLER.cwd, CALLER.home, process and AgentProcess(process, 1, ()))
    assert identify(named, payload, caller) == found


@pytest.mark.parametrize("name", AGENTS)
def test_no_sandbox_may_change_an_agents_hook_or_rules_in_a_project(name):
    agent, project = AGENTS[name], CALLER.cwd
    site = Site(name, agent.folder({}, CALLER.home), project)
    written = agent.hook_files(site, Folders(*[CALLER.home] * 4))
    read = agent.sources(HookEvent("shell", cwd=project, project=project), CALLER)
    paths = [Path(file.path) for file in (*written, *read)]
    names = [str(path.relative_to(project)) for path in paths if path.is_relative_to(project)]
    assert names and [name for name in names if not control_files.is_settings(name)] == []


def test_the_agents_load_nothing_of_the_installers(world):
    script = "import sys, sandgate.hooks.agents; print(*sys.modules)"
    loaded = world.run(sys.executable, "-c", script).stdout.split()
    assert "sandgate.hooks.agents.codex" in loaded
    assert not {"sandgate.installer", "tomlkit", "click", "rich"} & set(loaded)


@pytest.mark.slow
@pytest.mark.sandbox
def test_one_module_and_one_line_add_an_agent(world):
    package = shutil.copytree(PACKAGE, world.root / "copy/sandgate")
    shutil.copy(acme.__file__, package / "hooks/agents")
    listing = package / "hooks/agents/__init__.py"
    text = listing.read_text().replace("agents import ", "agents import acme, ")
    listing.write_text(text.replace("Agent] = {\n", 'Agent] = {\n    "acme-2": acme,\n'))
    world.configure(SETTLED)
    settings = world.write(world.home / ".acme/acme.json", '{"theme": "dark"}')

    cli = bootstrap.command(sys.executable, str(package.parent), "sandgate.cli.main", site=True)
    result = world.run(*cli, "install", "--mcp")
    assert result.returncode == 0 and f"Acme: wrote {settings}" in result.stdout, result.stderr
    assert json.loads(settings.with_name("servers.json").read_text())["sandgate"]["args"] == ["mcp"]

    options = world.write(settings.with_name("options.json"), '{"hooks": false}')
    found = examine(world)
    assert any(line.startswith("acme-2: ") and "ran contained" in line for line in found["ok"])
    [failure] = found["failed"]
    assert f"hooks = false in {options}" in failure

    def ask(command):
        [hook] = json.loads(settings.read_text())["before"]
        call = json.dumps(acme.sample_call(command, world.project, "one"))
        return json.loads(world.run("sh", "-c", hook["command"], input=call).stdout)

    rules = world.write(settings.with_name("never.json"), '["make *"]')
    assert ask("make all")["may"] == "deny" and ask("pwd")["run"] is None
    assert "not a string" in ask(1)["why"]
    world.run("sh", "-c", ask("touch inside ../outside")["run"])
    assert (world.project / "inside").exists() and not (world.home / "outside").exists()
    assert world.send(acme.sample_call("make", world.project, "one"), "claude").stdout.startswith('{"may"')

    settings.write_text(settings.read_text().replace("dark", "light"))
    succeed(world, "uninstall")
    assert json.loads(settings.read_text()) == {"theme": "light"}
    assert set(settings.parent.iterdir()) == {settings, options, rules}
