"""Sandgate's own commands, against a guest that lies or says nothing."""

import socket

import pytest

from sandgate import wire
from sandgate.backends import guest_command
from sandgate.protocol.start import StartMessage


def run(said, **options):
    ours, guest = socket.socketpair()
    with ours, guest:
        guest.sendall(wire.frame(wire.READY) + said)
        output = []
        return guest_command.run(
            ours, StartMessage(["true"]), lambda *one: output.append(one), **options
        ), output


def test_output_and_status_come_through():
    said = wire.frame(wire.STARTED, b"7") + wire.frame(wire.STDERR, b"e") + wire.frame(wire.EXIT, b"3")
    assert run(said) == (3, [(wire.STDERR, b"e")])


@pytest.mark.parametrize("lie", [(wire.EXIT, b"256"), (wire.EXIT, b"x"), (wire.STDIN_READ, b"1")])
def test_a_lie_breaks_the_channel(lie):
    with pytest.raises(ConnectionError):
        run(wire.frame(*lie) + wire.frame(wire.EXIT, b"0"))


def test_silence_ends_the_wait():
    with pytest.raises(TimeoutError):
        run(b"", silent_seconds=0.01)
