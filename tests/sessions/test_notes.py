"""Which of several commands in one sandbox shows a note."""

import socket

import pytest

from sandgate.sessions.command import Command
from sandgate.sessions.notes import Notes
from tests.world import wait_for

CAUSES = {
    "proxy": ("curl -s https://a.invalid", "sandgate allow a.invalid"),
    "name server": ("getent hosts a.example", "sandgate allow a.example"),
    "read-only folder": ("touch /usr/sandgate-test", "read-only in the sandbox"),
}


def paused(world, name, command):
    """Starts a command, in which `pause STEP` waits for the test."""
    pause = f"pause() {{ touch {name}-at-$1; until [ -e {name}-go-$1 ]; do sleep 0.02; done; }}"
    return world.start(world.folders.executor, "--keep-alive", "-c", f"{pause}; {command}", text=True)


def reached(world, name, step):
    wait_for((world.project / f"{name}-at-{step}").exists)


def finish(world, name, step, process):
    (world.project / f"{name}-go-{step}").touch()
    return process.communicate(timeout=60)[1]


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", CAUSES)
def test_a_bystander_that_starts_later_and_fails_first_gets_no_note(world, kind):
    command, expected = CAUSES[kind]
    cause = paused(world, "cause", f"pause 1; {command}; pause 2")
    reached(world, "cause", 1)
    bystander = paused(world, "bystander", "pause 1; exit 3")
    reached(world, "bystander", 1)
    (world.project / "cause-go-1").touch()
    reached(world, "cause", 2)
    assert (finish(world, "bystander", 1, bystander), bystander.returncode) == ("", 3)
    assert expected in finish(world, "cause", 2, cause)


@pytest.mark.sandbox
def test_a_closed_port_is_not_blamed_on_a_command_that_began_afterwards(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        cause = paused(world, "cause", f"curl -s http://127.0.0.1:{port}; pause 1")
        reached(world, "cause", 1)
        bystander = world.sh("echo ran")
        assert (bystander.stdout, bystander.stderr) == ("ran\n", "")
        assert f"sandgate allow localhost:{port}" in finish(world, "cause", 1, cause)


def running(notes, count):
    commands = [Command("", [], None, 0, None) for _ in range(count)]
    for command in commands:
        command.outcome.status = 0
        notes.begin(command)
    return commands


def test_a_note_of_unknown_cause_goes_to_a_failure_and_waits_for_no_server():
    notes = Notes()
    _server, failing, passing, youngest = running(notes, 4)
    failing.outcome.status = 137
    notes.add("killed", None, None)
    assert (notes.take(passing), notes.take(failing)) == ([], ["killed"])
    notes.add("full", None, None)
    assert notes.take(youngest) == ["full"]


def test_a_note_that_waits_for_a_server_does_not_silence_the_same_cause():
    notes = Notes()
    server, curl = running(notes, 2)
    for command in (server, server, curl, curl):
        notes.add("refused", "host", [command])
    assert (notes.take(curl), notes.take(server)) == (["refused"], ["refused"])
    assert not notes.add("refused", "host", running(notes, 1))


def test_a_note_from_between_commands_goes_to_the_next():
    notes = Notes()
    notes.add("refused", None, None)
    assert notes.take(*running(notes, 1)) == ["refused"]
