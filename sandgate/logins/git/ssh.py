"""Serves guest/git_ssh.py: runs the host's ssh for one of git's commands, and checks what a push updates.

The sandbox's words only choose among the repositories that it may read. The host, the options and the remote
command are put together here. The connection's thread passes output on, and owns a second one for input. That
one ends when the socket is shut, and neither takes a lock.
"""

import contextlib
import json
import os
import re
import select
import shlex
import socket
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from sandgate import wire
from sandgate.base import threads
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.text import note
from sandgate.git.remotes import Repository
from sandgate.guest import git_ssh
from sandgate.logins import programs
from sandgate.logins.git import access, credentials, lfs, packets
from sandgate.logins.git.recorded import Target
from sandgate.logins.git.session import GitSession
from sandgate.logins.service import Caller
from sandgate.network import dial

_LONGEST_QUESTION = 1 << 14
_SECONDS = 60
_FAILED = 255
_READS, _PUSH, _LFS = ("git-upload-pack", "git-upload-archive"), "git-receive-pack", "git-lfs-authenticate"
_DESTINATION = re.compile(r"(?:(\w[\w.+@-]*)@)?([\w:][\w.:-]*)", re.ASCII)


class SshCall(NamedTuple):
    repository: Repository
    program: str
    operation: str
    """For Git LFS."""
    protocol: str
    cwd: str


def parse(question: bytes) -> SshCall:
    """Raises Refused. Every option but the port is dropped."""
    try:
        fields = json.loads(question)
        *options, destination, command = fields["arguments"]
        port = int(options[options.index("-p") + 1]) if "-p" in options else None
        program, _, rest = command.partition(" ")
        if program.startswith("git-lfs-"):  # It does not quote the path.
            path, _, operation = rest.rpartition(" ")
        else:
            (path,), operation = shlex.split(rest), ""
        found = _DESTINATION.fullmatch(destination)
        protocol = fields["protocol"] if fields["protocol"] in ("version=1", "version=2") else ""
        plain = path.isprintable() and path[0] != "-" and fields["cwd"].isprintable()
        if found and plain and (port is None or 0 < port < 65536):
            repository = Repository("ssh", found[2], port, path, found[1] or "")
            return SshCall(repository, program, operation, protocol, fields["cwd"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise Refused("the host's ssh serves git alone. For anything else, run ssh as a command of its own")


@dataclass
class SshConnection:
    """Implements `proxy.Opened`."""

    session: GitSession
    check: Callable[[str, int], None]
    """Raises Denied if not even a login opens a host."""
    commands: Callable[[], Sequence[Caller]]

    def serve_request(self, client: object, head: object, target: str) -> None:
        raise ConnectionError("only a tunnel leads here")

    def serve(self, sock: socket.socket) -> None:
        guest = wire.Channel(sock)
        with sock.makefile("rb") as source:
            sock.settimeout(_SECONDS)
            size = int.from_bytes(source.read(5)[1:], "big")
            question = source.read(size) if size <= _LONGEST_QUESTION else b""
            sock.settimeout(None)
            try:
                status = self._answer(parse(question), guest, source, sock)
            except (SandgateError, dial.Denied) as error:
                guest.send(wire.STDERR, note(str(error)))
                status = _FAILED
            if status is not None:
                guest.send(wire.EXIT, b"%d" % status)

    def _answer(
        self, call: SshCall, guest: wire.Channel, source: IO[bytes], sock: socket.socket
    ) -> int | None:
        commands = self.commands()
        self.check(call.repository.host.lower(), call.repository.port or 22)
        if not (target := self.session.access(commands).target(call.repository)):
            self.session.log(f"read {call.repository.url}", _FAILED, True)
            guest.send(wire.STDERR, note(access.no_login(call.repository.url)))
            return git_ssh.UNKNOWN
        if call.program == _LFS and call.operation in lfs.OPERATIONS:
            return self._authenticate(target, call.operation, guest, sock)
        if call.program not in (
            *_READS,
            _PUSH,
        ):  # Git LFS tries its own protocol first, and then does without.
            guest.send(wire.STDERR, note("the host's ssh runs git's own commands alone: command not found"))
            return 127
        argv = credentials.ssh_command(target, policy := self.session.policy(), call.program)
        with programs.started(argv, policy, {"GIT_PROTOCOL": call.protocol}) as process:
            _Relay(self.session, commands, call, target, process, sock).run(source)
        return None

    def _authenticate(self, target: Target, operation: str, guest: wire.Channel, sock: socket.socket) -> int:
        """The token stays here, so a request that uses it is still judged."""
        policy = self.session.policy()
        argv = credentials.ssh_command(target, policy, _LFS, operation)
        status, answer, errors = programs.run(argv, policy, _SECONDS, caller=sock)
        if status:
            guest.send(wire.STDERR, errors[: wire.CHUNK])
        else:
            if target.repository not in self.session.links.ssh_hosts:
                self.session.links.ssh_hosts[target.repository] = credentials.ssh_host(target, policy)
            guest.send(wire.STDOUT, self.session.links.keep_endpoint(answer, target.repository, operation))
        return status


@dataclass
class _Relay:
    session: GitSession
    commands: Sequence[Caller]
    call: SshCall
    target: Target
    process: "subprocess.Popen[bytes]"
    sock: socket.socket
    _use: str = ""
    _refusal: tuple[bytes, bytes] | None = None
    """The frame that the client gets in place of the server's report."""

    def run(self, source: IO[bytes]) -> None:
        guest, url = wire.Channel(self.sock), self.target.repository.url
        self._use = f"list the refs of {url}" if self.call.program == _PUSH else f"fetch {url}"
        guest.send(wire.READY)
        feeder, status = threads.start(self, self._feed, source), _FAILED
        try:
            self._pass_output(guest, feeder.is_alive)
            status = self.process.wait(_SECONDS) % 256
            if self._refusal:
                guest.send(*self._refusal)
                if self._refusal[0] == wire.STDOUT:
                    feeder.join()  # Git reads the report only when it has sent all of its pack.
                else:
                    status = _FAILED
            guest.send(wire.EXIT, b"%d" % (_FAILED if status == git_ssh.UNKNOWN else status))
        except subprocess.TimeoutExpired:
            raise ConnectionError("ssh did not end") from None
        finally:
            self.session.log(self._use, status, self._refusal is not None)
            programs.end(self.process)
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_RD)
            feeder.join()

    def _pass_output(self, guest: wire.Channel, has_input: Callable[[], bool]) -> None:
        assert self.process.stdout and self.process.stderr
        kinds = {self.process.stdout.fileno(): wire.STDOUT, self.process.stderr.fileno(): wire.STDERR}
        poller = select.poll()
        for fd in kinds:
            poller.register(fd, select.POLLIN)
        while kinds:
            # A master connection that ssh leaves behind may hold the pipes open.
            ended = self.process.poll() is not None
            if not (ready := poller.poll(0 if ended else 200)):
                if ended:
                    return
                if not has_input():
                    guest.send(wire.STDERR)  # Fails if the client has gone altogether.
            for fd, _ in ready:
                if piece := os.read(fd, wire.CHUNK):
                    guest.send(kinds[fd], piece)
                else:
                    poller.unregister(fd)
                    del kinds[fd]

    def _feed(self, source: IO[bytes]) -> None:
        server = self.process.stdin
        assert server
        with contextlib.suppress(OSError, ValueError):
            with server:
                if self.call.program == _PUSH:
                    head, goes_on = self._opening(source)
                    server.write(head)
                else:
                    goes_on = True
                server.flush()
                while goes_on and (piece := source.read1(wire.CHUNK)):  # type: ignore[attr-defined]
                    server.write(piece)
                    server.flush()
            while source.read1(wire.CHUNK):  # type: ignore[attr-defined]
                pass

    def _opening(self, source: IO[bytes]) -> tuple[bytes, bool]:
        """What the server gets of a push's list of refs, and whether the pack may follow."""
        taken = bytearray()

        def read(size: int) -> bytes:
            taken.extend(piece := source.read(size))
            return piece

        try:
            if (push := packets.read_push(read)).updates:
                self._use = access.summary(self.target, push)
                if not (reasons := self.session.refusals(self.commands, self.target, push, self.call.cwd)):
                    return bytes(taken), True
                self._refusal = wire.STDOUT, push.rejection(reasons)
        except SandgateError as error:
            if taken:  # Else git has gone, as it does when a hook fails.
                self._refusal = wire.STDERR, note(str(error))
        return packets.FLUSH, False
