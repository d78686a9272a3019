"""Asks the host, from inside the sandbox, to run one of the user's tools or to sign."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any

from sandgate import wire

VARIABLE = "SANDGATE_LINE"
_USAGE = "usage: sandgate call [--json] [TOOL [NAME=VALUE]...]"


class HostToolError(RuntimeError):
    """The host refused the call, or the tool failed."""

    def __init__(self, message: str, status: int = 1, stdout: str = "") -> None:
        super().__init__(message)
        self.status, self.stdout = status, stdout


def ask(question: dict[str, Any], body: bytes = b"") -> tuple[int, bytes, bytes]:
    """The status and the two streams of the host's answer."""
    streams = {wire.STDOUT: bytearray(), wire.STDERR: bytearray()}
    if VARIABLE not in os.environ:
        cause = "this session has no host tools. The user can declare them in Sandgate's config"
        return 126, b"", f"sandgate: {cause}\n".encode()
    with socket.socket(socket.AF_UNIX) as sock:
        host = wire.Channel(sock)
        try:
            sock.connect("\0" + os.environ[VARIABLE])
            host.queue(wire.REQUEST, json.dumps(question, default=str).encode())
            host.send(wire.BODY, body)
            while (found := host.receive())[0] != wire.EXIT:
                streams[found[0]] += found[1]
        except ConnectionError:
            return 125, b"", b"sandgate: the host did not answer the call. Check what it did, and try again\n"
    return int(found[1]), bytes(streams[wire.STDOUT]), bytes(streams[wire.STDERR])


def call_tool(name: str, /, **parameters: object) -> str:
    """Run one of the user's host tools, and return what it printed. Raises HostToolError."""
    status, stdout, stderr = ask({"tool": name, "parameters": parameters})
    output, errors = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    if status:
        raise HostToolError(f"{name} ended with status {status}: {errors.strip()}", status, output)
    sys.stderr.write(errors)
    return output


def main(arguments: list[str]) -> int:
    """`sandgate call`. Without a tool it lists them."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    as_json = "--json" in arguments
    arguments = [argument for argument in arguments if argument != "--json"]
    if not arguments:
        return show(*ask({"list": "json" if as_json else "text"}))
    parameters: dict[str, str] = {}
    for argument in arguments[1:]:
        name, given, value = argument.partition("=")
        if not given or name in parameters:
            print(f"sandgate: give each parameter once, as NAME=VALUE, not {argument!r}", file=sys.stderr)
            return 126
        parameters[name] = value
    status, stdout, stderr = ask({"tool": arguments[0], "parameters": parameters})
    if not as_json:
        return show(status, stdout, stderr)
    streams = {"stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}
    print(json.dumps({"tool": arguments[0], "status": status, **streams}, indent=2))
    return status


def show(status: int, stdout: bytes, stderr: bytes) -> int:
    sys.stdout.buffer.write(stdout)
    sys.stdout.flush()
    sys.stderr.buffer.write(stderr)
    return status
