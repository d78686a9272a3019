"""The one wire format, between client and daemon and between daemon and guest.

A frame is a kind byte, a four-byte length and a payload. The thin clients and the guest import this, so
it imports nothing slow. Clients of one release talk to daemons of another: kinds are added, never changed.
It lies outside `protocol`, as each package would cost the thin clients time.
"""

import _socket
import sys

# Client to daemon
REQUEST = b"R"  # NUL-separated: version, verb, cwd, umask, flags, argument count, arguments, environment
BODY = b"B"  # always follows REQUEST
# Daemon to client
ACCEPTED = b"A"  # before this the daemon has done nothing, so a client may ask again. Holds any debug id
TERMINAL = b"T"  # put the terminal in raw mode
RESUME = b"U"  # the command can outlive this daemon: see execution/resume.py
RESULT = b"J"  # JSON, for clients that want more than a status
# Daemon to guest, and back
READY = b"Y"
START = b"S"  # JSON: see protocol/start.py
STARTED = b"P"  # the command's pid in decimal
# Between the client and the command, through both
STDIN = b"i"  # one for each WANT_STDIN, so that unread input never holds up a signal; empty at the end
WANT_STDIN = b"w"
STDIN_READ = b"r"  # before EXIT, if the first STDIN was a trial: how much of it was read, in decimal
STDOUT = b"o"
STDERR = b"e"
SIGNAL = b"s"  # its name without SIG, as numbers differ between systems
RESIZE = b"z"  # "ROWS COLUMNS"
CLOSED = b"c"  # STDOUT or STDERR: nobody reads that stream any more
EXIT = b"x"  # the status in decimal
FIGURE = b"f"  # a PNG image from the kernel
NOTE = b"n"  # a line from the guest, shown as one of Sandgate's own
# Kernel to guest
IDLE = b"I"
# On the channel for the host's services: see guest/line.py and guest/streams.py
LINE = b"L"  # in place of START, and in answer
STREAM_OPEN = b"("
STREAM_DATA = b"d"  # empty at the end
STREAM_TAKEN = b"k"  # how many bytes were passed on
STREAM_BROKEN = b")"

CHUNK = 1 << 16
MAX_FRAME = 16 << 20


class Unreachable(Exception):
    """The daemon cannot be reached. The message names the cause and the fix."""


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + len(payload).to_bytes(4, "big") + payload


class Channel:
    """Frames over a stream socket. `send` and `receive` wait; the other methods suit a poll loop."""

    def __init__(self, sock: _socket.socket) -> None:
        self.sock = sock
        self.outbox = bytearray()
        self.debug_id = b""
        self._inbox = bytearray()

    def fileno(self) -> int:
        return self.sock.fileno()

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        self.outbox += frame(kind, payload)
        self.drain()

    def drain(self) -> None:
        data, self.outbox = self.outbox, bytearray()
        self.sock.sendall(data)

    def receive(self) -> tuple[bytes, bytes]:
        """The next frame. Raises ConnectionError when the peer is gone."""
        while (found := self.take()) is None:
            self.fill()
        return found

    def queue(self, kind: bytes, payload: bytes = b"") -> None:
        self.outbox += frame(kind, payload)

    def flush(self) -> None:
        """Send what the socket takes now."""
        deaf = sys.platform != "linux" and self.sock.getblocking()  # macOS sends without heeding the flag.
        if deaf:
            self.sock.setblocking(False)
        try:
            del self.outbox[: self.sock.send(self.outbox, _socket.MSG_DONTWAIT)]
        except BlockingIOError:
            pass
        finally:
            if deaf:
                self.sock.setblocking(True)

    def fill(self) -> None:
        data = self.sock.recv(CHUNK + 5)
        if not data:
            raise ConnectionError("the connection was closed")
        self._inbox += data

    def feed(self, data: bytes) -> None:
        """`fill`, for bytes that came some other way."""
        self._inbox += data

    def take(self) -> "tuple[bytes, bytes] | None":
        """The next frame, if all of it has arrived."""
        if len(self._inbox) < 5:
            return None
        end = 5 + int.from_bytes(self._inbox[1:5], "big")
        if end > MAX_FRAME:
            raise ConnectionError("a frame is too large")
        if len(self._inbox) < end:
            return None
        found = bytes(self._inbox[:1]), bytes(self._inbox[5:end])
        del self._inbox[:end]
        return found
