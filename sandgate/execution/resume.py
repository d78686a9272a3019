"""A remote command outlives the daemon. Its client gets a ticket, with which the next daemon takes it up."""

import json
import time
from typing import NamedTuple

from sandgate.sessions.command import Command


class ResumeTicket(NamedTuple):
    session: str
    job: str
    started: float
    outputs: int
    """The frames of output that the client has had."""
    stdin_bytes: int

    def apply(self, command: Command) -> None:
        command.start.job, command.start.resume = self.job, (self.outputs, self.stdin_bytes)
        if command.timeout is not None:
            command.timeout = max(0.001, command.timeout - (time.time() - self.started))


def issue(command: Command) -> bytes:
    """A ticket's first fields. The client adds its counts, and sends it all as `resume` in a new request."""
    return json.dumps([command.policy.session, command.start.job, time.time()])[1:-1].encode()
