"""No route of an agent's brings a granted key's real value inside, short of a yes."""

import json
import shlex

import pytest

from sandgate.api import Session
from sandgate.logins.api_keys import placeholder

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]
KEY = "plain-looking-value"
SHOW = "env; cat /proc/[0-9]*/environ"


@pytest.fixture
def name(world):
    """Only the grant tells that it is a secret."""
    world.env["ACME"] = KEY
    world.report("allow", "--secret", "ACME", "--to", "api.invalid")
    return "ACME"


def test_a_typed_call_of_sandbox_exec_is_sandboxed_or_asks(world, name):
    rules = ["Bash(sandbox_exec:*)", f"Bash({world.folders.executor}:*)", "Bash(sandgate:*)"]
    world.write(world.home / ".claude/settings.json", json.dumps({"permissions": {"allow": rules}}))
    routed = world.hook("make").command.partition(" -c ")[0]
    passing = f"sandbox_exec --env {name} -c env"
    for command in (
        passing,
        f"pwd && env {world.folders.executor} --keep-alive --env=COPY=${name} -- env",
        f"{routed} --env {name} -c env",
        f'{routed} -c "echo ${name}"',
        f"COPY=${name} {routed} -c env",
        f"sandgate status | {passing}",
        f"sandgate with fetch -c {shlex.quote(passing)}",
    ):
        result = world.through_hook(command)
        assert "already runs in a sandbox" in result.stderr and KEY not in result.stdout, result
    for command in (
        f"sandgate allow --env {name}",
        f"sandgate host -c {shlex.quote(passing)}",
        f"COPY=x${{{name}:1}}; export COPY; sandgate status; env",
        f'sandgate explain "${name}" | cat',
        f"printenv {name} | gh secret set KEY",
    ):
        assert world.hook(command).permission == "ask", command
    assert world.hook(f"printenv {name} | gh secret set KEY").tool_input is None  # No placeholder is stored.
    assert f"{name}={KEY}" in world.sh("env", "--env", name).stdout  # The user's own call.


def test_every_other_way_in_gets_the_placeholder(world, name):
    world.configure(f"[host.tools.show]\nargv = ['printenv', '{name}']")
    world.env["COPY"] = f"key={KEY}"
    script = f"export {name}={KEY}\nshow() {{ echo {KEY}; }}"
    world.write(world.home / ".claude/session-env/chat/hook-0.sh", script)
    transcript = str(world.home / ".claude/projects/this/chat.jsonl")
    session = Session(world.project, environ=world.env)
    shown = [
        world.through_hook(f"show; sandgate call show; {SHOW}", transcript_path=transcript).stdout,
        world.through_hook(SHOW, permission_mode="plan").stdout,
        world.exec("--copy", "-c", SHOW).stdout,
        world.sh(SHOW, "--network=off").stdout,
        session.run(SHOW, env={"OTHER": f"${name}"}).stdout.decode(),
        session.run_code(f"import os; os.system({SHOW!r})").stdout.decode(),
    ]
    for text in shown:
        assert f"{name}={placeholder(name, KEY)}" in text and KEY not in text, text
    world.write(world.project / ".sandgate.toml", f"[sandbox]\npass_env = ['{name}']")
    assert "sandgate trust" in world.hook(SHOW).reason
