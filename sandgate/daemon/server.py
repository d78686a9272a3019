"""Listens on the user's socket, and gives each request a thread and its handler.

One daemon serves a user, and holds a lock file for life. It may be killed at any moment, so it starts by
finding what its predecessor left unfinished. It owns the sessions, and through them all that a workspace has
open; its workers end with the process. Its own lock covers only counters and flags, and is never held while a
request is served. Once `_leaving` is set no request is admitted, and the client starts a successor.
"""

import contextlib
import fcntl
import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sandgate import __version__, thin, wire
from sandgate.backends.local import cgroups
from sandgate.base import debug, folders, safefs, threads
from sandgate.base.errors import SandgateError
from sandgate.base.text import note
from sandgate.control import pending
from sandgate.daemon import wiring
from sandgate.daemon.debug import DebugLog
from sandgate.execution import throwaway
from sandgate.protocol import request as requests
from sandgate.protocol.request import Request
from sandgate.sessions.registry import Sessions
from sandgate.undo import recovery

if TYPE_CHECKING:
    from sandgate.agents.conversations import Conversations

_IDLE_SECONDS = 600
_TICK_SECONDS = 1
_SPARE_WORKERS = 2
_LOG_BYTES = 1 << 20


def serve() -> None:
    try:
        server = _Server()
    except SandgateError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error}. Check the free space and permissions there")
    server.run()


class _Server:
    def __init__(self) -> None:
        self._folders = folders.current()
        self._run = safefs.PrivateFolder(self._folders.state / "run")
        self._name = thin.socket_name()
        # Held for life. A predecessor that is still ending its sandboxes is waited for.
        fcntl.flock(self._run.open(self._name + ".lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
        self._sessions = Sessions(self._folders, wiring.BACKENDS)
        self._conversations: Conversations | None = None
        self._recover()
        log = self._run.open("daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._run.remove(self._name)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(thin.socket_address(self._run.fd, os.fsencode(self._run.path)))
        self._listener.listen(512)
        self._lock = threading.Lock()
        self._serving = self._waiting = 0
        self._last_request = time.monotonic()
        self._served = self._leaving = False
        logging.basicConfig(format="%(asctime)s %(message)s")
        self._debug_log = DebugLog(self._run.path)
        os.dup2(log, 2)  # This also tells the client that the daemon is up.
        os.close(log)

    def _recover(self) -> None:
        """Find what a killed daemon left. Its control files are checked before its undo is finished."""
        shared = self._sessions.workspaces
        pending.recover(self._folders, shared.guards, shared.recoveries)
        throwaway.recover(self._folders)
        cgroups.recover(self._folders)
        recovery.recover(self._folders, shared.timelines, shared.recoveries)

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: threads.start(self, self._leave))
        gc.freeze()
        self._sessions.workspaces.recoveries.start()
        self._add_worker()
        self._maintain()

    def _add_worker(self) -> None:
        threads.start(self, self._work)

    def _work(self) -> None:
        """Take requests and serve them. A spare worker is kept waiting, as starting a thread takes time."""
        while True:
            with self._lock:
                if self._waiting >= _SPARE_WORKERS:
                    return
                self._waiting += 1
            try:
                try:
                    connection, _ = self._listener.accept()
                finally:
                    with self._lock:
                        self._waiting -= 1
                        last = not self._waiting
                with connection:
                    if last:
                        self._add_worker()
                    self._attend(connection)
            except (OSError, RuntimeError):
                logging.exception("cannot take a request")
                time.sleep(0.1)

    def _maintain(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            try:
                self._sessions.end_idle()
                if os.fstat(2).st_size > _LOG_BYTES:
                    os.ftruncate(2, 0)
            except Exception:
                logging.exception("maintenance failed")
            with self._lock:
                idle = not self._serving and time.monotonic() - self._last_request > _IDLE_SECONDS
                busy = self._sessions.running() or self._sessions.workspaces.recoveries.pending()
                self._leaving |= idle and not busy
            if self._leaving or not os.path.lexists(self._run.path / self._name):
                self._leave()

    def _leave(self) -> None:
        self._leaving = True
        try:
            self._run.remove(self._name)
            self._sessions.release_all()
        finally:
            os._exit(0)

    def _attend(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError):
            if thin.peer_uid(connection) != os.geteuid():
                return
            client = wire.Channel(connection)
            request = requests.receive(client)
            with self._lock:
                # The first client started this daemon, and would only start the same again.
                replaceable = self._served and not self._serving
                dismissed = request.verb == "shutdown" and not (request.arguments and self._serving)
                if dismissed or (replaceable and _newer(request.version)):
                    self._leaving = True
                admitted = not self._leaving and request.verb != "shutdown"
                self._serving += admitted
                self._served = True
            if request.verb == "shutdown":
                client.send(wire.ACCEPTED)
                if not self._leaving:
                    return client.send(wire.EXIT, b"1")  # It was to leave only if idle.
            if not admitted:
                self._leave()  # The client sees the connection close, and starts the successor.
            try:
                with self._debug_log.following(request) as debug_id:
                    # The hook has nothing to do until its answer comes, and may safely ask twice.
                    (client.queue if request.verb == "hook" else client.send)(wire.ACCEPTED, debug_id)
                    status = self._answer(request, client)
                    debug.log.debug("status %d", status)
                    client.send(wire.EXIT, b"%d" % status)
            finally:
                with self._lock:
                    self._serving -= 1
                    self._last_request = time.monotonic()

    def _answer(self, request: Request, client: wire.Channel) -> int:
        try:
            return self._dispatch(request, client)
        except SandgateError as error:
            debug.log.debug("stopped: %s", error)
            client.queue(wire.STDERR, note(str(error)))
            return error.status
        except Exception as error:
            logging.exception("%s failed", request.verb)
            cause = str(error) if isinstance(error, OSError) else f"internal error {error!r}"
            client.queue(wire.STDERR, note(f"stopped: {cause}. Run `sandgate doctor`"))
            return SandgateError.status

    def _dispatch(self, request: Request, client: wire.Channel) -> int:
        """Handlers are imported at their first use, so that a cold call pays only for its own."""
        if request.verb == "exec":
            from sandgate.execution import execute

            return execute.serve(self._sessions, request, client)
        if request.verb == "hook":
            from sandgate.daemon import hook

            return hook.serve(self._sessions, self._known_conversations(), request, client)
        if request.verb == "status line":
            from sandgate.agents import status_line

            line = status_line.text(self._folders.for_caller(request.env), request.cwd)
            client.queue(wire.STDOUT, f"{line}\n".encode())
            return 0
        client.queue(wire.RESULT, json.dumps(self._call(request)).encode())
        return 0

    def _call(self, request: Request) -> object:
        """The answer to `client.call`, whose keywords come as the request's body."""
        from sandgate.daemon import reports

        sessions = self._sessions
        body: dict[str, Any] = json.loads(request.body or b"{}")
        match request.verb:
            case "status":
                return reports.status(sessions, request)
            case "sessions":
                return reports.sessions(sessions, request)
            case "inspect":
                return reports.inspect(sessions, request)
            case "elsewhere":
                return reports.elsewhere(sessions, request)
            case "stop":
                return reports.stop(sessions, request, **body)
            case "snapshot-save" | "snapshot-list" | "snapshot-delete":
                return reports.snapshot(sessions, request, **body)
            case "conversation":
                return self._known_conversations().latest(request)
            case "explain":
                from sandgate.daemon import explain

                return explain.explain(sessions, request, **body)
            case "history" | "journal" | "records" | "turns" | "revert":
                from sandgate.daemon import undo

                handlers: dict[str, Callable[..., object]] = {
                    "history": undo.update,
                    "journal": undo.take_journal,
                    "records": undo.records,
                    "turns": undo.turns,
                    "revert": undo.revert,
                }
                return handlers[request.verb](sessions, request, **body)
            case "rewind":
                from sandgate.daemon import rewind

                return rewind.rewind(sessions, request, **body)
            case "begin turn":
                from sandgate.daemon import prompts

                return prompts.begin_for_caller(sessions, request, **body)
        raise SandgateError(f"this daemon does not know {request.verb!r}. Install Sandgate again")

    def _known_conversations(self) -> "Conversations":
        from sandgate.agents.conversations import Conversations

        with self._lock:
            self._conversations = self._conversations or Conversations(self._sessions)
            return self._conversations


def _newer(version: str) -> bool:
    if version == __version__:
        return False
    from packaging.version import Version

    return Version(version) > Version(__version__)
