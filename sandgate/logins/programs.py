"""Runs a program on the host with the user's credentials, and nothing that a sandbox could have written."""

import contextlib
import itertools
import os
import re
import select
import signal
import socket
import subprocess
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sandgate import wire
from sandgate.base import secrets
from sandgate.base.errors import Refused, SandgateError
from sandgate.policy import Policy
from sandgate.workspace import writable

_MOST_OUTPUT = 32 << 20
_SHORTEST_SECRET = 8
_PASSWORD = re.compile(r"://[^/\s:@]*:([^\s@]+)@")
_PATHS = re.compile(r"""(?:^|(?<=[\s:=,;"'@]))/[^\s:,;"']*""")


class ProgramOutput(NamedTuple):
    status: int
    stdout: bytes = b""
    stderr: bytes = b""


def expand(word: str, policy: Policy) -> str:
    return f"{policy.folders.home}{word[1:]}" if word.startswith("~/") else word


def fixed(word: str, policy: Policy) -> str:
    """A word from the user's settings, unless it names a file that a sandbox could have changed."""
    word = expand(word, policy)
    if path := _steered(word, policy):
        raise Refused(
            f"the host does not use {path}, since a sandbox can write there. "
            "The user can move it out of the workspace"
        )
    return word


def run(
    argv: Sequence[str],
    policy: Policy,
    seconds: float,
    *,
    caller: socket.socket | None = None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> ProgramOutput:
    """It is ended after `seconds`, or when `caller` hangs up. `stdin` must fit in a pipe."""
    with started(argv, policy, env or {}) as process:
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)
        return _collect(process, seconds, caller)


@contextlib.contextmanager
def started(
    argv: Sequence[str], policy: Policy, env: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `argv` from `/`, with three pipes. If it outlasts the block, it is ended with its children."""
    name = fixed(argv[0], policy)
    program = name if os.path.isabs(name) else writable.find_program(name, policy.env, policy.folders)
    try:
        if program is None or ("/" in name and program != name):
            raise FileNotFoundError(0, "it is not on the host's PATH, outside every workspace")
        process = subprocess.Popen(
            [program, *argv[1:]],
            cwd="/",
            env={**_environment(policy), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise SandgateError(f"cannot run {name}: {error.strerror}. The user can check the config") from None
    with process:
        try:
            yield process
        finally:
            end(process)


def end(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def without_secrets(answer: ProgramOutput, argv: Sequence[str], policy: Policy) -> ProgramOutput:
    """A program that fails often prints the credential that it was using. `argv` is as the user wrote it."""
    found = list(policy.secret_variables().values())
    for text in (*found, *argv):
        found += [form for word in _PASSWORD.findall(text) for form in (word, urllib.parse.unquote(word))]
    for before, word in itertools.pairwise(argv):
        found += _hidden_parts(f"{before} {word}")
    values = {os.fsencode(value) for value in found if len(value) >= _SHORTEST_SECRET}
    status, stdout, stderr = answer
    for value in sorted(values, key=len, reverse=True):
        stdout, stderr = stdout.replace(value, b"***"), stderr.replace(value, b"***")
    return ProgramOutput(status, stdout, stderr)


def _hidden_parts(text: str) -> list[str]:
    """What a log would mask in `text`."""
    pattern = "(.*?)".join(map(re.escape, secrets.mask(text).split("***")))
    found = re.fullmatch(pattern, text, re.S)
    return [part.strip("\"'") for part in found.groups()] if found else []


def _collect(
    process: "subprocess.Popen[bytes]", seconds: float, caller: socket.socket | None
) -> ProgramOutput:
    assert process.stdout is not None and process.stderr is not None
    outputs = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    poller, deadline = select.poll(), time.monotonic() + seconds
    for fd in [*outputs, *([caller.fileno()] if caller else [])]:
        poller.register(fd, select.POLLIN)
    pause = 1.0
    while True:
        # A helper that it started, such as an agent, may hold the pipes open long after it has exited.
        exited = process.poll() is not None
        ready = poller.poll(0 if exited else pause)
        pause = 1 if ready else min(2 * pause, 50)
        for fd, _ in ready:
            if fd not in outputs:
                raise SandgateError("the caller went away")
            if data := os.read(fd, wire.CHUNK):
                outputs[fd] += data
            else:
                poller.unregister(fd)
        if sum(map(len, outputs.values())) > _MOST_OUTPUT:
            raise SandgateError("the host tool printed over 32 MiB, and was ended. Ask it for less")
        late = time.monotonic() > deadline
        if exited and (late or not ready):
            code = process.returncode
            return ProgramOutput(code if code >= 0 else 128 - code, *map(bytes, outputs.values()))
        if late:
            stdout, stderr = map(bytes, outputs.values())
            return ProgramOutput(
                124, stdout, stderr + f"sandgate: timed out after {seconds:g} seconds\n".encode()
            )


def _environment(policy: Policy) -> dict[str, str]:
    """The caller's, less whatever leads into a workspace, such as an activated virtual environment."""
    env = {name: value for name, value in policy.env.items() if not _steered(value, policy)}
    folders = policy.env.get("PATH", os.defpath).split(":")
    env["PATH"] = ":".join(path for path in folders if writable.trusted(path, policy.folders)) or os.defpath
    return env | {"PWD": "/"}


def _steered(text: str, policy: Policy) -> str | None:
    paths = [text, *_PATHS.findall(text)] if text.startswith("/") else _PATHS.findall(text)
    return next((path for path in paths if not writable.trusted(path, policy.folders)), None)
