"""The public surface as a set of lines, `SUBJECT` or `SUBJECT: FACT`.

A later version must have every line of a release, and may add more. `SUBJECT: requires NAME` goes the other
way: it may be dropped, and may be added only to a new subject.
"""

import json
import re
import shlex
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

from tests.compatibility.scenarios import SETTLED, succeed

_REQUIRES = ": requires "
_TOUR = """\
sandbox_exec --keep-alive -c 'echo new > file; echo new > edited'
sandbox_exec --result-file ../receipt.json -c 'exit 7'
sandbox_exec -c 'kill -TERM $$'
sandbox_exec --timeout 0.2 -c 'sleep 60'
sandbox_exec --only ls -c 'touch refused'
sandbox_exec --no-such-option
sandgate no-such-command
sandgate status --json
sandgate sessions --json
sandgate snapshot list --json
sandgate explain --json 'rm file'
sandgate log --json
sandgate diff 1 --json
sandgate undo 1 --json
sandgate undo 1 --yes --json
sandgate undo 999 --yes
sandgate restore file --at 1 --json
sandgate verify ../receipt.json --json
sandgate verify edited --json
sandgate approve --json
sandgate approve TICKET --json
sandgate approve --prefix 'sudo true' --json
sandgate approve no-such-id
sandgate allow example.invalid --json
sandgate trust --json
sandgate call --json
sandgate call greet
sandgate call no-such-tool
sandgate host -c 'exit 7'
sandgate host -c 'terraform destroy'
sandgate log --turns --json
sandgate diff --turn 1 --json
sandgate rewind 1 --json
sandgate rewind 1 --yes --json
sandgate off --json
sandgate on --json
sandgate stop --all --json
"""
_TOUR_CONFIG = """\
[[routing.rules]]
prefix = "terraform destroy"
verdict = "deny"
[host.tools.greet]
argv = ["echo", "hello"]
"""


def breaks(released, today):
    gone = {line for line in released - today if _REQUIRES not in line}
    demands = {line for line in today - released if line.partition(_REQUIRES)[0] in released}
    return sorted(f"gone: {line}" for line in gone) + sorted(f"new: {line}" for line in demands)


def declared(world, source):
    """Commands, options, config keys, MCP tools and the API of the package in `source`."""
    program = Path(__file__).with_name("declared.py")
    lines = succeed(world.run(sys.executable, "-I", program, source)).stdout.splitlines()
    return {*lines, *_executor_options(world), *anyio.run(_tools, world)}


def observed(world):
    """The exit statuses and `--json` keys of a tour through the commands."""
    world.configure(SETTLED + _TOUR_CONFIG)
    world.commit({"edited": "old\n", ".sandgate.toml": "version = 1\n"})
    lines = set()
    for step in _TOUR.splitlines():
        if step == "sandgate approve --json":
            world.hook("sudo true", "codex")
        if step == "sandgate log --turns --json":
            world.send({"hook_event_name": "UserPromptSubmit", "session_id": "conversation", "prompt": "go"})
            world.through_hook("echo turn > edited")
        typed = step.replace("TICKET", world.report("approve")[0]["id"]) if "TICKET" in step else step
        program, *arguments = shlex.split(typed)
        result = world.run(world.folders.commands / program, *arguments)
        lines.add(f"{step}: exits with {result.returncode}")
        if "--json" in arguments:
            lines.update(_keys(f"{step}: $", json.loads(result.stdout or "null")))
    # Its status depends on the machine.
    return lines | set(
        _keys("sandgate doctor --json: $", json.loads(world.sandgate("doctor", "--json").stdout))
    )


def _keys(path, value):
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _keys(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(f"{path}[]", inner)
    elif value is not None:
        yield f"{path} is a {({bool: 'boolean', str: 'string'}).get(type(value), 'number')}"


def _executor_options(world):
    text = succeed(world.exec("--help")).stdout
    for names, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?", text, re.MULTILINE):
        choices = value.strip("[]").split("|") if "|" in value else []
        for name in names.split(", "):
            yield f"sandbox_exec {name}: {'takes a value' if value else 'is a flag'}"
            yield from (f"sandbox_exec {name}: accepts {choice}" for choice in choices)


async def _tools(world):
    command = str(world.folders.commands / "sandgate")
    server = StdioServerParameters(command=command, args=["mcp"], env=world.env, cwd=world.project)
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
    return [
        line
        for tool in tools
        for side, schema in (("input", tool.input_schema), ("output", tool.output_schema))
        for line in _schema(f"mcp {tool.name} {side}", schema, schema.get("$defs"), side == "input")
    ]


def _schema(path, schema, definitions, is_input):
    yield path
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if "type" in schema:
        yield f"{path}: can be {schema['type']}"
    yield from (f"{path}: can be {json.dumps(choice)}" for choice in schema.get("enum", ()))
    for name in schema.get("required", ()):
        yield f"{path}{_REQUIRES}{name}" if is_input else f"{path}: always has {name}"
    parts = [(path, choice) for choice in schema.get("anyOf", ())]
    parts += [(f"{path}.{name}", inner) for name, inner in schema.get("properties", {}).items()]
    parts += [(f"{path}[]", schema["items"])] if "items" in schema else []
    for inner_path, inner in parts:
        yield from _schema(inner_path, inner, definitions, is_input)
