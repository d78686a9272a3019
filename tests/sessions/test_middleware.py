"""A step of a real middleware fails, around a real command. The executor runs in the test's process."""

import socket

import pytest

from sandgate import __version__, wire
from sandgate.base.errors import SandgateError
from sandgate.daemon import wiring
from sandgate.execution import execute
from sandgate.execution.explanations import variables
from sandgate.execution.middleware.control import Control
from sandgate.protocol.request import Request, RequestFlags
from sandgate.sessions.registry import Sessions
from sandgate.undo import recording

pytestmark = pytest.mark.sandbox


def fail(*_, **__):
    raise OSError("the disk has gone")


def run(world, command):
    """The status and standard error."""
    flags = RequestFlags(no_input=True)
    request = Request(__version__, "exec", world.project, 0o022, flags, ["-c", command], world.env, b"")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        client, reader = wire.Channel(ours), wire.Channel(theirs)
        status = execute.serve(Sessions(world.folders, wiring.BACKENDS), request, client)
        client.send(wire.EXIT)
        frames = iter(reader.receive, (wire.EXIT, b""))
        return status, b"".join(data for kind, data in frames if kind == wire.STDERR).decode()


@pytest.mark.parametrize("status", [0, 7])
def test_a_command_keeps_its_status_and_its_record_when_a_later_step_fails(world, monkeypatch, status):
    monkeypatch.setattr(variables, "explain", fail)
    found, errors = run(world, f"touch ran; exit {status}")
    assert found == status and (world.project / "ran").exists()
    assert (
        errors.count("\n") == 1 and "could not explain what the sandbox denied: the disk has gone" in errors
    )


def test_a_failed_check_of_control_files_is_a_failure(world, monkeypatch):
    monkeypatch.setattr(Control, "_settle", fail)
    with pytest.raises(SandgateError, match="has ended, but Sandgate could not check the files") as caught:
        run(world, "touch ran")
    assert caught.value.status == 125 and (world.project / "ran").exists()


def test_a_failure_before_the_command_stops_it(world, monkeypatch):
    monkeypatch.setattr(recording, "announce", fail)
    with pytest.raises(OSError, match="the disk has gone"):
        run(world, "touch ran")
    assert not (world.project / "ran").exists()


def test_a_failure_at_the_first_write_stops_the_write(world, monkeypatch):
    monkeypatch.setattr(recording, "admit", fail)
    status, errors = run(world, "touch ran; true")
    assert status == 125 and "the disk has gone" in errors and not (world.project / "ran").exists()
