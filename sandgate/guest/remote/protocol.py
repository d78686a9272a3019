"""How the daemon talks to a remote guest, through a provider that can only run a command and show its lines.

A call is one such command. Its request is a JSON frame followed by raw bytes, in Base64, in the variables
SANDGATE_0, SANDGATE_1 and so on. Its reply is frames, cut into numbered lines of Base64, so that a line that
was lost, cut or added is noticed. Every call is safe to repeat.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from sandgate import wire

# In a reply, besides the command's own frames
ANSWER = b"="  # JSON
DATA = b"+"
CHANGES = b"~"  # JSON, the last frame of a command: what it left in the workspace
END = b"."  # the reply is whole
ABSENT = b"?"  # no guest is there, or not the one that the daemon knows, or its workspace is gone
FAILED = b"!"  # a message

HOLD_SECONDS = 20
"""How long a call waits for a command's output before it ends, and the next one takes over."""
REPLY_BYTES = 4 << 20
LINE_BYTES = 48 << 10
MARK = "sandgate:"
DIRECT = "direct"
"""A socket in the guest's folder where each connection is a channel, for whoever needs no calls."""


def pack(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def request(fields: dict[str, Any], data: bytes) -> str:
    return base64.b64encode(wire.frame(ANSWER, pack(fields)) + data).decode()


def parse_request(text: bytes) -> tuple[dict[str, Any], bytes]:
    raw = base64.b64decode(text)
    end = 5 + int.from_bytes(raw[1:5], "big")
    return json.loads(raw[5:end]), raw[end:]


def line(number: int, data: bytes) -> str:
    return f"{MARK}{number}:{base64.b64encode(data).decode()}:"


def payloads(lines: Iterable[str]) -> Iterator[bytes]:
    """The bytes of a reply. Raises ValueError at the first line that is damaged or out of turn."""
    expected = 0
    for text in lines:
        if MARK in text:  # A login shell may print something first.
            number, data, _ = text.partition(MARK)[2].split(":")
            if int(number) != expected:
                raise ValueError("a line is missing")
            expected += 1
            yield base64.b64decode(data, validate=True)


def frames(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The whole frames in a run of bytes."""
    channel = wire.Channel(None)  # type: ignore[arg-type]
    for piece in pieces:
        channel.feed(piece)
        while (found := channel.take()) is not None:
            yield found
