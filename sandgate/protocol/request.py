"""What a client asked for."""

import os
from dataclasses import dataclass
from pathlib import Path

from sandgate.protocol import wire


@dataclass(frozen=True)
class Request:
    version: str
    verb: str
    cwd: Path
    umask: int
    flags: str
    """m: stdout and stderr are one file. t: stdin and stdout are a terminal. p: stderr is one.
    r: the client can ask again, for a command that outlives the daemon.
    u: stdin is a file or pipe, in which the client can leave what the command does not read.
    e: stdin is at its end, so there is no need to ask for it."""
    arguments: list[str]
    env: dict[str, str]
    body: bytes


def receive(client: wire.Channel) -> Request:
    """Raises ConnectionError or ValueError if the peer is not a client."""
    kind, header = client.receive()
    if kind != wire.REQUEST:
        raise ValueError("not a request")
    version, verb, cwd, umask, flags, count, *rest = os.fsdecode(header).split("\0")
    arguments, variables = rest[: int(count)], rest[int(count) :]
    env = dict(variable.split("=", 1) for variable in variables)
    return Request(version, verb, Path(cwd or "/"), int(umask), flags, arguments, env, client.receive()[1])
