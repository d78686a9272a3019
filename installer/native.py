"""Compiles launcher.c, proves it, and makes the hook and `sandbox_exec` of it.

The compiled file is the same for every install, and is kept in the data folder once it has passed its proof.
A launcher is a copy of it with the settings filled in, so each is one file that is replaced in one step.
"""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandgate import __version__, thin, wire
from sandgate.base import builds, folders, safefs
from sandgate.base.folders import Folders
from sandgate.installer import compiler
from sandgate.installer.compiler import SECONDS, NotCompiled
from sandgate.protocol import request as requests

SOURCE = folders.PACKAGE / "installer/launcher.c"
PINNED = (b"HOME", b"SANDGATE_STATE", b"SANDGATE_DATA", b"SANDGATE_CONFIG")
_FOLLOWED = ("__init__.py", "thin.py", "wire.py", "sandbox_exec.py", "hook_client.py")
"""With the version, and all that the launcher does in their stead. If one changes, it only starts Python."""
_BLANK = b"sandgate launcher settings".ljust(1 << 14, b"\0")
_OPTIONS = ("-O1", "-s")


def folder(where: Folders) -> Path:
    return where.data / "launcher"


def kept(where: Folders) -> bytes | None:
    """The proven build of today's source, if there is one."""
    try:
        return safefs.read(str(folder(where) / builds.name(SOURCE)), limit=4 << 20)
    except OSError:
        return None


def keep(where: Folders, program: bytes) -> None:
    builds.keep(folder(where) / builds.name(SOURCE), program)


def obtain(where: Folders, env: Mapping[str, str]) -> bytes:
    """The kept build, or else a new one. Raises NotCompiled."""
    if (program := kept(where)) is None:
        try:
            program = build(where, env)
        except NotCompiled:
            program = build(where, env, _OPTIONS)  # Not every system has a static C library.
        keep(where, program)
    return program


def build(where: Folders, env: Mapping[str, str], options: Sequence[str] = (*_OPTIONS, "-static")) -> bytes:
    """Linked statically, it starts in little more than half the time. Raises NotCompiled."""
    return compiler.build(where, env, SOURCE, options, _prove)


def filled(program: bytes, verb: str, code: str, pinned: Mapping[bytes, bytes]) -> bytes | None:
    """The launcher that sends `verb`, and otherwise runs the Python `code`. None if these do not fit in."""
    head = map(os.fsencode, (verb, __version__, folders.base_python(), code))
    settings = b"\0".join([*head, *(pinned.get(name, b"") for name in PINNED), _stamps(), b"", b""])
    if len(settings) > len(_BLANK) or program.count(_BLANK) != 1:
        return None
    return program.replace(_BLANK, settings.ljust(len(_BLANK), b"\0"))


def is_compiled(launcher: bytes) -> bool:
    return launcher.startswith(b"\x7fELF")


def is_current(launcher: bytes) -> bool:
    """Whether it was made from the package as that is now."""
    return _stamps() in launcher


def _stamps() -> bytes:
    fields = []
    for path in (SOURCE, *(folders.PACKAGE / name for name in _FOLLOWED)):
        file = path.stat()
        seconds, rest = divmod(file.st_mtime_ns, 10**9)
        fields += [os.fsencode(path), f"{file.st_ino} {file.st_size} {seconds}.{rest}".encode()]
    return b"\0".join(fields)


def _prove(built: Path) -> None:
    """Play the daemon to both launchers, then see that they leave a folder that is not private to Python."""
    program, scratch = built.read_bytes(), built.parent
    run, launcher = scratch / "run", scratch / "launcher"
    env, words = {"SANDGATE_STATE": str(scratch)}, ["two words", ""]
    code = "import sys; print(sys.argv[1:])"
    with safefs.PrivateFolder(run) as holder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(thin.socket_address(holder.fd, os.fsencode(run)))
        listener.listen()
        listener.settimeout(SECONDS / 6)
        for verb, body, status in (("hook", b"call", 2), ("exec", b"", 7)):
            launcher.write_bytes(filled(program, verb, code, {}) or b"")
            launcher.chmod(0o700)
            reader, writer = os.pipe()
            os.write(writer, body)
            os.close(writer)
            pipe = subprocess.PIPE
            with (
                open(reader, "rb") as stdin,
                subprocess.Popen([launcher, *words], env=env, stdin=stdin, stdout=pipe, stderr=pipe) as call,
            ):
                try:
                    asked = _answer(listener)
                    seen = (asked.verb, asked.arguments, asked.env, asked.body)
                    result = (*call.communicate(timeout=SECONDS), call.returncode)
                finally:
                    call.kill()
            if (seen, result) != ((verb, words, env, body), (b"out", b"err", status)):
                raise ValueError(f"it relayed a trial {verb} wrongly")
        run.chmod(0o750)
        done = subprocess.run(
            [launcher, *words], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS
        )
        if done.stdout != f"{['', *words]}\n".encode():
            raise ValueError("it did not start the Python client")


def _answer(listener: socket.socket) -> requests.Request:
    with listener.accept()[0] as connection:
        connection.settimeout(SECONDS)
        client = wire.Channel(connection)
        request = requests.receive(client)
        for frame in ((wire.ACCEPTED, b""), (wire.STDOUT, b"out"), (wire.STDERR, b"err"), (wire.EXIT, b"7")):
            client.queue(*frame)
        client.drain()
    return request
