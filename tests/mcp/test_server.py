"""The server as a real process, driven by the SDK's client, the MCP inspector and real agents."""

import base64
import contextlib
import json
import os
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from sandgate.workspace import journal
from tests.agents import real
from tests.world import CHECKOUT, TOOLS, processes

pytestmark = [pytest.mark.sandbox, pytest.mark.anyio]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextlib.asynccontextmanager
async def connected(world, *argv, cwd=None):
    """Yields the client and a function that calls a tool by its short name."""
    command, *arguments = map(str, argv or (world.folders.commands / "sandgate", "mcp"))
    server = StdioServerParameters(command=command, args=arguments, env=world.env, cwd=cwd or world.project)
    async with Client(server) as client:

        async def call(tool, /, **arguments):
            return await client.call_tool(f"sandbox_{tool}", arguments)

        yield client, call


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.02)


async def test_tools_are_described_and_failures_keep_status_and_streams(world):
    world.configure("[mcp]\ntimeout_seconds = 20\nmax_timeout_seconds = 20")
    async with connected(world) as (client, call):
        tools = {tool.name.removeprefix("sandbox_"): tool for tool in (await client.list_tools()).tools}
        assert all(tool.description and tool.output_schema["properties"] for tool in tools.values())
        readers = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
        assert readers == {"read_file", "list_files", "list_turns", "poll_job"}
        others = {"run_command", "run_code", "write_file", "reset", "undo", "rewind", "start_job", "stop_job"}
        assert tools.keys() - readers == others

        failed = await call("run_command", command="cat; echo $A >&2; exit 3", stdin="in", env={"A": "a"})
        assert failed.is_error and failed.content[0].text == "in\n[stderr]\na\n[exit status 3]"
        assert failed.structured_content == {
            "state": "completed",
            "status": 3,
            "stdout": "in",
            "stderr": "a\n",
        }
        long = (await call("run_command", command="seq 100000", timeout=1e9)).structured_content
        assert len(long["stdout"]) < 17_000 and "cut to 20 seconds" in long["notes"][0]
        middle = await call("run_command", command=f"sed -n 50000p {long['stdout_file']}")
        assert middle.structured_content["stdout"] == "50000\n"

        world.configure("[mcp]\ntimeout_seconds = 0.3\n[[routing.rules]]\nprefix = 'rm'\nverdict = 'deny'")
        assert (await call("run_command", command="sleep 60")).structured_content["state"] == "timed_out"
        for tool in ("run_command", "start_job"):
            refused = await call(tool, command="rm -f x")
            assert refused.is_error and "deny rule" in refused.content[0].text
        world.configure("[mcp")
        assert "config.toml" in (await call("run_command", command="true")).content[0].text


@pytest.mark.slow
async def test_calls_overlap_report_progress_and_end_when_cancelled(world):
    marker, heard = f"{world.root.name}-child", []

    async def hear(progress, total, message):
        heard.append(message)

    async with connected(world) as (client, call):
        await call("run_code", code="import time; kept = 1")
        async with anyio.create_task_group() as calls:
            command = {"command": f"echo working; sh -c 'sleep 60; :' {marker}"}
            calls.start_soon(lambda: client.call_tool("sandbox_run_command", command, progress_callback=hear))
            calls.start_soon(lambda: call("run_code", code="open('begun', 'w').close(); time.sleep(60)"))
            await until(lambda: "working" in heard and (world.project / "begun").exists())
            calls.cancel_scope.cancel()
        await until(lambda: not processes(marker))
        assert (await call("run_code", code="kept", timeout=20)).structured_content["stdout"] == "1\n"

        job = (await call("start_job", command=f"echo one; sh -c 'sleep 60; :' {marker}")).structured_content
        polled = (await call("poll_job", job_id=job["job_id"], wait=0.5)).structured_content
        assert (polled["state"], polled["status"], polled["stdout"]) == ("running", None, "one\n")
        stopped = await call("stop_job", job_id=job["job_id"])
        assert (stopped.is_error, stopped.structured_content["state"]) == (False, "stopped")
        assert "no job" in (await call("poll_job", job_id="other")).content[0].text
        await call("start_job", command=f"sh -c 'sleep 60; :' {marker}")
        await until(lambda: processes(marker))
    await until(lambda: not processes(marker))


async def test_files_undo_and_reset_from_a_checkout_with_a_named_session(world):
    argv = (sys.executable, CHECKOUT / "mcp_server.py", "--workspace", world.project, "--session", "mine")
    async with connected(world, *argv, cwd=world.home) as (_, call):
        text, image = "€" * 20_000, b"\x89PNG\r\n" + os.urandom(100_000)
        await call("write_file", path="sub/text", content=text)
        first = (await call("read_file", path="sub/text")).structured_content
        rest = (await call("read_file", path="sub/text", offset=first["next_offset"])).structured_content
        assert (first["content"] + rest["content"], "next_offset" in rest) == (text, False)
        await call("write_file", path="a.png", content=base64.b64encode(image).decode(), encoding="base64")
        read = await call("read_file", path="a.png")
        assert base64.b64decode(read.structured_content["content"]) == image
        assert read.content[1].mime_type == "image/png"
        assert (await call("write_file", path="a.png", content="?", encoding="base64")).is_error
        assert "No such file" in (await call("read_file", path="missing")).content[0].text
        listing = (await call("list_files", depth=2, limit=3)).structured_content
        assert ([entry["path"] for entry in listing["entries"]], listing["truncated"]) == (
            [".git", "a.png", "sub"],
            True,
        )

        removal = (await call("run_code", code="import shutil; shutil.rmtree('sub')")).structured_content
        undone = (await call("undo")).structured_content
        assert undone["id"] == removal["undo_id"] and (world.project / "sub/text").read_text() == text
        written = (await call("write_file", path="b", content="agent")).structured_content
        world.write(world.project / "b", "the user's")
        assert (await call("undo", id=written["undo_id"], force=True)).is_error
        assert (world.project / "b").read_text() == "the user's"

        assert world.exec("--session", "mine", "--code", "shutil.__name__").stdout == "'shutil'\n"
        await call("reset")
        assert "NameError" in (await call("run_code", code="shutil")).structured_content["stderr"]


@pytest.mark.slow
async def test_a_binary_file_of_100_mib_goes_in_and_comes_out(world):
    data = os.urandom(100 << 20)
    content = base64.b64encode(data).decode()
    async with connected(world) as (_, call):
        assert not (await call("write_file", path="large", content=content, encoding="base64")).is_error
        same = (await call("read_file", path="large")).structured_content["content"] == content
    assert same and (world.project / "large").read_bytes() == data


@pytest.mark.slow
def test_the_inspector_calls_a_tool(world):
    inspector = [TOOLS / "inspector/node_modules/.bin/mcp-inspector", "--cli"]
    call = ["--method", "tools/call", "--tool-name", "sandbox_run_code", "--tool-arg", "code=6 * 7"]
    result = world.run(*real.OFFLINE, *inspector, world.folders.commands / "sandgate", "mcp", *call)
    assert json.loads(result.stdout)["structuredContent"]["stdout"] == "42\n", result.stderr


@pytest.mark.slow
def test_claude_code_uses_the_installed_server(world):
    world.configure("network.allow = []")
    real.install(world, "claude", "--mcp")
    steps = [
        ("mcp__sandgate__sandbox_run_code", {"code": "x = 6"}),
        ("mcp__sandgate__sandbox_run_code", {"code": "x * 7"}),
        ("mcp__sandgate__sandbox_run_command", {"command": "touch ~/stray; echo why >&2; exit 3"}),
    ]
    model = real.run(world, "claude", steps, "--allowedTools", "mcp__sandgate")
    assert "42" in model.results[1] and "why" in model.results[2] and "exit status 3" in model.results[2]
    assert not (world.home / "stray").exists()


@pytest.mark.slow
def test_claude_code_uses_the_plugins_server(world):
    tool = "mcp__plugin_sandgate_sandgate__sandbox_run_code"
    options = ("--plugin-dir", CHECKOUT / "plugin", "--allowedTools", tool)
    assert "42" in real.run(world, "claude", [(tool, {"code": "6 * 7"})], *options).results[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["codebuddy", "codex", "gemini", "opencode", "copilot"])
def test_each_other_agent_finds_its_entry(world, name):
    world.configure("network.allow = []")  # Or the install would ask every package manager.
    real.install(world, name, "--mcp")
    result = real.manage(world, name, "mcp", "list")
    said = (result.stdout + result.stderr).lower()
    # Codex and Copilot list their servers without starting them.
    sign = {"codex": "enabled", "copilot": "sandgate (local)"}.get(name, "✓")
    assert result.returncode == 0 and "sandgate" in said and sign in said


async def test_bad_parameters_are_named_and_cost_nothing(world):
    async with connected(world) as (_, call):
        await call("run_code", code="kept = 1")
        for said, tool, arguments in [
            ("no parameter 'workdir'", "run_command", {"command": "touch made", "workdir": "sub"}),
            ("NUL", "run_command", {"command": "touch made", "cwd": "a\0b"}),
            ("offset must", "read_file", {"path": ".git/HEAD", "offset": 10**30}),
            ("no record", "undo", {"id": 10**30}),
        ]:
            result = await call(tool, **arguments)
            assert result.is_error and said in result.content[0].text
        assert not (world.project / "made").exists()
        assert (await call("run_code", code="kept")).structured_content["stdout"] == "1\n"


@pytest.mark.slow
async def test_its_calls_belong_to_the_agents_turn_and_are_rewound(world):
    world.commit({"a": "old"})
    # This process starts the server, so it stands for the agent.
    turn = journal.turn_opening("conversation", "claude", os.getpid(), "Change a")
    journal.log(world.folders, world.project, turn)
    async with connected(world) as (_, call):
        await call("write_file", path="a", content="new")
        assert world.sh("echo mine > b").returncode == 0
        (listed,) = (await call("list_turns")).structured_content["turns"]
        assert (listed["prompt"], listed["paths"]) == ("Change a", ["a"])
        assert (await call("rewind", dry_run=True)).structured_content["undo_id"] is None
        assert (await call("rewind")).structured_content["paths"] == ["a"]
        assert "no turn" in (await call("rewind", turn=10**30)).content[0].text
    assert [(world.project / name).read_text() for name in "ab"] == ["old", "mine\n"]
