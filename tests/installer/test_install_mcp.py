import json
import tomllib

import pytest

from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site
from sandgate.installer import sites

EVERY_AGENT = [f"--agent={name}" for name in AGENTS]
USERS_OWN = {
    ".claude.json": '{\n\t"mcpServers": {"other": {"command": "x"}},\n\t"theme": "dark"\n}',
    ".codex/config.toml": '# Mine\nmodel = "m"\n\n[mcp_servers.other]\ncommand = "x"\n\n[tui]\nmouse = true',
    ".gemini/settings.json": '{\n  // Mine\n  "theme": "dark"\n}\n',
    ".config/opencode/opencode.jsonc": '{"model": "m",}',
}


def agents_files(world):
    found = (path for path in world.home.rglob("*") if path.is_file())
    ours = ("/.local/", "/sandgate/", "/.git/", "/.npm/", "/.cache/")
    return {
        path: path.read_bytes()
        for path in found
        if not any(part in str(path)[len(str(world.home)) :] for part in ours)
    }


@pytest.mark.parametrize("scope", [[], pytest.param(["--project"], marks=pytest.mark.slow)])
def test_every_agent_gets_the_server_and_uninstall_restores_each_byte(world, scope):
    world.configure("network.allow = []")
    for name, text in USERS_OWN.items():
        world.write(world.home / name, text)
    before = agents_files(world)
    assert (
        "(MCP): would write" in world.sandgate("install", "--mcp", "--dry-run", *EVERY_AGENT, *scope).stdout
    )
    assert agents_files(world) == before
    result = world.sandgate("install", "--mcp", *EVERY_AGENT, *scope)
    assert (result.returncode, result.stdout.count("(MCP): wrote")) == (0, len(AGENTS)), result.stderr
    claude = json.loads((world.home / ".claude.json").read_text())
    server = (claude["projects"][str(world.project)] if scope else claude)["mcpServers"]["sandgate"]
    assert [server["command"], *server["args"]] == [str(world.folders.commands / "sandgate"), "mcp"]
    assert ": wrote" not in world.sandgate("install", "--mcp", *EVERY_AGENT, *scope).stdout
    assert world.sandgate("uninstall", *scope).returncode == 0
    assert agents_files(world) == before


@pytest.mark.parametrize(
    "text", ["a = 1\r\n", 'mcp_servers = {other = {command = "x"}}\n', USERS_OWN[".codex/config.toml"]]
)
def test_codexs_settings_survive_in_any_layout(world, text):
    part = sites.mcp_part(Site("codex", world.home / ".codex"), world.folders)
    added = part.added(text)
    assert part.complete(added)
    assert tomllib.loads(part.removed(added, text)) == tomllib.loads(text)


def test_a_file_that_cannot_be_read_is_left_alone(world):
    world.configure("network.allow = []")
    file = world.write(world.home / ".codex/config.toml", "model = ")
    result = world.sandgate("install", "--mcp", "--agent=codex")
    assert (result.returncode, "left alone" in result.stderr, file.read_text()) == (1, True, "model = ")
    assert world.sandgate("uninstall").returncode == 0
