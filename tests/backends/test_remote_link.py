"""A link against a scripted guest, for orders of events that a real one gives only by chance."""

import socket
from types import SimpleNamespace

from sandgate import wire
from sandgate.backends.remote.link import CommandLink
from sandgate.backends.remote.state import RemoteState
from sandgate.guest.remote import protocol
from sandgate.protocol.start import StartMessage


def test_the_daemon_can_write_to_a_finished_command_until_it_has_read_the_status():
    reply = [(protocol.ANSWER, b"{}"), (wire.STDOUT, b"out"), (wire.EXIT, b"3"), (protocol.CHANGES, b"{}")]
    caller = SimpleNamespace(
        done=set(), lease=SimpleNamespace(state=RemoteState()), call=lambda *_, **__: reply
    )
    start = StartMessage(["true"])
    start.aside = True
    ours, theirs = socket.socketpair()
    with ours:
        link = CommandLink(SimpleNamespace(caller=caller, translate=lambda one: one), theirs, print)
        daemon = wire.Channel(ours)
        daemon.send(wire.START, start.encode())
        assert link.finished.wait(20) and link.error is None
        for _ in range(20_000):  # More than the socket holds, so the link must still be reading.
            daemon.send(wire.CLOSED, wire.STDOUT)
        frames = dict(iter(daemon.receive, (wire.EXIT, b"3")))
    assert frames[wire.STDOUT] == b"out"
