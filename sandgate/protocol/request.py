"""What a client asked for."""

import os
from dataclasses import dataclass
from pathlib import Path

from sandgate import wire


@dataclass(frozen=True)
class RequestFlags:
    """What the client says of itself and its streams. On the wire, each is a letter."""

    merged_output: bool = False
    """Standard output and standard error are one file."""
    terminal: bool = False
    """Standard input and standard output are a terminal."""
    stderr_terminal: bool = False
    can_resume: bool = False
    """The client can ask again, for a command that outlives the daemon."""
    keeps_unread_input: bool = False
    """Standard input is a file or pipe, in which the client can leave what the command does not read."""
    no_input: bool = False
    """Standard input is at its end, so there is no need to ask for it."""
    null_input: bool = False

    @classmethod
    def parse(cls, letters: str) -> "RequestFlags":
        """Other letters are ignored: the client may be of a later release."""
        return cls(
            merged_output="m" in letters,
            terminal="t" in letters,
            stderr_terminal="p" in letters,
            can_resume="r" in letters,
            keeps_unread_input="u" in letters,
            no_input="e" in letters,
            null_input="n" in letters,
        )


@dataclass(frozen=True)
class Request:
    version: str
    verb: str
    cwd: Path
    umask: int
    flags: RequestFlags
    arguments: list[str]
    env: dict[str, str]
    body: bytes


def receive(client: wire.Channel) -> Request:
    """Raises ConnectionError or ValueError if the peer is not a client."""
    kind, header = client.receive()
    if kind != wire.REQUEST:
        raise ValueError("not a request")
    version, verb, cwd, umask, letters, count, *rest = os.fsdecode(header).split("\0")
    arguments, variables = rest[: int(count)], rest[int(count) :]
    env = dict(variable.split("=", 1) for variable in variables)
    flags = RequestFlags.parse(letters)
    return Request(version, verb, Path(cwd or "/"), int(umask), flags, arguments, env, client.receive()[1])
