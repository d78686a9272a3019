"""The ports of this machine that no grant opens: those of `sandgate ui`.

Each is a file in `ui/`, locked by the process that listens, so a killed one keeps no port closed.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from sandgate.base import safefs
from sandgate.base.folders import Folders


@contextlib.contextmanager
def reserving(folders: Folders, port: int) -> Iterator[None]:
    with (
        safefs.PrivateFolder(folders.state / "ui") as folder,
        safefs.closing(folder.open(str(port), os.O_RDWR | os.O_CREAT)) as fd,
    ):
        fcntl.flock(fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            folder.remove(str(port))


def holds(folders: Folders, port: int) -> bool:
    try:
        with safefs.closing(safefs.open_regular(folders.state / "ui" / str(port))) as fd:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
