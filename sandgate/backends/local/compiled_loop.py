"""Calls short_way.c, which the installer has compiled. Each function is described there."""

import ctypes
import os
from collections.abc import Iterator

from sandgate.backends.local import write_calls
from sandgate.backends.local.calls_under_way import Call
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.backends.local.write_calls import NOTICE, Notice
from sandgate.protocol import claims

_UNUSUAL, _PAUSED = 0, 1
_LONGEST, _THREADS = 256, 64


class _Call(ctypes.Structure):
    _fields_ = (
        ("thread", ctypes.c_int),
        ("number", ctypes.c_int),
        ("writer", ctypes.c_int),
        ("claimed", ctypes.c_char * _LONGEST),
    )


class CompiledLoop:
    def __init__(self, library: str, root: int) -> None:
        """Raises OSError if `library` cannot be loaded. `root` is the sandbox's `/`."""
        self._library, self._root = ctypes.PyDLL(library), root
        self._notice = ctypes.create_string_buffer(NOTICE.size)
        self._calls = (_Call * _THREADS).in_dll(self._library, "calls")
        self._count = ctypes.c_int.in_dll(self._library, "call_count")
        self._skipped: set[str] = set()
        self.forget, self.expect_closing = self._library.forget, self._library.expect_closing
        self.paused = False
        """The last `serve` ended because no call came."""
        table = write_calls.by_number()
        for number, (follows, at, named) in write_calls.with_one_name().items():
            makes_folder = table[number].name.startswith("mkdir")
            self._library.describe(number, follows, makes_folder, -1 if at is None else at, named)

    def remember(self, session: int, writer: int, tree: bytes, admitted: ClaimWriter, last: bytes) -> None:
        for name in set(admitted.skipped) - self._skipped:
            self._skipped.add(name)
            self._library.skip(os.fsencode(name))
        package = bool(admitted.package_of(f"{os.fsdecode(tree)}/"))
        head = claims.head(admitted.token, os.fsdecode(tree))
        self._library.remember(session, writer, tree, package, admitted.file, head, last)

    def claim(self, notice: Notice) -> bool:
        """One step of `serve`, which answers nothing. It is for trying the library without a sandbox."""
        return bool(self._library.claim(NOTICE.pack(*notice), self._root))

    def serve(self, listener: int, requests: int, milliseconds: int) -> Notice | None:
        """Returns the call that it could not take, if any."""
        outcome = self._library.serve(self._notice, self._root, listener, requests, milliseconds)
        self.paused = outcome == _PAUSED
        return NOTICE.unpack(self._notice) if outcome == _UNUSUAL else None

    def served(self) -> Iterator[tuple[int, Call]]:
        """Each thread's last call in the last `serve`."""
        for call in self._calls[: self._count.value]:
            yield (
                call.thread,
                (call.number, call.writer, (os.fsdecode(call.claimed),) if call.claimed else ()),
            )
