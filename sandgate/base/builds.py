"""Names and keeps what the installer compiles, so that no build outlives its source."""

import functools
import hashlib
import os
import platform
from pathlib import Path

from sandgate.base import safefs


def name(source: Path) -> str:
    """A machine of another kind that shares the home folder must not take the build for its own."""
    return hashlib.sha256(source.read_bytes() + _machine()).hexdigest()[:16]


@functools.cache
def _machine() -> bytes:
    return f"{platform.machine()} {platform.libc_ver()}".encode()


def keep(path: Path, built: bytes) -> None:
    """It takes the place of all that its folder holds."""
    with safefs.folder(path.parent.resolve(), create=0o755) as holder:
        for other in os.listdir(holder):
            safefs.remove_tree(other, holder)
        safefs.write(path.name, holder, built, mode=0o644)
