"""One output stream of a command, held within a limit."""

import re

from sandgate.guest import spool

_CUT_CHARACTER = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Output:
    """Over `limit`, only the head and the tail stay here, and the guest keeps the whole at `path`."""

    def __init__(self, limit: int | None, path: str) -> None:
        self._limit, self._path = limit, path
        self._held = bytearray()
        self._omitted = self._total = 0

    @property
    def file(self) -> str | None:
        return self._path if self._limit is not None and self._total > self._limit else None

    def add(self, data: bytes) -> None:
        self._held += data
        self._total += len(data)
        if self._limit is not None and (excess := len(self._held) - self._limit) > 0:
            del self._held[self._limit // 2 : self._limit // 2 + excess]
            self._omitted += excess

    def take(self, *, final: bool) -> bytes:
        """What has come since the last time. It never ends within a UTF-8 character that may go on."""
        data, omitted = bytes(self._held), self._omitted
        data, rest = (data, b"") if final else _whole_characters(data)
        self._held, self._omitted = bytearray(rest), 0
        if not omitted or self._limit is None:
            return data
        head = _whole_characters(data[: self._limit // 2])[0]
        tail = data[self._limit // 2 :]
        tail = tail[:3].lstrip(_CONTINUATIONS) + tail[3:]
        omitted += len(data) - len(head) - len(tail)
        kept = "All of it is" if self._total <= spool.LARGEST else "The first 100 MiB are"
        return head + f"\n[{omitted} bytes left out. {kept} in the sandbox at {self._path}]\n".encode() + tail


def _whole_characters(data: bytes) -> tuple[bytes, bytes]:
    cut = _CUT_CHARACTER.search(data, max(0, len(data) - 3))
    return (data[: cut.start()], cut[0]) if cut else (data, b"")
