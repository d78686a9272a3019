"""Runs the real agents against the scripted model, in a network namespace that has only loopback."""

import contextlib
import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer

from tests.agents.model import Handler, Model
from tests.world import TOOLS, wait_for

BIN = TOOLS / "agents/bin"
_PORT = 18080
_URL = f"http://127.0.0.1:{_PORT}"
OFFLINE = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
# Listens inside the namespace, hands the socket to the test, and becomes the agent.
_LISTEN = f"""
import os, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as test, socket.create_server(("127.0.0.1", {_PORT})) as listener:
    socket.send_fds(test, [b"."], [listener.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""


@dataclass(frozen=True)
class Agent:
    arguments: str
    """What makes it answer one prompt and leave."""
    env: dict
    tool: str = "Bash"
    command_field: str = "command"
    files: dict = field(default_factory=dict)
    """What points it at the scripted model, by path in the home folder."""
    installed_as: str = ""
    """Its name for `--agent`, where that differs."""


_CODEX_CONFIG = f"""model = "scripted"
model_provider = "scripted"
sandbox_mode = "workspace-write"
[model_providers.scripted]
name = "scripted"
base_url = "{_URL}/v1"
wire_api = "responses"
"""
_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": f"{_URL}/v1", "apiKey": "dummy"},
    "models": {"scripted": {}},
}
_OPENCODE_ENV = {
    "OPENCODE_CONFIG_CONTENT": json.dumps(
        {"provider": {"test": _OPENCODE_PROVIDER}, "model": "test/scripted"}
    ),
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "npm_config_offline": "true",
}
AGENTS = {
    "claude": Agent(
        "--permission-mode default -p go",
        {
            "ANTHROPIC_BASE_URL": _URL,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
    ),
    "codebuddy": Agent(
        "--model scripted -p go", {"CODEBUDDY_BASE_URL": f"{_URL}/v1", "CODEBUDDY_API_KEY": "dummy"}
    ),
    "codex": Agent(
        "exec --skip-git-repo-check --dangerously-bypass-hook-trust go",
        {},
        tool="exec_command",
        command_field="cmd",
        files={".codex/config.toml": _CODEX_CONFIG},
    ),
    "gemini": Agent(
        "-m gemini-2.5-flash -p go",
        {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": _URL, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        tool="run_shell_command",
        files={
            ".gemini/settings.json": json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}})
        },
    ),
    "opencode": Agent("run go", _OPENCODE_ENV, tool="bash"),
    "opencode2": Agent("run --standalone go", _OPENCODE_ENV, tool="shell", installed_as="opencode"),
    "copilot": Agent(
        "-p go",
        {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{_URL}/v1", "COPILOT_MODEL": "scripted"},
        tool="bash",
    ),
}

_FILE_TOOLS = {
    "claude": "Read Grep Write file_path path content",
    "codebuddy": "Read Grep Write file_path path content",
    "gemini": "read_file grep_search write_file file_path dir_path content",
    "opencode": "read grep write filePath path content",
    "opencode2": "read grep write path path content",
    "copilot": "view grep create path paths file_text",
}


def configure(world, name):
    for path, text in AGENTS[name].files.items():
        if not (world.home / path).exists():
            world.write(world.home / path, text)


def install(world, name, *options):
    configure(world, name)
    name = AGENTS[name].installed_as or name
    result = world.run(*OFFLINE, world.folders.commands / "sandgate", "install", "--agent", name, *options)
    assert result.returncode == 0, result.stdout + result.stderr


def shell(name, command, **fields):
    """A step that calls this agent's shell tool."""
    agent = AGENTS[name]
    described = {} if name == "codex" else {"description": "A step"}
    return agent.tool, {agent.command_field: command, **described, **fields}


def file_step(name, action, path):
    """A step in which the agent's own tool does `action`: read, search (for "needle") or write."""
    path = str(path)
    if name == "codex":  # It reads only images, and has no tool that searches.
        patch = f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"
        patching = shell(name, f"apply_patch <<'END'\n{patch}\nEND")
        return patching if action == "write" else ("view_image", {"path": path})
    read, search, write, file, folder, content = _FILE_TOOLS[name].split()
    return {
        "read": (read, {file: path}),
        "search": (search, {"pattern": "needle", folder: path}),
        "write": (write, {file: path, content: "written\n"}),
    }[action]


def first_answers(world, count):
    """What the log says of the first prompts, once it knows."""

    def known():
        found = [record["answer"] for record in world.report("log") if record["verdict"] == "ask"][:count]
        return "not known" not in found and found

    return wait_for(known)


def manage(world, name, *arguments, **options):
    """Run one of the agent's own subcommands."""
    return world.run(*OFFLINE, BIN / name, *arguments, env=AGENTS[name].env, **options)


def run(world, name, steps, *options, prompt="go", env=None, cwd=None, resume=False):
    """Have the agent take `steps` (see `Model`; a string is a shell command). Returns the model.

    With `resume` it goes on with its last conversation, whose results count as steps.
    """
    arguments = [prompt if word == "go" else word for word in AGENTS[name].arguments.split()]
    if resume and name == "codex":
        arguments[-1:-1] = ["resume", "--last"]
    elif resume:
        arguments += ["--resume", "latest"] if name == "gemini" else ["--continue"]
    with serving(name, steps) as (model, launcher, fd):
        configure(world, name)
        variables = AGENTS[name].env | (env or {})
        result = world.run(*launcher, *arguments, *options, env=variables, cwd=cwd, pass_fds=[fd])
    model.output = result.stdout + result.stderr
    assert len(model.results) == len(steps), (model.results, model.output)
    return model


def converse(world, name, steps, *, allow, say=("go",)):
    """Drive Claude Code or CodeBuddy as an editor does, giving one answer to every prompt. Returns those."""
    arguments = AGENTS[name].arguments.removesuffix(" go").split()
    arguments += ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    arguments += ["--permission-prompt-tool", "stdio"] * (name == "claude")
    typed, prompts = list(say), []
    with (
        serving(name, steps) as (_, launcher, fd),
        world.start(*launcher, *arguments, env=AGENTS[name].env, pass_fds=[fd], text=True) as agent,
    ):

        def send(**message):
            print(json.dumps(message), file=agent.stdin, flush=True)

        send(type="user", message={"role": "user", "content": typed.pop(0)})
        for message in map(json.loads, agent.stdout):
            if message["type"] == "result":
                if not typed:
                    break
                send(type="user", message={"role": "user", "content": typed.pop(0)})
            if message["type"] == "control_request":
                prompts.append(message["request"])
                choice = {"behavior": "allow" if allow else "deny", "allowed": allow, "message": "No."}
                choice["updatedInput"] = message["request"]["input"]
                reply = {"subtype": "success", "request_id": message["request_id"], "response": choice}
                send(type="control_response", response=reply)
        agent.communicate(timeout=60)
    return prompts


@contextlib.contextmanager
def serving(name, steps):
    """Yields the model, the command that starts the agent beside it, and a descriptor to pass to that."""
    assert (BIN / name).exists(), "run `tests/setup --all` first"
    server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
    server.model = Model(shell(name, step) if isinstance(step, str) else step for step in steps)
    ours, theirs = socket.socketpair()

    def serve():
        for fd in socket.recv_fds(ours, 1, 1)[1]:
            with socket.socket(fileno=fd) as listener, contextlib.suppress(OSError):
                listeners.append(listener)
                while True:
                    server.process_request(*listener.accept())

    listeners = []
    threading.Thread(target=serve, daemon=True).start()
    with server, theirs:
        try:
            launcher = [*OFFLINE, sys.executable, "-I", "-c", _LISTEN, theirs.fileno(), BIN / name]
            yield server.model, launcher, theirs.fileno()
        finally:
            for listener in listeners:
                listener.shutdown(socket.SHUT_RDWR)
            ours.close()
