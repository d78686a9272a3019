"""Finds the agent's own process, for what its payload leaves out: its options, and when it exits."""

import os
import re
import socket
import sys
from collections.abc import Iterable
from typing import NamedTuple

from sandgate import thin

_SHELLS = ("sh", "bash", "zsh", "dash")
_STARTS_HOOK = re.compile(r"[^;&|]*sandgate-hook")
_MOST_SHELLS = 3


class AgentProcess(NamedTuple):
    agent: str
    pid: int
    arguments: tuple[str, ...]

    def has(self, *options: str) -> bool:
        return any(argument.partition("=")[0] in options for argument in self.arguments)

    def values(self, *options: str) -> list[str]:
        """All that follows each of `options`, up to the next option."""
        found, taking = [], False
        for argument in self.arguments:
            if argument == "--":
                break
            if argument.startswith("-"):
                name, equals, value = argument.partition("=")
                taking = name in options and not equals
                found += [value] if name in options and equals else []
            elif taking:
                found.append(argument)
        return found

    def has_terminal(self) -> bool:
        try:
            return os.readlink(f"/proc/{self.pid}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
        except OSError:
            return False


def find(hook: socket.SocketType, agents: Iterable[str]) -> AgentProcess | None:
    """The process that started the hook at the other end of `hook`, if it is one of `agents`. Linux only."""
    if sys.platform != "linux":
        return None
    pid = thin.peer_pid(hook)
    try:
        for _ in range(_MOST_SHELLS + 1):
            pid, line = parent_of(pid)
            words = line.rstrip("\0").split("\0")
            if os.path.basename(words[0]) not in _SHELLS or not any(map(_STARTS_HOOK.match, words[1:])):
                break
    except (OSError, IndexError):
        return None
    if os.path.basename(words[0]) in ("node", "bun"):
        words = words[next((i for i, word in enumerate(words) if i and word[:1] != "-"), 0) :]
    program = os.path.basename(words[0])
    agent = next((name for name in agents if program.startswith(name)), None)
    return AgentProcess(agent, pid, tuple(words[1:])) if agent else None


def parent_of(pid: int) -> tuple[int, str]:
    """Its parent's number and command line."""
    parent = int(_read(pid, "stat").rpartition(")")[2].split()[1])
    return parent, _read(parent, "cmdline")


def _read(pid: int, name: str) -> str:
    """Without a file object, which takes longer to make than the reading does."""
    fd, data = os.open(f"/proc/{pid}/{name}", os.O_RDONLY), b""
    try:
        while piece := os.read(fd, 1 << 16):
            data += piece
    finally:
        os.close(fd)
    return os.fsdecode(data)
