"""The relay against a guest that lies."""

import socket
from pathlib import Path

import pytest

from sandgate import wire
from sandgate.execution import relay
from sandgate.sessions.command import Command


def relayed(said):
    (ours, guest), (theirs, caller) = socket.socketpair(), socket.socketpair()
    with ours, guest, theirs, caller:
        guest.sendall(said)
        command, client = Command("true", ["true"], Path("/"), 0, None), wire.Channel(theirs)
        relay.run(command, client, wire.Channel(ours))
        return command.outcome, bytes(client.outbox)


def test_an_honest_guest_gets_its_bytes_and_status_through():
    outcome, passed = relayed(wire.frame(wire.STDOUT, b"out") + wire.frame(wire.EXIT, b"3"))
    assert (outcome.state, outcome.status, passed) == ("completed", 3, wire.frame(wire.STDOUT, b"out"))


@pytest.mark.parametrize(
    "lie",
    [
        wire.frame(wire.EXIT, b"-1"),
        wire.frame(wire.EXIT, b"256"),
        wire.frame(wire.EXIT, b"$(x)"),
        wire.frame(wire.RESULT, b"{}"),
        wire.frame(wire.TERMINAL),
        wire.frame(wire.REQUEST, b"x"),
        wire.STDOUT + b"\xff\xff\xff\xff",
    ],
)
def test_anything_else_ends_the_command_as_lost(lie):
    outcome, passed = relayed(lie + wire.frame(wire.EXIT, b"0"))
    assert (outcome.state, outcome.status, passed) == ("lost", 125, b"")


@pytest.mark.timeout(10)
def test_a_stalled_reader_holds_up_nothing_where_send_ignores_dontwait(monkeypatch):
    monkeypatch.setattr(wire.sys, "platform", "darwin")
    monkeypatch.setattr(wire._socket, "MSG_DONTWAIT", 0)
    ours, stalled = socket.socketpair()
    with ours, stalled:
        channel = wire.Channel(ours)
        channel.queue(wire.STDOUT, bytes(4 << 20))
        channel.flush()
        channel.flush()
        assert 0 < len(channel.outbox) < 4 << 20
        assert ours.getblocking()
