"""Each release's launchers, hook lines and install records, with today's package behind them."""

import json
import re
import sys

import pytest
from packaging.version import Version

from sandgate import __version__
from tests import payloads
from tests.compatibility import scenarios
from tests.compatibility.scenarios import succeed
from tests.world import CHECKOUT

pytestmark = pytest.mark.sandbox
HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codebuddy": ".codebuddy/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "copilot": ".copilot/hooks/sandgate.json",
    "cursor": ".cursor/hooks.json",
}
OPENCODE = ".config/opencode/plugins/sandgate.js"


def hook_lines(file):
    strings = re.findall(r'"(?:[^"\\]|\\.)*"', file.read_text())
    return {json.loads(string) for string in strings if "sandgate-hook " in string}


def agents_files(world):
    files = (path.relative_to(world.home) for path in world.home.rglob("*") if path.is_file())
    return {
        str(path): (world.home / path).read_text()
        for path in files
        if not {".local", ".git", ".gitconfig", "sandgate"} & set(path.parts)
    }


def test_hook_lines_and_launchers_route_and_run_a_command(upgraded):
    world = upgraded(scenarios.install)
    (elsewhere := world.home / "elsewhere").mkdir()
    places = [(agent, world.home / name, elsewhere) for agent, name in HOOK_FILES.items()]
    places += [("claude", file, world.project) for file in (world.project / ".claude").iterdir()]
    assert len(places) > len(HOOK_FILES)
    for agent, file, cwd in places:
        payload = json.dumps(payloads.shell_call(agent, "touch made", cwd, session=cwd.name))
        results = [world.run("sh", "-c", line, input=payload, cwd=cwd) for line in hook_lines(file)]
        replies = [payloads.Reply("touch made", succeed(result)) for result in results]
        assert "sandbox" in [reply.verdict for reply in replies], file
    routed = next(reply for reply in replies if reply.verdict == "sandbox")
    succeed(world.run("bash", "-c", routed.command))
    assert (world.project / "made").exists()
    assert world.report("status")["daemon"]["version"] == __version__


@pytest.mark.slow
def test_the_opencode_plugin_routes_a_command(upgraded):
    world = upgraded(scenarios.install)
    plugin = world.write(world.root / "plugin.mjs", (world.home / OPENCODE).read_text())
    program = f"""
        import {{ Sandgate }} from {json.dumps(str(plugin))};
        const hooks = await Sandgate({{ directory: process.cwd() }});
        const args = {{ command: "touch made" }};
        await hooks["tool.execute.before"]({{ tool: "bash", sessionID: "one", callID: "1" }}, {{ args }});
        console.log(args.command);
    """
    routed = succeed(world.run("node", "--input-type=module", "-e", program)).stdout
    assert " --routed " in routed
    succeed(world.run("bash", "-c", routed))
    assert (world.project / "made").exists()


@pytest.mark.parametrize("installs_again", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_uninstall_brings_back_the_users_settings(upgraded, installs_again):
    world = upgraded(scenarios.install)
    assert {*HOOK_FILES.values(), OPENCODE} < agents_files(world).keys()
    if installs_again:
        succeed(world.sandgate("install", "--mcp"))
    succeed(world.sandgate("uninstall", "--all", cwd=world.home))
    assert agents_files(world) == scenarios.OWN_SETTINGS
    backups = {file.read_text() for file in (world.folders.state / "backups").iterdir()}
    assert backups >= set(scenarios.OWN_SETTINGS.values())
    assert not world.folders.executor.exists() and not world.folders.hook.exists()


@pytest.mark.slow
def test_installing_again_adds_the_entries_that_are_new(upgraded):
    world = upgraded(scenarios.install)
    succeed(world.sandgate("install"))
    files = agents_files(world)
    copilot, codex = (json.loads(files[HOOK_FILES[name]])["hooks"] for name in ("copilot", "codex"))
    assert ["--first" in entry["bash"] for entry in copilot["preToolUse"]] == [True, False, False]
    assert [entry["matcher"] for entry in codex["PreToolUse"]].count("Bash") == 1
    assert len(codex["PermissionRequest"]) == 1
    assert "export default" in files[OPENCODE]


def test_todays_client_replaces_a_running_daemon_of_the_release(world, release):
    assert Version(__version__) > Version(release.name), "raise the version after a release"
    # Today's package under the release's number: the daemon takes its version from where it is loaded.
    (package := world.root / "older/sandgate").mkdir(parents=True)
    for entry in (CHECKOUT / "sandgate").iterdir():
        if entry.name not in ("__init__.py", "__pycache__"):
            (package / entry.name).symlink_to(entry)
    world.write(package / "__init__.py", f"__version__ = {release.name!r}\n")
    start = "import sys; sys.path.insert(0, sys.argv.pop(1)); from sandgate.{} import main; main()"
    succeed(world.run(sys.executable, "-Ic", start.format("sandbox_exec"), package.parent, "--version"))
    status = world.run(sys.executable, "-Ic", start.format("cli.main"), package.parent, "status", "--json")
    old = json.loads(succeed(status).stdout)["daemon"]
    assert old["version"] == release.name
    new = world.report("status")["daemon"]
    assert (new["version"], new["pid"] != old["pid"]) == (__version__, True)
