"""`--get`: reads files back through the guest, so it works alike on every backend.

`tar` runs in the sandbox, and its output goes to a temporary file of bounded size. The archive is untrusted:
every member's name and kind is checked before the first is written, and no write follows a link. Where files
are replaced, undo records that as it would a command.
"""

import contextlib
import os
import shlex
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from sandgate import control, wire
from sandgate.backends import guest_command
from sandgate.backends.base import Sandbox
from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.execution.middleware import history
from sandgate.protocol.start import StartMessage
from sandgate.sessions.command import Command
from sandgate.undo.open_timelines import OpenTimelines

_SILENT_SECONDS = 60
_PACK = 'test -e "$1/$2" || exit 66; cd "$1" && exec tar -cf - "./$2"'
_MISSING = 66


def bring_back(
    paths: tuple[str, ...], cwd: Path, command: Command, sandbox: Sandbox, timelines: OpenTimelines
) -> bool:
    """Whether all arrived. `cwd` is the command's folder as the host knows it."""
    whole = True
    for given in paths:
        try:
            _bring(Path(os.path.normpath(cwd / given)), cwd, command, sandbox, timelines)
        except (SandgateError, OSError, tarfile.TarError) as error:
            cause = getattr(error, "strerror", None) or error
            command.notes.append(f"--get {given}: {cause}")
            whole = False
    return whole


def _bring(path: Path, cwd: Path, command: Command, sandbox: Sandbox, timelines: OpenTimelines) -> None:
    policy = command.policy
    root = policy.workspace.root
    if within(root, path):
        raise SandgateError("that is the whole workspace. Name a file or folder in it, or use --keep-sandbox")
    inside = within(path, root)
    if inside and command.capabilities.shares_files and policy.source is None and os.path.lexists(path):
        return
    target = path if inside else (cwd if within(cwd, root) else root) / path.name
    if not inside and os.path.lexists(target):
        raise SandgateError(f"it would replace {target}. Move that away")
    limit = policy.config.sandbox.copy_mb << 20
    with tempfile.TemporaryFile(dir=policy.folders.state) as spool:
        parent = os.path.relpath(path.parent, cwd) if inside else str(path.parent)
        _pack(os.path.join(".", parent), path.name, command, sandbox, spool, limit)
        spool.seek(0)
        with tarfile.open(fileobj=spool, mode="r:") as archive:
            members = {_destination(member, target, root): member for member in archive}
            if sum(member.size for member in members.values()) > limit:
                raise _too_large(limit)
            # A run that only adds files need not wait for a snapshot.
            replaces = any(os.path.lexists(root / name) for name, one in members.items() if not one.isdir())
            text = f"--get {shlex.quote(os.path.relpath(path, cwd))}"
            with (
                history.recorded(timelines, command, text) if replaces else contextlib.nullcontext(),
                safefs.folder(root) as top,
            ):
                for name, member in members.items():
                    _write(name, top, archive, member, command.umask)


def _pack(parent: str, name: str, command: Command, sandbox: Sandbox, spool: IO[bytes], limit: int) -> None:
    argv = ["/bin/sh", "-c", _PACK, "sh", parent, name]
    start = StartMessage(argv, str(command.cwd), {"PATH": "/usr/local/bin:/usr/bin:/bin"}, command.umask)
    complaint = b""

    def take(kind: bytes, data: bytes) -> None:
        nonlocal complaint
        if kind == wire.STDERR:
            complaint = (complaint + data)[:200]
        elif spool.write(data) and spool.tell() > limit:
            raise _too_large(limit)

    with sandbox.connect() as sock:
        status = guest_command.run(sock, start, take, silent_seconds=_SILENT_SECONDS)
    if status == _MISSING:
        raise SandgateError("the command left no such file. Check the path")
    if status:
        raise SandgateError("cannot read it: " + os.fsdecode(complaint).partition("\n")[0])


def _too_large(limit: int) -> SandgateError:
    return SandgateError(f"it is over {limit >> 20} MB. Raise sandbox.copy_mb")


def _destination(member: tarfile.TarInfo, target: Path, root: Path) -> str:
    """The member's path within the workspace. The archive is untrusted."""
    first, *rest = Path(member.name).parts or ("",)
    if first != target.name or ".." in rest:
        raise SandgateError(f"the sandbox sent {member.name}, which was not asked for")
    name = str(target.joinpath(*rest).relative_to(root))
    if not (member.isfile() or member.isdir() or member.islnk()):
        raise SandgateError(f"{name} is a link or a special file. Name regular files")
    if control.is_control_path(name):
        raise SandgateError(f"{name} is a control file, which no sandbox may write. Name other files")
    return name


def _write(name: str, top: int, archive: tarfile.TarFile, member: tarfile.TarInfo, umask: int) -> None:
    parent, leaf = (name, "") if member.isdir() else os.path.split(name)
    with contextlib.ExitStack() as stack:
        try:
            holder = top
            for step in Path(parent).parts:
                is_new = not os.access(step, os.F_OK, dir_fd=holder)
                holder = stack.enter_context(safefs.folder(step, holder, create=0o700))
                if is_new:
                    os.fchmod(holder, 0o777 & ~umask)  # The caller's umask, not the daemon's.
        except NotADirectoryError:
            raise SandgateError(f"{parent} is, or lies behind, a link or a file. Move that away") from None
        if leaf:
            try:
                source = archive.extractfile(member)
            except (KeyError, RecursionError):
                source = None
            if source is None:
                raise SandgateError(f"the sandbox sent no content for {name}")
            with safefs.replacing(leaf, holder, mode=member.mode & 0o777 & ~umask) as file:
                shutil.copyfileobj(source, file)
