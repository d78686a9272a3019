"""Sends the hook its answer once: when the work that must precede it is done, or when that takes too long.

The work runs on the request's own thread, as handing it to another would cost more than the work. One thread,
which lives as long as the daemon, sends the answers that are overdue. A reply's lock covers its channel.
"""

import contextlib
import functools
import queue
import threading
import time

from sandgate import wire
from sandgate.base import threads

WAIT_SECONDS = 6
"""The hook itself gives up a little later, and blocks the call."""


class HookReply:
    def __init__(self, client: wire.Channel, output: bytes) -> None:
        self._client: wire.Channel | None = client
        self._output, self._lock = output, threading.Lock()
        self.deadline = time.monotonic() + WAIT_SECONDS

    def send(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # The agent may have given up.
            client, self._client = self._client, None
            if client:
                if self._output:
                    client.queue(wire.STDOUT, self._output)
                client.send(wire.EXIT, b"0")

    def send_by_deadline(self) -> None:
        _waiting().put(self)


@functools.cache
def _waiting() -> "queue.SimpleQueue[HookReply]":
    replies = queue.SimpleQueue[HookReply]()

    def send_overdue() -> None:
        while reply := replies.get():
            time.sleep(max(0, reply.deadline - time.monotonic()))
            reply.send()

    threads.start(replies, send_overdue)
    return replies
