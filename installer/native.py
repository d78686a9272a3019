"""Compiles launcher.c, proves it, and makes the hook and `sandbox_exec` of it.

The compiled file is the same for every install, and is kept in the data folder once it has passed its proof.
A launcher is a copy of it with the settings filled in, so each is one file that is replaced in one step.
"""

import hashlib
import os
import platform
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandgate import __version__, thin
from sandgate.base import folders, safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.protocol import request as requests
from sandgate.protocol import wire
from sandgate.workspace import writable

SOURCE = folders.PACKAGE / "installer/launcher.c"
PINNED = (b"HOME", b"SANDGATE_STATE", b"SANDGATE_DATA", b"SANDGATE_CONFIG")
_FOLLOWED = ("__init__.py", "thin.py", "protocol/wire.py", "sandbox_exec.py", "hooks/entry.py")
"""With the version, and all that the launcher does in their stead. If one changes, it only starts Python."""
_BLANK = b"sandgate launcher settings".ljust(1 << 14, b"\0")
_OPTIONS = ("-O1", "-s")
_SECONDS = 60


class NoLauncher(SandgateError):
    """The Python clients serve instead. The message says why."""


def folder(where: Folders) -> Path:
    return where.data / "launcher"


def kept(where: Folders) -> bytes | None:
    """The proven build of today's source, if there is one."""
    try:
        return safefs.read(str(folder(where) / _name()), limit=4 << 20)
    except OSError:
        return None


def keep(where: Folders, program: bytes) -> None:
    with safefs.folder(folder(where).resolve(), create=0o755) as holder:
        for name in os.listdir(holder):
            safefs.remove_tree(name, holder)
        safefs.write(_name(), holder, program, mode=0o644)


def obtain(where: Folders, env: Mapping[str, str]) -> bytes:
    """The kept build, or else a new one. Raises NoLauncher."""
    if (program := kept(where)) is None:
        try:
            program = build(where, env)
        except NoLauncher:
            program = build(where, env, _OPTIONS)  # Not every system has a static C library.
        keep(where, program)
    return program


def compiler(where: Folders, env: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise NoLauncher("the compiled launcher is for Linux")
    for name in ("cc", "gcc", "clang"):
        if found := writable.find_program(name, env, where):
            return found
    raise NoLauncher("there is no C compiler outside the folders that sandboxes can write")


def build(where: Folders, env: Mapping[str, str], options: Sequence[str] = (*_OPTIONS, "-static")) -> bytes:
    """Compile and prove it, in the state folder, which no sandbox sees. Raises NoLauncher.

    Linked statically, it starts in little more than half the time.
    """
    cc = compiler(where, env)
    # The compiler finds its assembler and linker on PATH, and other variables would add headers and plug-ins.
    path = [one for one in (os.path.dirname(cc), "/usr/bin", "/bin") if writable.trusted(one, where)]
    try:
        with (
            safefs.PrivateFolder(where.state) as state,
            tempfile.TemporaryDirectory(prefix="launcher-", dir=state.path) as scratch,
        ):
            done = subprocess.run(
                [cc, "-std=gnu11", *options, "-o", "built", SOURCE],
                cwd=scratch,
                env={"PATH": ":".join(path), "TMPDIR": scratch, "HOME": scratch},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_SECONDS,
            )
            if done.returncode:
                said = [line for line in done.stderr.splitlines() if "error" in line]
                raise NoLauncher(f"{cc} failed: {said[0] if said else f'status {done.returncode}'}")
            program = Path(scratch, "built").read_bytes()
            _prove(program, Path(scratch))
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise NoLauncher(f"what {cc} builds does not work: {error}") from None
    return program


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


def _name() -> str:
    """Machines of different kinds can share a home folder."""
    kind = f"{platform.machine()} {platform.libc_ver()}".encode()
    return hashlib.sha256(SOURCE.read_bytes() + kind).hexdigest()[:16]


def _prove(program: bytes, scratch: Path) -> None:
    """Play the daemon to both launchers, then see that they leave a folder that is not private to Python."""
    run, launcher = scratch / "run", scratch / "launcher"
    env, words = {"SANDGATE_STATE": str(scratch)}, ["two words", ""]
    code = "import sys; print(sys.argv[1:])"
    with safefs.PrivateFolder(run) as holder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(thin.socket_address(holder.fd, os.fsencode(run)))
        listener.listen()
        listener.settimeout(_SECONDS / 6)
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
                    result = (*call.communicate(timeout=_SECONDS), call.returncode)
                finally:
                    call.kill()
            if (seen, result) != ((verb, words, env, body), (b"out", b"err", status)):
                raise ValueError(f"it relayed a trial {verb} wrongly")
        run.chmod(0o750)
        done = subprocess.run(
            [launcher, *words], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
        if done.stdout != f"{['', *words]}\n".encode():
            raise ValueError("it did not start the Python client")


def _answer(listener: socket.socket) -> requests.Request:
    with listener.accept()[0] as connection:
        connection.settimeout(_SECONDS)
        client = wire.Channel(connection)
        request = requests.receive(client)
        for frame in ((wire.ACCEPTED, b""), (wire.STDOUT, b"out"), (wire.STDERR, b"err"), (wire.EXIT, b"7")):
            client.queue(*frame)
        client.drain()
    return request
