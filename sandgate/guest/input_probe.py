"""Finds out whether a command reads its input, so that the caller can keep what it does not."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import sys
import termios

from sandgate import wire

_SET_PIPE_SIZE = 1031


class InputProbe:
    """The pipe shrinks to one page, so it has room again only once all of the first piece is read."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.waiting = False
        self._offered = 0

    def offer(self, data: bytes) -> bool:
        """False if the piece has to go in the usual way."""
        if self._offered or len(data) > select.PIPE_BUF:
            return False
        try:
            fcntl.fcntl(self.pipe, _SET_PIPE_SIZE, 1)
            self._offered, self.waiting = os.write(self.pipe, data), True
        except OSError as error:
            return isinstance(error, BrokenPipeError)
        return True

    def passed(self) -> bool:
        """Call it when the pipe is ready. False if that is because the command has closed its end."""
        self.waiting = False
        poller = select.poll()
        poller.register(self.pipe, 0)
        if poller.poll(0):
            return False
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.pipe, _SET_PIPE_SIZE, wire.CHUNK)
        return True

    def taken(self) -> int:
        return self._offered - int.from_bytes(
            fcntl.ioctl(self.pipe, termios.FIONREAD, bytes(4)), sys.byteorder
        )
