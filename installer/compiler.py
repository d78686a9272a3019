"""Runs a C compiler that no sandbox could have written."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.workspace import writable

SECONDS = 60


class NotCompiled(SandgateError):
    """Python serves instead. The message says why."""


def find(where: Folders, env: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise NotCompiled("the compiled parts are for Linux")
    for name in ("cc", "gcc", "clang"):
        if found := writable.find_program(name, env, where):
            return found
    raise NotCompiled("there is no C compiler outside the folders that sandboxes can write")


def build(
    where: Folders,
    env: Mapping[str, str],
    source: Path,
    options: Sequence[str],
    prove: Callable[[Path], None],
) -> bytes:
    """Compile and prove it, in the state folder, which no sandbox sees. Raises NotCompiled.

    `prove` gets the built file, in a folder that it may use, and raises ValueError if that misbehaves.
    """
    cc = find(where, env)
    # The compiler finds its assembler and linker on PATH, and other variables would add headers and plug-ins.
    path = [one for one in (os.path.dirname(cc), "/usr/bin", "/bin") if writable.trusted(one, where)]
    try:
        with (
            safefs.PrivateFolder(where.state) as state,
            tempfile.TemporaryDirectory(prefix="build-", dir=state.path) as scratch,
        ):
            done = subprocess.run(
                [cc, "-std=gnu11", *options, "-o", "built", source],
                cwd=scratch,
                env={"PATH": ":".join(path), "TMPDIR": scratch, "HOME": scratch},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=SECONDS,
            )
            if done.returncode:
                said = [line for line in done.stderr.splitlines() if "error" in line]
                raise NotCompiled(f"{cc} failed: {said[0] if said else f'status {done.returncode}'}")
            prove(built := Path(scratch, "built"))
            return built.read_bytes()
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise NotCompiled(f"what {cc} builds does not work: {error}") from None
