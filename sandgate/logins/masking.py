"""Hides secrets in a stream, however it is cut into pieces. Lengths stay, so framing stays valid."""

import zlib
from collections.abc import Iterable, Iterator

_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_MOST_INFLATED = 1 << 18


class Mask:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._secrets = sorted({secret for secret in secrets if secret}, key=len, reverse=True)
        self._tail = b""
        """The end of the stream so far, if a secret may start in it."""
        self._sent = 0
        """How much of the tail has been passed on."""

    def whole(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    def feed(self, piece: bytes, *, spare: int = 0) -> bytes:
        """What can be passed on now. The first `spare` bytes of a possible secret are not kept waiting."""
        data, sent = self._tail + piece, self._sent
        data = self.whole(data)
        start = min((_start_of_prefix(data, secret) for secret in self._secrets), default=len(data))
        end = max(sent, len(data) if len(data) - start <= spare else start)
        self._tail, self._sent = data[start:], end - start
        return data[sent:end]

    def finish(self) -> bytes:
        return self._tail[self._sent :]

    def screen_compressed(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """They pass unchanged, as a download's hash may be of them. A secret in them ends the stream."""
        inflater, text = zlib.decompressobj(_ZLIB_OR_GZIP), b""
        overlap = max(map(len, self._secrets), default=1)
        for piece in pieces:
            rest, more = piece, b""
            while rest or more:
                if inflater.eof:
                    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
                text = text[-overlap:] + (more := inflater.decompress(rest, _MOST_INFLATED))
                if self.whole(text) != text:
                    raise ConnectionError("its compressed answer repeats the login")
                rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield piece


def _start_of_prefix(data: bytes, secret: bytes) -> int:
    """Where the longest end of `data` that begins `secret` starts."""
    at = max(0, len(data) - len(secret) + 1)
    while (at := data.find(secret[:1], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)
