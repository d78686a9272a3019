"""Follows a request whose caller has SANDGATE_DEBUG=1, and writes what its thread logs to the debug log.

The hook's request gets a new id. The `sandbox_exec` that it asks for is recognised by its arguments and gets
the same one, so the rewritten command is no different with the log on. The loggers are enabled only while
such a request is being served; the lock guards that count and the list of rewritten commands.
"""

import collections
import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from sandgate import __version__
from sandgate.base import debug
from sandgate.protocol.request import Request

_REMEMBERED = 64
_NOT_FOLLOWED = contextlib.nullcontext(b"")


class DebugLog(logging.Handler):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._calls: dict[int | None, tuple[str, Request]] = {}
        """By thread."""
        self._rewritten: collections.deque[tuple[str, str]] = collections.deque(maxlen=_REMEMBERED)
        self._guard = threading.Lock()
        debug.log.addHandler(self)
        logging.getLogger().addHandler(self)  # For the call's warnings and tracebacks.

    def following(self, request: Request) -> AbstractContextManager[bytes]:
        """Gives the call's id, which is empty if the caller has not asked for the log."""
        return self._follow(request) if request.env.get("SANDGATE_DEBUG") == "1" else _NOT_FOLLOWED

    def emit(self, record: logging.LogRecord) -> None:
        if found := self._calls.get(record.thread):
            from sandgate.protocol import debuglog

            call, request = found
            if command := getattr(record, "rewritten", None):
                with self._guard:
                    self._rewritten.appendleft((call, command))
            source = "guest" if record.name == debug.guest.name else "daemon"
            debuglog.append(self._folder, call, source, self.format(record), request.env)

    @contextlib.contextmanager
    def _follow(self, request: Request) -> Iterator[bytes]:
        began = time.monotonic()
        with self._guard:
            call = self._hooks_id(request.arguments) or os.urandom(4).hex()
            self._calls[threading.get_ident()] = call, request
            debug.log.setLevel(logging.DEBUG)
        try:
            versions = f"client {request.version}, daemon {__version__}, pid {os.getpid()}"
            debug.log.debug("%s request in %s (%s)", request.verb, request.cwd, versions)
            yield call.encode()
        finally:
            debug.log.debug("%s request ended after %.1f ms", request.verb, (time.monotonic() - began) * 1000)
            with self._guard:
                del self._calls[threading.get_ident()]
                if not self._calls:
                    debug.log.setLevel(logging.NOTSET)

    def _hooks_id(self, arguments: list[str]) -> str | None:
        if self._rewritten and len(arguments) >= 4 and arguments[0] == "--routed":
            from sandgate.routing import rewrite

            flag = arguments[1] == "--read-only"
            session, *rest = arguments[1 + flag :]
            grant = rest[1] if rest[0] == "--grant" else ""
            written = rewrite.routed_options(
                session, rest[3 if grant else 1 :: 2], read_only=flag, grant=grant
            )
            for index, (call, command) in enumerate(self._rewritten):
                if written in command:
                    # Crossed out, so that equal commands in parallel calls keep their own ids.
                    self._rewritten[index] = call, command.replace(written, "", 1)
                    return call
        return None
