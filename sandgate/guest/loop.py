"""The guest's event loop. It has one thread, so it goes on working when commands use up every process."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import time
from typing import Callable  # noqa: UP035

from sandgate.guest.job import GuestJob
from sandgate.guest.kernel_host import KERNEL
from sandgate.guest.process import Watch


def serve(control: socket.socket, admit: Callable[[], socket.socket | None]) -> None:
    """Run commands until `admit`, which is called when `control` is readable, has no further channel."""
    jobs: list[GuestJob] = []
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def reap(_: int) -> None:
        os.read(wakeup, 4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if os.WIFSTOPPED(ended[1]):
                    continue  # The idle kernel, which the guest traces.
                code = os.waitstatus_to_exitcode(ended[1])
                if KERNEL.pid == ended[0]:
                    KERNEL.exited(code if code >= 0 else 128 - code)
                for job in jobs:
                    if job.pid == ended[0]:
                        job.exited(code if code >= 0 else 128 - code)

    while True:
        watches: list[Watch] = [*KERNEL.watches(), (wakeup, select.POLLIN, reap)]
        for job in jobs:
            watches += job.watches()
        poller = select.poll()
        poller.register(control, select.POLLIN)
        for fd, events, _ in watches:
            poller.register(fd, events)
        deadlines = [job.deadline for job in jobs if job.deadline is not None]
        ready = dict(poller.poll(max(0, min(deadlines) - time.monotonic()) * 1000 if deadlines else None))
        for fd, _, handle in watches:
            if fd in ready:
                handle(fd)
        if control.fileno() in ready:
            channel = admit()
            if channel is None:
                return
            jobs.append(GuestJob(channel))
        for job in jobs:
            job.advance()
        jobs[:] = [job for job in jobs if not job.done]
