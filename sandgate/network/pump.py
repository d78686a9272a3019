"""Carries bytes both ways between two sockets, holding at most one piece for each direction."""

import contextlib
import select
import socket
from collections.abc import Callable

from sandgate.base import threads

PIECE = 1 << 18


class _Direction:
    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        held: bytes,
        change: Callable[[bytes], bytes] | None = None,
    ) -> None:
        self.source, self.sink, self.held = source, sink, memoryview(held)
        self.open, self._change = True, change

    def advance(self) -> bool:
        """Whether anything moved. Raises OSError if the source broke."""
        if not self.held:
            try:
                self.held = memoryview(self.source.recv(PIECE))
            except OSError as error:
                if _would_block(error):
                    return False
                raise
            if not self.held:
                self.open = False
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self.sink, socket.SHUT_WR)  # A TLS socket's own would drop TLS.
                return True
            if self._change:
                self.held = memoryview(self._change(self.held.tobytes()))
                return True
        try:
            self.held = self.held[self.sink.send(self.held) :]
        except OSError as error:
            if _would_block(error):
                return False
            self.open = False  # What the sink said before it closed is still passed back.
        return True


def _would_block(error: OSError) -> bool:
    # By name, so that `ssl` is imported only for an upstream proxy that needs it.
    return isinstance(error, BlockingIOError) or type(error).__name__.startswith("SSLWant")


def pump(
    near: socket.socket,
    far: socket.socket,
    to_far: bytes = b"",
    to_near: bytes = b"",
    *,
    from_far: Callable[[bytes], bytes] | None = None,
) -> None:
    """Returns when both have finished sending, or one has broken, which the other then learns by a reset."""
    directions = [_Direction(near, far, to_far), _Direction(far, near, to_near, from_far)]
    for sock in (near, far):
        sock.setblocking(False)
        no_delay(sock)
    try:
        while directions := [one for one in directions if one.open]:
            if not sum(one.advance() for one in directions) and not _wait(directions, near):
                return
    except OSError:
        reset(near)
        reset(far)


def _wait(directions: list[_Direction], near: socket.socket) -> bool:
    """False if `near` has been shut down or reset while only the far side was being waited for."""
    events = {near: 0}
    for one in directions:
        sock, event = (one.sink, select.POLLOUT) if one.held else (one.source, select.POLLIN)
        events[sock] = events.get(sock, 0) | event
    if not events[near] and any(one.source is near for one in directions) and len(directions) == 1:
        del events[near]  # It may have hung up in good order, with bytes still to be passed on.
    poller = select.poll()
    for sock, mask in events.items():
        poller.register(sock, mask)
    return not any(fd == near.fileno() and not events[near] for fd, _ in poller.poll())


def plain_socket(sock: socket.socket) -> socket.socket:
    """Takes `sock` over, and gives one that TLS can be put on, even if `sock` speaks TLS to a proxy."""
    if type(sock) is socket.socket:
        return sock
    ours, theirs = socket.socketpair()
    ours.settimeout(sock.gettimeout())

    def carry() -> None:
        with theirs, sock:
            pump(theirs, sock)

    threads.start(ours, carry)
    return ours


def no_delay(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def reset(sock: socket.socket) -> None:
    """Make the coming close an error for the peer, so that a cut stream does not pass for a whole one."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(4, "little") + bytes(4))
