"""Owns one session's sockets: a thread that accepts, a thread for each connection, and an end to them all."""

import contextlib
import logging
import selectors
import socket
import threading
import time
import weakref
from collections.abc import Callable

from sandgate.base import threads

_MOST_CONNECTIONS = 2048
Handler = Callable[[socket.socket], None]


class Acceptor:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._lock = threading.RLock()
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._closed = False
        self._bell, self._ear = socket.socketpair()
        self._selector.register(self._ear, selectors.EVENT_READ)
        threads.start(self, self._run)

    def watch(self, sock: socket.socket, ready: Handler) -> None:
        """Take `sock` over, and call `ready`, which must not block, whenever it can be read."""
        with self._lock:
            if self._closed:
                sock.close()
            else:
                sock.setblocking(False)
                self._selector.register(sock, selectors.EVENT_READ, ready)

    def serve(self, listener: socket.socket, attend: Handler) -> None:
        """Take `listener` over. Each connection is closed when `attend` returns."""
        self.watch(listener, lambda _: self._accept(listener, attend))

    def drop(self, sock: socket.socket) -> None:
        """Close a socket that was taken over. Its connections go on."""
        with self._lock:
            if not self._closed:
                self._selector.unregister(sock)
            sock.close()

    def hold(self, sock: socket.socket) -> socket.socket:
        """Have a connection end with the session. Its user still closes it."""
        with self._lock:
            self._open.add(sock)
            if self._closed:
                _hang_up(sock)
        return sock

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            for key in list(self._selector.get_map().values()):
                if key.data is not None and isinstance(key.fileobj, socket.socket):
                    self.drop(key.fileobj)
            self._closed = True
            for sock in list(self._open):
                _hang_up(sock)
            self._bell.close()

    def _run(self) -> None:
        with self._selector, self._ear:
            while not self._closed:
                for key, _ in self._selector.select():
                    try:
                        if key.data is not None:
                            key.data(key.fileobj)
                    except BlockingIOError:
                        pass
                    except OSError:
                        time.sleep(0.01)  # It was dropped meanwhile, or descriptors have run out.
                    except Exception:
                        logging.exception("the network failed")
            with self._lock:  # `close` has finished with the selector.
                pass

    def _accept(self, listener: socket.socket, attend: Handler) -> None:
        with self._lock:
            client = self.hold(listener.accept()[0])
        if not self._room.acquire(blocking=False):
            client.close()
            return
        try:
            threads.start(self, self._attend, client, attend)
        except RuntimeError:
            self._room.release()
            client.close()

    def _attend(self, client: socket.socket, attend: Handler) -> None:
        try:
            with client, contextlib.suppress(OSError):
                client.setblocking(True)
                attend(client)
        finally:
            self._room.release()


def _hang_up(sock: socket.socket) -> None:
    """Wakes whichever thread is waiting on it."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
