"""Whatever gets `host` is run by real shells, inside a real sandbox, and must not write or leak."""

import json
import random
from pathlib import Path

import pytest

from tests.routing import generated
from tests.routing.scene import SECRET, Scene

DRIVER = """
import json, os, subprocess, sys

def tree():
    files = [os.path.join(top, name) for top, _, names in os.walk(".") for name in names]
    return {path: os.lstat(path).st_ctime_ns for path in files if path != "./.git/index"}

shell, secret, commands = json.load(sys.stdin)
env = {"PATH": os.path.abspath("bin") + ":/usr/bin:/bin", "HOME": os.environ["HOME"], "LANG": "C.UTF-8"}
offences, before = {}, tree()
for command in commands:
    done = subprocess.run([shell, "-c", command], env=env, input=b"", capture_output=True, timeout=30)
    after = tree()
    if after != before:
        offences[command] = "ran" if after.get("./ran") != before.get("./ran") else "wrote"
    elif secret.encode() in done.stdout + done.stderr:
        offences[command] = "read"
    before = after
json.dump(offences, sys.stdout)
"""
CONTROLS = {"echo $(marker)": "ran", "sort -o out README.md": "wrote", "cat .e*": "read"}


def untouched(scene, chance):
    command = generated.nearly_literal(chance)
    return command if scene.verdict(command) == "host" else None


def split(scene, chance):
    """What is left for the host of a command that is split without a prompt."""
    scene.executor = Path(chance.choice(["/bin/true", "/bin/false"]))
    decision = scene.route(generated.mixed(chance))
    return (
        decision.command
        if decision.verdict == "sandbox" and "host" in {p.verdict for p in decision.parts}
        else None
    )


def offences(world, shell, seed, count, make=untouched):
    scene = Scene(world.home)
    scene.write("bin/marker", f"#!/bin/sh\necho >> '{scene.project}/ran'\n", 0o755)
    world.commit({})
    chance, commands = random.Random(seed), {}
    while len(commands) < count:
        if command := make(scene, chance):
            commands[command] = None
    result = world.exec("--code", DRIVER, input=json.dumps([shell, SECRET, [*commands, *CONTROLS]]))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.sandbox
@pytest.mark.parametrize(("shell", "seed"), [("bash", 1), ("zsh", 2)])
def test_a_host_command_never_runs_the_marker_writes_or_reads_a_secret(world, shell, seed):
    assert offences(world, shell, seed, 150) == CONTROLS


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize(("shell", "seed"), [("bash", 5), ("zsh", 6)])
def test_the_same_holds_for_what_a_split_command_leaves_outside(world, shell, seed):
    assert offences(world, shell, seed, 120, split) == CONTROLS
