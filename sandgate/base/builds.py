"""Names and keeps what the installer compiles, so that no build outlives its source."""

import hashlib
import os
import platform
from pathlib import Path

from sandgate.base import safefs


def name(source: Path) -> str:
    """Machines of different kinds can share a home folder."""
    kind = f"{platform.machine()} {platform.libc_ver()}".encode()
    return hashlib.sha256(source.read_bytes() + kind).hexdigest()[:16]


def keep(path: Path, built: bytes) -> None:
    """It takes the place of all that its folder holds."""
    with safefs.folder(path.parent.resolve(), create=0o755) as holder:
        for other in os.listdir(holder):
            safefs.remove_tree(other, holder)
        safefs.write(path.name, holder, built, mode=0o644)
