"""The START frame, with which the daemon has a guest run one command.

The guest imports this, so it keeps to Python 3.9, and does without `dataclasses`, which is slow to import.
Annotations are not postponed, because `TypedDict` would then compile each of them as the guest starts.
"""

import json
from typing import TypedDict


class ScriptFile(TypedDict):
    """A temporary file, whose path replaces `argv[index]`."""

    name: str
    text: str
    """Its bytes, as Latin-1."""
    index: int


class InheritedLimits(TypedDict):
    """The caller's priority and resource limits, where they are not the guest's."""

    nice: int
    limits: list[list[int]]
    """Each is a resource, its soft limit and its hard limit."""


class KernelCode(TypedDict):
    code: str
    python: str
    project_python: str
    """Preferred if it exists. It is relative to `cwd`, as a backend may keep the workspace elsewhere."""
    asked: list[str]
    """Variables to set even if the caller has not changed them since the last call."""
    first: list["str | None"]
    """A command to run before the code. The kernel puts its own interpreter in place of None."""


class SpoolSettings(TypedDict):
    """Output of more than `beyond` bytes is also kept in files: see guest/spool.py."""

    name: str
    beyond: int


class GatewayOffer(TypedDict):
    """For guest/remote/split_proxy.py. The files came with the gateway's line."""

    hosts: list[tuple[str, int]]
    bundle: str
    java_store: str
    variables: list[str]
    """Those that name a bundle of authorities."""


class StartMessage:
    """On the wire it is a JSON object of the fields that were set."""

    merged: bool = False
    """Standard error shares the pipe of standard output."""
    terminal: bool = False
    """All three streams are a new terminal."""
    sweep: bool = False
    """Leave nothing running afterwards."""
    trial: bool = False
    """Ask for more input only once the first piece is read, or else report how much of it was."""
    no_input: bool = False
    """Standard input is at its end from the start."""
    null_input: bool = False
    """It is /dev/null. Given an empty pipe, `rg` and others would search that in place of the folder."""
    read_only: bool = False
    """The kernel lets it change nothing: see guest/read_only.py."""
    scratch: "str | None" = None
    """The one folder that a read-only command can write. The guest makes it, and sets this."""
    refusal: "str | None" = None
    """Why the guest must not start it after all."""
    script: "ScriptFile | None" = None
    inherited: "InheritedLimits | None" = None
    spool: "SpoolSettings | None" = None
    own: "list[str] | None" = None
    """Arguments for guest/inside.py, which runs in place of `argv`."""
    kernel: "KernelCode | None" = None
    """For the Python kernel, which runs it in place of `argv`."""
    figures: bool = False
    """The kernel sends figures as frames of their own."""

    # Only remote sandboxes read the rest.
    job: "str | None" = None
    """A name by which a later daemon can find the command."""
    resume: "tuple[int, int] | None" = None
    """Follow the running `job`, whose client has had so many frames of output and sent so many bytes."""
    aside: bool = False
    """A command of Sandgate's own. It waits for no upload, and no search for changed files follows it."""
    path_first: "str | None" = None
    """A folder to put before the sandbox's own PATH."""
    gateway: "GatewayOffer | None" = None
    """Some hosts are reached through the gateway, though the sandbox has a network of its own."""

    def __init__(
        self,
        argv: "list[str] | None" = None,
        cwd: str = "/",
        env: "dict[str, str] | None" = None,
        umask: int = 0o022,
    ) -> None:
        self.argv, self.cwd, self.env, self.umask = argv or [], cwd, env or {}, umask

    def copy(self) -> "StartMessage":
        """A shallow one: give its fields new values, and do not change them in place."""
        other = StartMessage()
        vars(other).update(vars(self))
        return other

    def encode(self) -> bytes:
        return json.dumps({name: value for name, value in vars(self).items() if value is not None}).encode()

    @classmethod
    def decode(cls, payload: bytes) -> "StartMessage":
        """Only for what the daemon sent: nothing is checked."""
        message = cls()
        vars(message).update(json.loads(payload))
        return message
